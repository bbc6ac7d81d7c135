"""The MAC input: JavaScript's `JSON.stringify(payload, Object.keys(payload).sort())`.

The key list filters objects at every depth, so a nested key counts only if a top-level key has its name.
"""

from collections.abc import Iterator
from itertools import chain
from types import NoneType
from typing import Any

import orjson

from automorph_sdk.signing.jsontext import JsonObject, spell_number, write_piecewise

_WRITTEN_ALIKE = frozenset({str, int, bool, NoneType})


def mac_input(payload: JsonObject) -> bytes:
    """Return the bytes that the MAC covers. `payload` holds plain JSON types and no `hmac`."""
    names = sorted(payload)
    if not "".join(names).isascii():
        names.sort(key=lambda name: name.encode("utf-16-be", "surrogatepass"))
    covered = _select_members(payload, names, None)
    try:
        return orjson.dumps(covered, option=orjson.OPT_STRICT_INTEGER)
    except orjson.JSONEncodeError:
        return write_piecewise(covered)


def _select_members(members: JsonObject, names: list[str], rank: dict[str, int] | None) -> JsonObject:
    selected = {}
    for name in names:
        value = members[name]
        if type(value) not in _WRITTEN_ALIKE:
            rank = rank or {key: position for position, key in enumerate(names)}
            value = _select(value, rank)
        selected[name] = value
    return selected


def _select(value: Any, rank: dict[str, int]) -> Any:
    if type(value) is float:
        return orjson.Fragment(spell_number(value))
    inherits = "__proto__" in rank
    if type(value) is dict:
        if inherits and "__proto__" not in value:
            # JavaScript reads the listed name through the prototype chain, and finds Object.prototype.
            value = {**value, "__proto__": {"__proto__": None}}
        names = [name for name in value if name in rank]
        return _select_members(value, sorted(names, key=rank.__getitem__), rank) if names else {}
    if not inherits and set(map(type, value)) == {dict} and rank.keys().isdisjoint(set().union(*value)):
        return [{}] * len(value)  # a table with no covered column, which is what most lists are
    return [item if type(item) in _WRITTEN_ALIKE else _select(item, rank) for item in value]


def uncovered_paths(data: JsonObject) -> list[str]:
    """List the paths in a blob's data, such as `bids[0].amount`, that its MAC leaves out."""
    names = {*data, "agent_id", "ts"}

    def walk(value: object, path: str) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from walk(item, f"{path}.{name}") if name in names else [f"{path}.{name}"]
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from walk(item, f"{path}[{index}]")

    return list(chain.from_iterable(map(walk, data.values(), data)))
