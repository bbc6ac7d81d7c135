"""The MAC input: JavaScript's `JSON.stringify(payload, Object.keys(payload).sort())`.

The key list filters objects at every depth, so a nested key counts only if a top-level key has its name.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson

from automorph_sdk.signing.jsontext import WRITTEN_ALIKE, JsonObject, spell_number, write_piecewise

_SORTED = orjson.OPT_STRICT_INTEGER | orjson.OPT_SORT_KEYS
#: Every path below a name repeats it, so one huge name over a long list would fill the memory.
_LONGEST_PREFIX = 256


def mac_input(payload: JsonObject) -> bytes:
    """Return the bytes that the MAC covers. `payload` holds plain JSON types and no `hmac`."""
    covered = (
        payload if WRITTEN_ALIKE.issuperset(map(type, payload.values())) else _select(payload, set(payload))
    )
    # orjson sorts by code point, which is JavaScript's order until a name has characters past U+FFFF.
    if "".join(payload).isascii():
        try:
            return orjson.dumps(covered, option=_SORTED)
        except orjson.JSONEncodeError:
            pass
    return write_piecewise(covered, sort=True)


def _select(value: Any, names: set[str]) -> Any:
    """Drop the members that `names` does not list, and spell fractions."""
    if type(value) is float:
        return orjson.Fragment(spell_number(value))
    inherits = "__proto__" in names
    if type(value) is dict:
        if inherits and "__proto__" not in value:
            # JavaScript reads a listed name through the prototype chain, and finds Object.prototype.
            value = {**value, "__proto__": {"__proto__": None}}
        return {
            name: item if type(item) in WRITTEN_ALIKE else _select(item, names)
            for name, item in value.items()
            if name in names
        }
    if not inherits and set(map(type, value)) == {dict} and names.isdisjoint(set().union(*value)):
        return [{}] * len(value)  # a table with no covered column, which is what most lists are
    return [item if type(item) in WRITTEN_ALIKE else _select(item, names) for item in value]


def uncovered_paths(data: JsonObject) -> list[str]:
    """List the paths in a blob's data, such as `bids[0].amount`, that its MAC leaves out."""
    names = {*data, "agent_id", "ts"}

    def walk(value: object, path: str) -> Iterator[str]:
        path = path[:_LONGEST_PREFIX]
        if isinstance(value, dict):
            for name, item in value.items():
                yield from walk(item, f"{path}.{name}") if name in names else [f"{path}.{name}"]
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from walk(item, f"{path}[{index}]")

    return list(chain.from_iterable(map(walk, data.values(), data)))
