"""JSON that means the same in Python and in JavaScript, within the SDK's size and nesting limits.

orjson writes, because it can refuse unsafe integers natively. msgspec reads, because it keeps integers
past 64 bits (18.4 ether, in wei) exact.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from gc import get_referents, is_tracked
from itertools import accumulate
from math import isfinite
from types import NoneType
from typing import Any

import orjson
from msgspec import Raw
from msgspec.json import decode

from automorph_sdk.errors import InvalidArgumentsError

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 100
#: orjson reserves hundreds of bytes for each item of a list, and crashes where it cannot have them.
MAX_VALUES = 2_000_000
MAX_SAFE_INTEGER = 2**53 - 1

JsonObject = dict[str, Any]
JsonText = str | bytes | bytearray | Raw

#: The types that orjson, where it takes them at all, writes as JavaScript does.
WRITTEN_ALIKE = frozenset({str, int, bool, NoneType})

_OWN_TYPES_ONLY = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_STRICT = _OWN_TYPES_ONLY | orjson.OPT_STRICT_INTEGER | orjson.OPT_PASSTHROUGH_SUBCLASS
_LONG = 20_000
_PIECE = 1 << 18
_CONTAINERS = frozenset({dict, list})
_PLAIN_TYPES = _CONTAINERS | WRITTEN_ALIKE | {float}


def too_large() -> InvalidArgumentsError:
    return InvalidArgumentsError(
        f"the message is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB", code="too_large"
    )


def _too_deep() -> InvalidArgumentsError:
    return InvalidArgumentsError(f"the value is nested more than {MAX_DEPTH} levels deep", code="too_deep")


def parse_json(text: JsonText) -> Any:
    """Read JSON, or raise `InvalidArgumentsError` naming the fault."""
    _check_size(text)
    try:
        value = _parse(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidArgumentsError(f"not valid JSON: {error}", code="invalid_json") from error
    if len(text) > 2 * MAX_DEPTH:
        _check_depth(value)
    return value


def _parse(text: JsonText) -> Any:
    # msgspec would turn long prose into UTF-8 and back, which takes longer than parsing it.
    is_prose = (
        len(text) > _LONG and isinstance(text, str) and not text.isascii() and text.count('":', 0, _LONG) < 50
    )
    if not is_prose:
        try:
            return decode(text)
        except ValueError:
            pass
    # JavaScript writes half a surrogate pair as an escape, which only the standard parser reads.
    text = bytes(text) if isinstance(text, Raw) else text
    return json.loads(text, parse_constant=_finite_float, parse_float=_finite_float)


def _check_size(text: JsonText) -> None:
    """Refuse too many bytes or values. Values are counted in the text, as 32 MiB of `{}` parses to 1 GB."""
    if len(text) <= 2 * MAX_VALUES:
        return
    if len(text) > MAX_MESSAGE_BYTES:
        raise too_large()
    text = bytes(text) if isinstance(text, Raw) else text
    marks = sum(_count(text, mark) for mark in (",[{" if isinstance(text, str) else b",[{"))
    if marks > MAX_VALUES and any(count > MAX_VALUES for count in accumulate(_values_by_piece(text))):
        raise InvalidArgumentsError(f"the message holds more than {MAX_VALUES:,} values", code="too_large")


def _count(text: Any, mark: object) -> int:
    """Finding is many times quicker than counting, and a long text's brackets are mostly at its ends."""
    return 0 if (first := text.find(mark)) < 0 else int(text.count(mark, first, text.rfind(mark) + 1))


def _values_by_piece(text: str | bytes | bytearray) -> Iterator[int]:
    """Count the commas and the containers that are not empty, outside strings. Each adds one value."""
    if not isinstance(text, str):
        text = text.decode(json.detect_encoding(text), "replace")
    text = text.replace("\\\\", "").replace('\\"', "")  # Each quote that is left opens or closes a string.
    in_string, last = 0, ""
    for start in range(0, len(text), _PIECE):
        parts = text[start : start + _PIECE].split('"')
        # A 0 stands for each string, also for one that the piece ends in.
        ends_in_string = (in_string + len(parts) - 1) % 2
        joined = last + "".join(("0".join(parts[in_string::2]) + "0" * ends_in_string).split())
        # A last bracket may yet prove empty, so it is counted with the next piece.
        settled = joined[:-1] if joined.endswith(("[", "{")) else joined
        yield sum(map(settled.count, ",[{")) - settled.count("[]") - settled.count("{}")
        in_string, last = ends_in_string, joined[len(settled) :]


def _check_depth(value: object) -> None:
    # The collector lists a whole level's children natively; with a loop, verifying a long table takes half
    # as long again. What it does not track holds no containers.
    level = [value]
    for _ in range(MAX_DEPTH):
        if not (level := get_referents(*filter(is_tracked, level))):
            return
    if not _CONTAINERS.isdisjoint(map(type, level)):
        raise _too_deep()


