"""Calls through an `mcp.ClientSession` that the caller opened, and will close."""

from typing import Any

from mcp import ClientSession, MCPError
from mcp.types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    REQUEST_TIMEOUT,
    Request,
)
from pydantic import TypeAdapter

from automorph_sdk.client.transport.base import Delivery, RpcError, Transport, TransportError
from automorph_sdk.signing.jsontext import JsonObject

_RESULT: TypeAdapter[Any] = TypeAdapter(dict[str, Any])
# The session makes these up when an answer is late, unreadable or an HTTP failure.
_NO_ANSWER = (CONNECTION_CLOSED, REQUEST_TIMEOUT, PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR)


class BorrowedSession(Transport):
    def __init__(self, session: ClientSession) -> None:
        self._session = session

    def is_open(self) -> bool:
        return True

    async def open(self) -> None:
        """The owner has done the handshake."""

    async def close(self) -> None:
        """The owner closes the session."""

    async def request(self, method: str, params: JsonObject, delivery: Delivery) -> JsonObject:
        # Not `call_tool`, which lists the tools and can raise over an answer's schema after the tool has run.
        request = Request[dict[str, Any], str](method=method, params=params)
        delivery.may_have_run = True
        try:
            return dict(await self._session.send_request(request, _RESULT))
        except MCPError as error:
            if error.code in _NO_ANSWER:
                raise TransportError(error.message, "connection_lost", transient=False) from error
            raise RpcError(error.code, error.message) from error
        except Exception as error:  # the session's streams and models raise errors of several libraries
            raise TransportError(f"the session failed: {error!r}", transient=False) from error
