"""Finds the keys and tokens of well-known issuers in text, by formats that no prose matches."""

import json
import re
from functools import cache
from pathlib import Path

from automorph_sdk.common.scanning import Scanner, literal

#: A copy of schemas/credentials.json, which the TypeScript and bash clients read too.
FORMATS = json.loads(Path(__file__).with_name("credentials.json").read_bytes())
_STARTS = [(row["kind"], start, row["rest"]) for row in FORMATS["kinds"] for start in row["starts"]]
_PLACEHOLDER = re.compile(FORMATS["placeholder"].encode())


def may_hold_issued_credential(text: bytes) -> bool:
    return _scanner().finds(text)


def issued_credentials(text: bytes, most: int | None = None) -> list[tuple[str, re.Match[bytes]]]:
    """Return the kind and the shortest match of each credential, or of the first `most`."""
    found: list[tuple[str, re.Match[bytes]]] = []

    def on_start(index: int, end: int) -> bool:
        kind, start, rest = _STARTS[index]
        match = _pattern(start, rest).match(text, end - len(start))
        if match and not _PLACEHOLDER.search(match[0]):
            found.append((kind, match))
        return len(found) == most

    _scanner().scan(text, on_start)
    return found


@cache
def _scanner() -> Scanner:
    return Scanner(tuple(literal(start.encode()) for _, start, _ in _STARTS))


@cache
def _pattern(start: str, rest: str) -> re.Pattern[bytes]:
    """The start must begin a word, so that "task-..." is no key."""
    escaped = re.escape(start)
    after_separator = "".join(f"|(?<={each}{escaped})" for each in FORMATS["separators"]["patterns"])
    return re.compile(f"{escaped}(?:(?<![A-Za-z0-9]{escaped}){after_separator}){rest}".encode())