def _finite_float(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{text[:30]} is not a finite number")
    return number


def dump_json(value: object) -> bytes:
    """Write JSON, or raise `InvalidArgumentsError` naming the field that JavaScript could not hold."""
    return checked_json(value)[1]


def dump_plain_json(value: object) -> bytes:
    """`dump_json`, for a value that is made of what `checked_json` has returned."""
    try:
        text = orjson.dumps(value, option=_STRICT)
    except orjson.JSONEncodeError:
        text = write_piecewise(value)
    _check_size(text)
    return text


def write_json(value: object, default: Callable[[Any], object] | None = None) -> bytes:
    """Write JSON that need not mean the same in JavaScript. `default` stands in for other types."""
    try:
        return orjson.dumps(value, option=_OWN_TYPES_ONLY)
    except TypeError:  # Also a huge integer, or half a surrogate pair, which is then written as an escape.
        return json.dumps(value, default=default, separators=(",", ":")).encode()


def checked_json(value: object) -> tuple[Any, bytes]:
    """Return `value` in plain JSON types, and its text."""
    try:
        text = orjson.dumps(value, option=_STRICT)
    except orjson.JSONEncodeError:
        text = b""
    if not (text and _is_plain(value)):
        value = _to_plain(value, "", 0)
        text = write_piecewise(value)
    _check_size(text)  # so that nothing is sent which its reader would refuse
    return value, text


def _is_plain(value: object) -> bool:
    """Rule out what orjson writes without complaint: NaN as null, enums, UUIDs, deep nesting."""
    if type(value) is dict and WRITTEN_ALIKE.issuperset(map(type, value.values())):
        return True
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        types = set(map(type, level))
        if not types <= _PLAIN_TYPES:
            return False
        if float in types and not all(isfinite(item) for item in level if type(item) is float):
            return False
        if types.isdisjoint(_CONTAINERS):
            return True
        level = get_referents(*level)
    return False


def _to_plain(value: object, path: str, depth: int) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        spell_number(value, path)
        return int(value) if isinstance(value, int) else float(value)
    if depth == MAX_DEPTH:
        raise _too_deep()
    if isinstance(value, list | tuple):
        return [_to_plain(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise InvalidArgumentsError(
            f"{path or 'the value'} is a {type(value).__name__}, which JSON cannot hold"
        )
    for key in value:
        if not isinstance(key, str):
            raise InvalidArgumentsError(f"{path or 'the value'} has the key {key!r}; JSON keys are text")
    prefix = f"{path}." if path else ""
    return {str.__str__(key): _to_plain(item, prefix + key, depth + 1) for key, item in value.items()}


def spell_number(number: float, path: str = "") -> str:
    """Spell a number as ECMAScript's Number::toString does, refusing one that would change on the way."""
    if isinstance(number, float):
        if not isfinite(number):
            raise InvalidArgumentsError(f"{path or 'a number'} is {number}, which JSON cannot hold")
        return _spell_double(float(number))
    if abs(number) <= MAX_SAFE_INTEGER:
        return str(int(number))
    if number.bit_length() < 1024:
        from decimal import Decimal

        if Decimal(spelling := _spell_double(float(number))) == number:
            return spelling
    raise InvalidArgumentsError(
        f"{path or 'a number'} is an integer that JavaScript cannot hold exactly",
        code="unsafe_integer",
        hint="Round it to 15 significant digits: the marketplace would otherwise read another amount.",
    )


def _spell_double(number: float) -> str:
    # Both languages choose the same shortest digits, and differ only in where exponents begin.
    mantissa, _, exponent = repr(number).partition("e")
    if not exponent:
        return mantissa.removesuffix(".0") if number else "0"
    power = int(exponent)
    if not -7 < power < 21:
        return f"{mantissa}e{power:+}"
    sign, digits = "-" * (number < 0), mantissa.lstrip("-").replace(".", "")
    return sign + (digits.ljust(power + 1, "0") if power > 0 else "0." + "0" * (-power - 1) + digits)


def write_piecewise(value: object, *, sort: bool = False) -> bytes:
    """Write what orjson cannot in one piece: integers past 2^53, half surrogate pairs, UTF-16 key order."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be", "surrogatepass")) if sort else value
        members = (write_piecewise(key) + b":" + write_piecewise(value[key], sort=sort) for key in keys)
        return b"{%b}" % b",".join(members)
    if isinstance(value, list):
        return b"[%b]" % b",".join(write_piecewise(item, sort=sort) for item in value)
    if type(value) is int:
        return spell_number(value).encode()
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # The round trip joins neighbouring halves into one character, as JavaScript sees them.
        text = str(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return json.dumps(text, ensure_ascii=False).encode("utf-8", "backslashreplace")
