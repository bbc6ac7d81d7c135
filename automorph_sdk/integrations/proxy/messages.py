"""JSON-RPC messages whose parameters and results stay bytes until they are needed, and so pass unchanged."""

import json
from collections.abc import Container, Mapping
from functools import cached_property
from typing import Any, Self

import msgspec
import orjson
from msgspec import Raw

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard.policy.values import named_leaves
from automorph_sdk.signing.jsontext import JsonObject, parse_json, write_json, write_piecewise

RequestId = int | float | str
INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32600, -32602, -32603
#: The start of the names in `_meta` by which each request of protocol 2026-07-28 describes its client.
PROTOCOL_META = "io.modelcontextprotocol/"

_members = msgspec.json.Decoder(dict[str, Raw]).decode


def encode(value: object) -> Raw:
    return Raw(write_json(value))


def parse_exactly(text: bytes | Raw) -> Any:
    """Parse JSON that `parse_json` has taken. Its numbers keep their digits, and serve only to be encoded."""
    return json.loads(bytes(text), parse_int=orjson.Fragment, parse_float=orjson.Fragment)


def encode_exactly(value: object) -> Raw:
    """Encode what `parse_exactly` has returned."""
    try:
        return Raw(orjson.dumps(value))
    except TypeError:
        return Raw(write_piecewise(value))


def members_of(text: bytes | Raw) -> dict[str, Raw]:
    """Return the members of a JSON object, unparsed."""
    try:
        return _members(text)
    except (ValueError, RecursionError):
        # The full parser reads half a surrogate pair, and words the error for any other text.
        if not isinstance(parse_json(text), dict):
            raise _not_an_object() from None
        members = parse_exactly(text).items()
        return {name.encode(errors="replace").decode(): encode_exactly(item) for name, item in members}


def _not_an_object() -> InvalidArgumentsError:
    return InvalidArgumentsError("a message must be a JSON object", code="not_mcp")


def as_object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


class Message:
    """A request has a `method` and an `id`, a notification no `id`, and a response no `method`."""

    def __init__(self, members: Mapping[str, Raw]) -> None:
        self.members = members
        self._identify(members)

    def _identify(self, names: Container[str]) -> None:
        self.id: RequestId | None = self.get("id")
        self.method: str | None = self.get("method")
        is_answer = "result" in names or "error" in names
        has_valid_id = type(self.id) in (int, float, str, type(None))
        if not has_valid_id or (self.method is not None if is_answer else type(self.method) is not str):
            raise InvalidArgumentsError("it is no JSON-RPC request or response", code="not_mcp")

    @classmethod
    def of(cls, **members: object) -> Self:
        return cls({name: encode(value) for name, value in {"jsonrpc": "2.0", **members}.items()})

    def get(self, name: str) -> Any:
        return parse_json(self.members[name]) if name in self.members else None

    def replace(self, **members: object) -> "Message":
        return Message({**self.members, **{name: encode(value) for name, value in members.items()}})

    def to_line(self) -> bytes:
        parts: list[bytes | Raw] = []
        for name, value in self.members.items():
            parts += [b"," if parts else b"{", encode(name), b":", value]
        return b"".join([*parts, b"}\n"])


class HostMessage(Message):
    """A message from the host. Most are tool calls, which are read whole, so each is parsed at once."""

    def __init__(self, text: bytes) -> None:
        self._text, self._parsed = text, parse_json(text)
        if not isinstance(self._parsed, dict):
            raise _not_an_object()
        self._identify(self._parsed)

    @cached_property
    def members(self) -> Mapping[str, Raw]:  # type: ignore[override]
        return members_of(self._text)

    def get(self, name: str) -> Any:
        return self._parsed.get(name)

    def written_anew(self) -> Message:
        """Return the message as it was parsed, less what has been removed from its parameters since.

        No name is then repeated, so its reader cannot take another of two equal names than we did.
        """
        if not any(type(value) is float for _, value in named_leaves(self._parsed)):
            return Message({name: encode(value) for name, value in self._parsed.items()})
        exact = _narrowed(parse_exactly(self._text), self._parsed)  # A float may have lost digits.
        return Message({name: encode_exactly(value) for name, value in exact.items()})


def _narrowed(exact: JsonObject, kept: JsonObject) -> JsonObject:
    """Return `exact` without the members that have been removed from `kept`, its parsed twin."""
    return {
        name: _narrowed(exact[name], item) if isinstance(item, dict) else exact[name]
        for name, item in kept.items()
    }


def message_texts(text: bytes) -> list[bytes]:
    """Return the text of one message, or of each in a batch, which protocol 2025-03-26 allows."""
    # In JSON a line break is only white space, and on a pipe it would end the message.
    text = text.replace(b"\n", b" ").replace(b"\r", b" ")
    if not text[:64].lstrip().startswith(b"["):
        return [text]
    parse_json(text)  # for its limits and its errors
    return [bytes(encode_exactly(part)) for part in parse_exactly(text)]


def read_messages(text: bytes) -> list[Message]:
    return [Message(members_of(each)) for each in message_texts(text)]


def error_response(request_id: RequestId | None, code: int, message: str) -> Message:
    return Message.of(id=request_id, error={"code": code, "message": f"automorph proxy: {message}"})


def client_meta(params: Mapping[str, Any]) -> JsonObject:
    """Return what a stateless request says of its client. It is empty under the older protocols."""
    meta = as_object(params.get("_meta"))
    if PROTOCOL_META + "protocolVersion" not in meta:
        return {}
    return {name: value for name, value in meta.items() if name.startswith(PROTOCOL_META)}
