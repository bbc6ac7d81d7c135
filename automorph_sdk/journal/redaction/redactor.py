"""Turns any data into JSON that holds no secret."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from numbers import Number
from pathlib import PurePath
from typing import Any

import orjson

from automorph_sdk.common.scanning import literal, scanner_for
from automorph_sdk.journal.redaction.secrets import (
    REDACTED,
    SECRET_ENDINGS,
    is_secret_field,
    is_seed_phrase,
    may_hold_secret_text,
    scrub,
)

MAX_DATA = 8 * 2**20
MAX_DEPTH = 64

#: Shorter values, such as "bitcoin", turn up by chance.
_SHORTEST_COPY = 8
_MAX_COPIES = 10_000
_MAX_QUOTED = 32
_LONGEST_CLUE = 64
#: A field of JSON, or of a Python dict, that stands among other text.
_QUOTED_FIELD = re.compile(
    r"""(?P<start>(?P<quote>["'])(?P<name>[^"'\\]{1,256}+)(?P=quote)\s*+:\s*+)"""
    r"""(?:(?P=quote)(?P<text>(?:(?!(?P=quote))[^\\]|\\.)*+)(?P=quote)|(?P<number>\d++))"""
)
_LOWER = bytes(range(256)).lower()


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def _folded(encoded: bytes) -> bytes:
    return encoded.translate(_LOWER, b"_- ")


def _longest_word(text: str) -> bytes:
    """Return the longest part of `text` that JSON and `_fold` leave as it is, but for its case."""
    return _fold(max(re.findall("[A-Za-z0-9_ -]*", text), key=len)).encode()


class Copies:
    """Remembers recent values of redacted fields, so that their copies in other fields are redacted too."""

    def __init__(self) -> None:
        self._hashes: OrderedDict[int, None] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._hashes)

    def __contains__(self, text: str) -> bool:
        return hash(text) in self._hashes

    def add(self, text: str) -> None:
        self._hashes.pop(hash(text), None)
        self._hashes[hash(text)] = None
        if len(self._hashes) > _MAX_COPIES:
            self._hashes.popitem(last=False)


class Redactor:
    """Removes secret and named fields at any depth, their copies, and the given values wherever they are."""

    def __init__(self, fields: tuple[str, ...], values: frozenset[str], copies: Copies | None = None) -> None:
        self._fields = [f"*.{_fold(field.strip())}" for field in fields]
        self._values = sorted(values, key=len, reverse=True)
        self._copies = Copies() if copies is None else copies
        # Most data holds no secret, and a search of its text shows that without a walk.
        names = (re.sub(r"\[.*\]", "*", field).rpartition(".")[2] for field in fields)
        self._value_clues = list(map(_longest_word, values))
        clues = {*map(str.encode, SECRET_ENDINGS), *map(_longest_word, names), *self._value_clues}
        self._clues = scanner_for(tuple(literal(clue[-_LONGEST_CLUE:]) or b"." for clue in sorted(clues)))
        self._is_named = lru_cache(maxsize=1024)(self._matches_a_field)

    def encode(self, data: object) -> bytes:
        try:
            # The brackets keep room under orjson's depth limit for a proof to wrap the data.
            encoded = orjson.dumps([[[[[data]]]]], _plain, orjson.OPT_PASSTHROUGH_DATACLASS)[5:-5]
        except TypeError:
            encoded = orjson.dumps(_repair(data, ()))
        if self._is_suspect(encoded):
            removed: list[str] = []
            cleaned = self._clean(orjson.loads(encoded), "", 0, removed)
            if removed:  # A copy may have come before its original.
                cleaned = self._clean(cleaned, "", 0, removed)
            encoded = orjson.dumps(cleaned)
        if len(encoded) > MAX_DATA:
            return orjson.dumps({"omitted": digest_of(encoded)})
        return encoded

    def _is_suspect(self, encoded: bytes) -> bool:
        has_clue = self._copies or self._clues.finds(_folded(encoded))
        return bool(has_clue) or may_hold_secret_text(encoded)

    def _matches_a_field(self, path: str) -> bool:
        return any(fnmatchcase(_fold(path), field) for field in self._fields)

    def _clean(self, value: Any, path: str, depth: int, removed: list[str]) -> Any:
        """`removed` gathers the text of this entry's removed fields."""
        if isinstance(value, str):
            return self._clean_text(value, path, depth, removed)
        if not isinstance(value, dict | list):
            return value
        if depth >= MAX_DEPTH:
            return "<too deep>"
        if isinstance(value, list):
            if is_seed_phrase(value):
                return REDACTED
            return [self._clean(item, path, depth + 1, removed) for item in value]
        cleaned = {}
        for name, item in value.items():
            inner = f"{path[-256:]}.{name[-256:]}"
            is_named = self._is_named(inner)
            if item is None or not (is_named or is_secret_field(_fold(name[-256:]), item)):
                cleaned[self._scrub(name)] = self._clean(item, inner, depth + 1, removed)
                continue
            cleaned[self._scrub(name)] = REDACTED
            if isinstance(item, str) and len(item) >= _SHORTEST_COPY and item != REDACTED:
                removed.append(item)
                if is_named:
                    self._copies.add(item)
        return cleaned

    def _clean_text(self, text: str, path: str, depth: int, removed: list[str]) -> str:
        if text in self._copies:
            return REDACTED
        # A signed blob is JSON inside a string. It keeps its spelling unless it holds a secret.
        if text.lstrip().startswith(("{", "[")):
            with suppress(orjson.JSONDecodeError):
                inner = orjson.loads(text)
                if (cleaned := self._clean(inner, path, depth + 1, removed)) != inner:
                    return orjson.dumps(cleaned).decode()
        text = _QUOTED_FIELD.sub(partial(self._without_secret_value, path), text)
        for original in removed[:_MAX_QUOTED]:
            text = text.replace(original, REDACTED)
        return self._scrub(text)

    def _without_secret_value(self, path: str, field: re.Match[str]) -> str:
        name, value = field["name"], field["text"] or field["number"] or ""
        is_secret = is_secret_field(_fold(name), 0 if field["number"] else value)
        if not (value and (is_secret or self._is_named(f"{path[-256:]}.{name}"))):
            return field[0]
        return f"{field['start']}{field['quote']}{REDACTED}{field['quote']}"

    def _scrub(self, text: str) -> str:
        if self._values and any(map(_folded(text.encode()).__contains__, self._value_clues)):
            text = self._value_pattern.sub(REDACTED, text)
        return scrub(text)

    @cached_property
    def _value_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._values)), re.IGNORECASE)


