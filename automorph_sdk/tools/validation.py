"""Checks arguments against the small part of JSON Schema that the schema file uses."""

import json
from collections.abc import Mapping
from typing import Any

from automorph_sdk.common.names import did_you_mean
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.tools.schema import Schema, Tool

_MOST_PROBLEMS = 8
_TYPES: dict[str, tuple[Any, str]] = {
    "string": (str, "text"),
    "integer": ((int, float), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": (bool, "true or false"),
    "array": ((list, tuple), "a list"),
    "object": ((dict, Mapping), "an object"),
}


def check_arguments(tool: Tool, arguments: Mapping[str, Any], *, allow_unknown: bool = False) -> None:
    """Raise `InvalidArgumentsError`, naming every wrong field. Values stay out of it: they may be secret."""
    problems: list[str] = []
    _check_object(tool.arguments, arguments, "", allow_unknown, problems)
    if problems:
        raise InvalidArgumentsError(
            f"{tool.name}: {'; '.join(problems[:_MOST_PROBLEMS])}",
            hint=f"Nothing was sent. `automorph tools {tool.name}` lists the arguments.",
        )


def _check_object(
    schema: Schema, value: Mapping[str, Any], prefix: str, allow_unknown: bool, problems: list[str]
) -> None:
    fields = schema["properties"]
    for name, item in value.items():
        if len(problems) >= _MOST_PROBLEMS:
            return
        if name in fields:
            _check(fields[name], item, prefix + name, allow_unknown, problems)
        elif not allow_unknown:
            problems.append(f"{prefix}{name!s:.60} is not an argument{did_you_mean(name, fields)}")
    for name in schema.get("required", ()):
        if name not in value:
            problems.append(f"{prefix}{name} is required{_example(fields[name])}")


def _check(schema: Schema, value: Any, path: str, allow_unknown: bool, problems: list[str]) -> None:
    kind = schema["type"]
    accepted, wording = _TYPES[kind]
    if (
        not isinstance(value, accepted)
        or (type(value) is bool and kind != "boolean")
        or (kind == "integer" and isinstance(value, float) and not value.is_integer())
    ):
        problems.append(f"{path} must be {wording}{_example(schema)}")
    elif "enum" in schema and value not in schema["enum"]:
        problems.append(
            f"{path} must be one of {', '.join(schema['enum'])}{did_you_mean(value, schema['enum'])}"
        )
    elif "minimum" in schema and value < schema["minimum"]:
        problems.append(f"{path} must be at least {schema['minimum']}")
    elif "maximum" in schema and value > schema["maximum"]:
        problems.append(f"{path} must be at most {schema['maximum']}")
    elif "minLength" in schema and len(value) < schema["minLength"]:
        problems.append(f"{path} must not be empty")
    elif "maxLength" in schema and len(value) > schema["maxLength"]:
        problems.append(f"{path} has {len(value)} characters; the limit is {schema['maxLength']}")
    elif "properties" in schema:
        _check_object(schema, value, f"{path}.", allow_unknown, problems)
    elif "items" in schema:
        for index, item in enumerate(value):
            if len(problems) < _MOST_PROBLEMS:
                _check(schema["items"], item, f"{path}[{index}]", allow_unknown, problems)


def _example(schema: Schema) -> str:
    if "enum" in schema:
        return f", one of {', '.join(schema['enum'])}"
    return f", such as {json.dumps(schema['examples'][0])}" if "examples" in schema else ""
