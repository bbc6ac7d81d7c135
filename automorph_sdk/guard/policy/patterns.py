"""Shell-style patterns, and the words in an action's name."""

import re
from collections.abc import Iterable
from fnmatch import translate

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DELETING = frozenset({
    "del", "delete", "destroy", "drop", "erase", "purge", "remove", "rm", "rmdir", "rmtree", "truncate",
    "unlink", "wipe",
})  # fmt: skip


def compile_patterns(patterns: Iterable[str]) -> re.Pattern[str]:
    """One expression for all of `patterns`, to `match` against case-folded text."""
    return re.compile("|".join(translate(pattern.casefold()) for pattern in patterns) or "(?!)")


def words_of(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}


def deletes(action: str) -> bool:
    return bool(words_of(action) & _DELETING)
