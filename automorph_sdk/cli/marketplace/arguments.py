"""Reads a tool's arguments from the command line: JSON, a file, stdin, or key=value words."""

import sys
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.signing.jsontext import MAX_DEPTH, MAX_MESSAGE_BYTES, JsonObject, parse_json, too_large
from automorph_sdk.tools.schema import Schema

_FORMS = "Give one JSON object, @FILE, - for stdin, or key=value words such as max_budget.amount=50000."


def read_arguments(words: Sequence[str], schema: Schema) -> JsonObject:
    """The first word may be a whole object; key=value words add to it. `schema` gives their types."""
    try:
        "".join(words).encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentsError("the arguments are not UTF-8 text", hint="Use a UTF-8 locale.") from error
    arguments: JsonObject = {}
    if words and (words[0] == "-" or words[0].lstrip().startswith(("{", "[", "@"))):
        arguments, words = _read_object(words[0]), words[1:]
    given: set[str] = set()
    for word in words:
        path, equals, text = word.partition("=")
        if not equals or not all(names := path.split(".")) or len(names) > MAX_DEPTH:
            raise InvalidArgumentsError(f"cannot read the argument {path[:60]!r}", hint=_FORMS)
        if path in given:
            raise InvalidArgumentsError(f"{path} is given twice", hint="Write a list as a,b or as JSON.")
        given.update(accumulate(names, "{}.{}".format))
        target, field = arguments, schema
        for name in names:
            field = field.get("properties", {}).get(name, {})
        for name in names[:-1]:
            if not isinstance(target := target.setdefault(name, {}), dict):
                raise InvalidArgumentsError(f"{path} cannot be set, as {name} is not an object", hint=_FORMS)
        target[names[-1]] = _read_value(text, field.get("type"))
    return arguments


def _read_value(text: str, kind: str | None) -> Any:
    if kind == "string":
        return text
    if kind == "array" and not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        value = parse_json(text.lower() if kind == "boolean" else text)
    except InvalidArgumentsError as error:
        if error.code != "invalid_json":
            raise
        return text  # validation names the field and the type that it needs
    # 50.000 is fifty thousand in much of the world, so it must not pass as the whole number 50.
    return text if kind == "integer" and "." in text and "e" not in text.lower() else value


def _read_object(word: str) -> JsonObject:
    source = "stdin" if word == "-" else word[1:] if word.startswith("@") else "the arguments"
    try:
        text = _read_file(word) if word == "-" or word.startswith("@") else word
        value = parse_json(text)
    except OSError as error:
        raise InvalidArgumentsError(f"cannot read {source}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidArgumentsError(f"{source} is not UTF-8 text", hint="Save it as UTF-8.") from error
    except InvalidArgumentsError as error:
        raise InvalidArgumentsError(f"{source}: {error}", code=error.code, hint=_FORMS) from error
    if not isinstance(value, dict):
        raise InvalidArgumentsError(f"{source} must be a JSON object", hint=_FORMS)
    return value


def _read_file(word: str) -> str:
    with sys.stdin.buffer if word == "-" else Path(word[1:]).expanduser().open("rb") as stream:
        content = stream.read(MAX_MESSAGE_BYTES + 1)
    if len(content) > MAX_MESSAGE_BYTES:
        raise too_large()
    return content.decode("utf-8-sig")
