"""The sandbox's HTTP routes. aiohttp serves them, at a fraction of the CPU that uvicorn's h11 takes."""

import asyncio
from collections.abc import MutableMapping
from time import monotonic
from typing import Any

from aiohttp import web
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from msgspec import DecodeError
from msgspec.json import Decoder
from starlette.requests import Request as AsgiRequest

from automorph_sdk.errors import AutomorphError
from automorph_sdk.sandbox.actions import AnyAction, Stop
from automorph_sdk.sandbox.service import Service
from automorph_sdk.sandbox.subscriptions import serve_subscriber
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES

_HOSTS = ["127.0.0.1:*", "localhost:*", "[::1]:*"]
_LOOPBACK_ONLY = TransportSecurityMiddleware(
    TransportSecuritySettings(allowed_hosts=_HOSTS, allowed_origins=[f"http://{host}" for host in _HOSTS])
)
_ACTIONS = Decoder(AnyAction)


def asgi_scope(request: web.BaseRequest) -> dict[str, Any]:
    headers = [(name.lower(), value) for name, value in request.raw_headers]
    return {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "headers": headers,
        "query_string": b"",
    }


async def answer_mcp(
    sessions: StreamableHTTPSessionManager, scope: dict[str, Any], body: bytes
) -> web.Response:
    """Hand one request to the `mcp` package, which speaks ASGI."""
    incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    sent: list[MutableMapping[str, Any]] = []

    async def send(message: MutableMapping[str, Any]) -> None:
        sent.append(message)

    await sessions.handle_request(scope, incoming.get, send)
    start, *parts = sent
    return web.Response(
        status=start["status"],
        headers=[(name.decode(), value.decode()) for name, value in start["headers"]],
        body=b"".join(part["body"] for part in parts),
    )


class Site:
    """Answers the requests on one port, and knows how long it has had none."""

    def __init__(self, service: Service, stop: asyncio.Event) -> None:
        self._service = service
        self._stop = stop
        self.sessions = StreamableHTTPSessionManager(
            service.mcp, json_response=True, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES
        )
        self._open: set[asyncio.Transport | None] = set()
        self._last_active = monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._open else monotonic() - self._last_active

    def hang_up(self) -> None:
        for transport in filter(None, self._open):
            transport.close()

    async def handle(self, request: Any) -> web.StreamResponse:
        self._open.add(transport := request.transport)
        try:
            return await self._route(request)
        finally:
            self._open.discard(transport)
            self._last_active = monotonic()

    async def _route(self, request: web.Request) -> web.StreamResponse:
        scope = asgi_scope(request)
        # A web page must not reach the sandbox, on any route.
        if refusal := await _LOOPBACK_ONLY.validate_request(AsgiRequest(scope), request.method == "POST"):
            return web.Response(status=refusal.status_code, body=bytes(refusal.body))
        if request.path == "/api/ws":
            return await serve_subscriber(self._service, request)
        if request.path not in ("/api/mcp", "/api/sandbox"):
            raise web.HTTPNotFound(text="The sandbox serves /api/mcp, /api/ws and /api/sandbox.")
        if (size := request.content_length or 0) > MAX_MESSAGE_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, size)
        try:
            body = await request.clone(client_max_size=MAX_MESSAGE_BYTES).read()
        except ConnectionError:
            raise web.HTTPBadRequest from None
        if request.path == "/api/mcp":
            return await answer_mcp(self.sessions, scope, body)
        return self._control(request, body)

    def _control(self, request: web.Request, body: bytes) -> web.Response:
        if request.method != "POST":
            raise web.HTTPMethodNotAllowed(request.method, ["POST"])
        try:
            action = _ACTIONS.decode(body)
            status, answer = 200, {"result": self._service.act(action)}
            if isinstance(action, Stop):
                self._stop.set()
        except (AutomorphError, DecodeError, UnicodeError, RecursionError) as error:
            status, answer = 400, {"error": str(error)}
        return web.json_response(answer, status=status)
