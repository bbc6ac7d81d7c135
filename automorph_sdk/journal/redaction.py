"""Turn any data into JSON that holds no secret."""

import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from hashlib import sha256
from numbers import Number
from pathlib import PurePath
from typing import Any

import orjson
from stringzilla import Str

REDACTED = "[redacted]"
MAX_DATA = 8 * 2**20
MAX_DEPTH = 64

#: A field is secret when its name ends in one of these, whatever its case, `_` and `-`.
_SECRET_ENDINGS = (
    "privatekey", "privatekeyhex", "privkey", "secret", "secrets", "secretkey", "secrethex", "signingkey",
    "apikey", "apikeys", "accesskey", "sdkkey", "encryptedkey", "token", "authorization", "cookie",
    "password", "passwd", "passphrase", "mnemonic", "seedphrase", "credentials",
)  # fmt: skip
#: Secrets inside text: what a match holds, the pattern, and what replaces it.
_SECRET_TEXT = (
    ("PRIVATE KEY", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,31}-----)?", REDACTED),
    ("eyJ", r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*", REDACTED),
    ("Bearer ", r"Bearer [\w.~+/=-]{16,}", f"Bearer {REDACTED}"),
    ("sk-", r"sk-(?<![\w-]sk-)[\w-]{20,}", REDACTED),
    ("://", r"://[^\s/:@]*+:[^\s/]*@", f"://{REDACTED}@"),
    ("=", r"=(?i:(?<=password=)|(?<=secret=)|(?<=token=)|(?<=api.key=)|(?<=apikey=))[^\s&]+", f"={REDACTED}"),
)
# A match of the last pattern holds the name of a secret field, which is a clue already.
_SECRET_TEXT_CLUES = [clue for clue, _, _ in _SECRET_TEXT[:-1]]
_LOWER = bytes(range(256)).lower()


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def _folded(encoded: bytes) -> Str:
    return Str(encoded.translate(_LOWER, b"_- "))


def _longest_word(text: str) -> str:
    """Return the longest part of `text` that JSON and `_fold` leave as it is, but for its case."""
    return _fold(max(re.findall("[A-Za-z0-9_ -]*", text), key=len))


class Redactor:
    """Removes secret and named fields at any depth, and the given values wherever they appear."""

    def __init__(self, fields: tuple[str, ...], values: frozenset[str]) -> None:
        self._fields = [f"*.{_fold(field.strip())}" for field in fields]
        self._values = sorted(values, key=len, reverse=True)
        # Most data holds no secret, and a few searches of its text show that without a walk.
        names = (re.sub(r"\[.*\]", "*", field).rpartition(".")[2] for field in fields)
        self._value_clues = list(map(_longest_word, values))
        clues = {*_SECRET_ENDINGS, *map(_longest_word, names), *self._value_clues}
        self._clues = [clue for clue in clues if not any(other in clue for other in clues - {clue})]
        self._is_secret = lru_cache(maxsize=1024)(self._names_a_secret)

    def encode(self, data: object) -> bytes:
        try:
            # The brackets keep room under orjson's depth limit for a proof to wrap the data.
            encoded = orjson.dumps([[[[[data]]]]], _plain, orjson.OPT_PASSTHROUGH_DATACLASS)[5:-5]
        except TypeError:
            encoded = orjson.dumps(_repair(data, ()))
        if self._is_suspect(encoded):
            encoded = orjson.dumps(self._clean(orjson.loads(encoded), "", 0))
        if len(encoded) > MAX_DATA:
            return orjson.dumps({"omitted": digest_of(encoded)})
        return encoded

    def _is_suspect(self, encoded: bytes) -> bool:
        folded, raw = _folded(encoded), Str(encoded)
        return any(map(folded.__contains__, self._clues)) or any(map(raw.__contains__, _SECRET_TEXT_CLUES))

    def _names_a_secret(self, path: str) -> bool:
        folded = _fold(path)
        return folded.endswith(_SECRET_ENDINGS) or any(fnmatchcase(folded, field) for field in self._fields)

    def _clean(self, value: Any, path: str, depth: int) -> Any:
        if isinstance(value, str):
            return self._clean_text(value, path, depth)
        if not isinstance(value, dict | list):
            return value
        if depth >= MAX_DEPTH:
            return "<too deep>"
        if isinstance(value, list):
            return [self._clean(item, path, depth + 1) for item in value]
        cleaned = {}
        for name, item in value.items():
            inner = f"{path[-256:]}.{name[-256:]}"
            hide = item is not None and self._is_secret(inner)
            cleaned[self._scrub(name)] = REDACTED if hide else self._clean(item, inner, depth + 1)
        return cleaned

    def _clean_text(self, text: str, path: str, depth: int) -> str:
        # A signed blob is JSON inside a string. It keeps its spelling unless it holds a secret.
        if text.lstrip().startswith(("{", "[")):
            with suppress(orjson.JSONDecodeError):
                inner = orjson.loads(text)
                if (cleaned := self._clean(inner, path, depth + 1)) != inner:
                    return orjson.dumps(cleaned).decode()
        return self._scrub(text)

    def _scrub(self, text: str) -> str:
        if self._values and any(map(_folded(text.encode()).__contains__, self._value_clues)):
            text = self._value_pattern.sub(REDACTED, text)
        for clue, pattern, replacement in _SECRET_TEXT:
            if clue in Str(text):
                text = re.sub(pattern, replacement, text)
        return text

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
