"""Reads fields and nested values from a call's arguments, which may be any Python values."""

from collections.abc import Container, Mapping, Sequence
from numbers import Number
from typing import Any

from automorph_sdk.guard.call import RuleError

_SEQUENCES = (list, tuple, set, frozenset)
_CONTAINERS = (dict, *_SEQUENCES, Mapping)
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
    while path and type(value) is dict:
        value, path = value.get(path[0]), path[1:]
    if type(value) in _SCALARS:
        return [] if path else [value]
    if value is None:
        return []
    if isinstance(value, _SEQUENCES) and not (path and hasattr(value, "_fields")):
        return [found for item in value for found in values_at(item, path)]
    return values_at(fields_of(value).get(path[0]), path[1:]) if path else [value]


def named_leaves(arguments: Mapping[str, Any], keep: Container[str] = ()) -> list[tuple[str, Any]]:
    """Every value at any depth, with its field's name. A field in `keep` lends its name to all below it."""
    leaves: list[tuple[str, Any]] = []
    _gather(arguments, "", keep, leaves)
    return leaves


def _gather(value: Any, name: str, keep: Container[str], leaves: list[tuple[str, Any]]) -> None:
    kind = type(value)
    if kind is list or (kind is not dict and isinstance(value, _SEQUENCES) and not hasattr(value, "_fields")):
        for item in value:
            if type(item) in _SCALARS:
                leaves.append((name, item))
            else:
                _gather(item, name, keep, leaves)
    elif kind is dict or isinstance(value, Mapping) or is_record(value):
        is_kept = name.casefold() in keep
        for key, item in (value if kind is dict else fields_of(value)).items():
            if type(item) in _SCALARS:
                leaves.append((name if is_kept else str(key), item))
            else:
                _gather(item, name if is_kept else str(key), keep, leaves)
    elif value is not None:
        leaves.append((name, value))


def field_names(arguments: Mapping[str, Any]) -> set[str]:
    """The keys of every mapping, at any depth."""
    names: set[str] = set()
    waiting: list[Any] = [arguments]
    for container in waiting:
        if not isinstance(container, _SEQUENCES):
            names.update(map(str, container))
            container = container.values()
        for item in container:
            if type(item) not in _SCALARS and isinstance(item, _CONTAINERS):
                waiting.append(item)
    return names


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
        fields = sorted(f"{key!r}:{exact_text(item)}" for key, item in fields_of(value).items())
        return "{" + ",".join(fields) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(exact_text, value)) + "]"
    return repr(value)
