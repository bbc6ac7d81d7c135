"""Answers over HTTP as a stream of events, for a call whose progress the host has asked for."""

import asyncio
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from mcp.server.lowlevel import Server

from automorph_sdk.serving.mcp_http import McpEndpoint


def wants_progress(request: web.BaseRequest, body: bytes) -> bool:
    """A wrong yes costs nothing, since such a host takes either kind of answer."""
    return "text/event-stream" in request.headers.get("Accept", "") and b'"progressToken"' in body


class StreamingEndpoint(McpEndpoint):
    def __init__(self, server: Server[Any]) -> None:
        super().__init__(server)
        self._sessions.json_response = False

    async def stream(
        self, request: web.BaseRequest, scope: dict[str, Any], body: bytes
    ) -> web.StreamResponse:
        incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        response = web.StreamResponse()

        async def send(message: MutableMapping[str, Any]) -> None:
            with suppress(ConnectionError):  # The server is about to cancel this request.
                if message["type"] == "http.response.start":
                    response.set_status(message["status"])
                    response.headers.extend(
                        (name.decode(), text.decode()) for name, text in message["headers"]
                    )
                    await response.prepare(request)
                else:
                    await response.write(message.get("body", b""))

        await self._sessions.handle_request(scope, incoming.get, send)
        return response