def digest_of(value: object) -> dict[str, Any]:
    """Stand in for content that the journal should prove but not hold: text as UTF-8, other data as JSON."""
    if isinstance(value, str):
        value = value.encode(errors="replace")
    content = value if isinstance(value, bytes) else orjson.dumps(_repair(value, ()))
    return {"bytes": len(content), "sha256": sha256(content).hexdigest()}


def _plain(value: Any) -> object:
    """Stand in for what JSON has no type for. Never a repr, which may show a key."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | tuple):
        return value._asdict() if hasattr(value, "_asdict") else list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"<{len(value)} bytes>"
    if isinstance(value, Number | PurePath):
        return str(value)
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if hasattr(type(value), "__dataclass_fields__"):
        return {
            name: getattr(value, name) for name, field in value.__dataclass_fields__.items() if field.repr
        }
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    return f"<{type(value).__name__}>"


def _repair(value: Any, parents: tuple[int, ...]) -> object:
    """Mend what orjson refuses: cycles, depth, lone surrogates, huge integers, keys that are not text."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value) if value.bit_length() < 2048 else f"<{value.bit_length()}-bit integer>"
    if id(value) in parents or len(parents) >= MAX_DEPTH:
        return "<too deep>"
    parents = (*parents, id(value))
    if isinstance(value, dict):
        return {str(_repair(name, parents)): _repair(item, parents) for name, item in value.items()}
    if isinstance(value, list):
        return [_repair(item, parents) for item in value]
    if not isinstance(value, tuple):
        with suppress(TypeError):
            return orjson.loads(orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS))
    try:
        return _repair(_plain(value), parents)
    except Exception:  # The value's own code failed, which must not cost the entry.
        return f"<{type(value).__name__}>"
