"""Finds the keys and tokens of well-known issuers in text, by formats that no prose matches."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from automorph_sdk.common.scanning import Scanner, literal

#: A copy of schemas/credentials.json, which the TypeScript and bash clients read too.
FORMATS = json.loads(Path(__file__).with_name("credentials.json").read_bytes())
_STARTS = [(row["kind"], start, row["rest"]) for row in FORMATS["kinds"] for start in row["starts"]]


def may_hold_issued_credential(text: bytes) -> bool:
    return _scanner().finds(text)


def find_issued_credentials(text: bytes, on_found: Callable[[str, re.Match[bytes]], bool]) -> None:
    """Give `on_found` each credential's kind and its shortest match, until it returns True."""

    def on_start(index: int, end: int) -> bool:
        kind, start, rest = _STARTS[index]
        found = _pattern(start, rest).match(text, end - len(start))
        return bool(
            found and not re.search(FORMATS["placeholder"].encode(), found[0]) and on_found(kind, found)
        )

    _scanner().scan(text, on_start)


@cache
def _scanner() -> Scanner:
    return Scanner(tuple(literal(start.encode()) for _, start, _ in _STARTS))


@cache
def _pattern(start: str, rest: str) -> re.Pattern[bytes]:
    """The start must begin a word, so that "task-..." is no key."""
    escaped = re.escape(start)
    return re.compile(f"{escaped}(?<![A-Za-z0-9]{escaped}){rest}".encode())
