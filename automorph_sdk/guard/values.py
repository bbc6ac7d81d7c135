"""Reading a call's arguments, which may be any Python values."""

from collections.abc import Container, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

from automorph_sdk.guard.call import RuleError

_SEQUENCES = (list, tuple, set, frozenset)
_SCALARS = frozenset({str, int, float, bool})


def fields_of(value: object) -> Mapping[Any, Any]:
    """The fields of a mapping, a dataclass, a model or another plain object."""
    if isinstance(value, Mapping):
        return value
    if names := getattr(value, "__dataclass_fields__", None) or getattr(value, "_fields", None):
        return {name: getattr(value, name) for name in names}
    return getattr(value, "__dict__", {})


def values_at(value: object, path: Sequence[str]) -> list[Any]:
    """Every value that `path` leads to. A list stands for its items, and null for nothing."""
    if value is None:
        return []
    if type(value) in _SCALARS:
        return [] if path else [value]
    if isinstance(value, _SEQUENCES) and not (path and hasattr(value, "_fields")):
        return [found for item in value for found in values_at(item, path)]
    return values_at(fields_of(value).get(path[0]), path[1:]) if path else [value]


def named_leaves(value: object, name: str = "", keep: Container[str] = ()) -> Iterator[tuple[str, Any]]:
    """Every value at any depth, with its field's name. A field in `keep` lends its name to all below it."""
    if value is None:
        return
    if type(value) in _SCALARS:
        yield name, value
    elif isinstance(value, _SEQUENCES) and not hasattr(value, "_fields"):
        for item in value:
            yield from named_leaves(item, name, keep)
    elif isinstance(value, Mapping) or is_record(value):
        for key, item in fields_of(value).items():
            yield from named_leaves(item, name if name.casefold() in keep else str(key), keep)
    else:
        yield name, value


def is_record(value: object) -> bool:
    """Whether `value` is a dataclass, a named tuple or a pydantic model."""
    kind = type(value)
    return any(hasattr(kind, mark) for mark in ("__dataclass_fields__", "_fields", "__pydantic_fields__"))


def comparable(value: Any) -> str:
    """One spelling per value, so that `"5"`, `5` and `5.0`, or `"Bob "` and `"bob"`, meet the same rule."""
    if type(value) is str:
        return value.strip().casefold()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(getattr(value, "value", value)).strip().casefold()  # an enum member stands for its value


def as_number(value: Any, path: tuple[str, ...]) -> Any:
    if type(value) is int or (isinstance(value, Number) and not isinstance(value, bool) and value == value):
        return value
    raise RuleError(f"{'.'.join(path)} must be a number")


def exact_text(value: object) -> str:
    """Text that differs whenever the value does, whatever the order of its keys."""
    if type(value) in _SCALARS:
        return repr(value)
    if isinstance(value, Mapping) or is_record(value):
        return (
            "{"
            + ",".join(sorted(f"{key!r}:{exact_text(item)}" for key, item in fields_of(value).items()))
            + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(exact_text, value)) + "]"
    return repr(value)
