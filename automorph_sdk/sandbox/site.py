"""The sandbox's HTTP routes."""

import asyncio
from time import monotonic
from typing import Any

from aiohttp import web
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from msgspec import DecodeError
from msgspec.json import Decoder
from starlette.requests import Request as AsgiRequest

from automorph_sdk.errors import AutomorphError
from automorph_sdk.sandbox.actions import AnyAction, Stop
from automorph_sdk.sandbox.service import Service
from automorph_sdk.sandbox.subscriptions import serve_subscriber
from automorph_sdk.serving.loopback import read_body
from automorph_sdk.serving.mcp_http import McpEndpoint, asgi_scope
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES

# Unlike `refuse_strangers`, this admits a page on any loopback port, and wants JSON in every POST.
_HOSTS = ["127.0.0.1:*", "localhost:*", "[::1]:*"]
_LOOPBACK_ONLY = TransportSecurityMiddleware(
    TransportSecuritySettings(allowed_hosts=_HOSTS, allowed_origins=[f"http://{host}" for host in _HOSTS])
)
_ACTIONS = Decoder(AnyAction)


class Site:
    """Answers the requests on one port, and knows how long it has had none."""

    def __init__(self, service: Service, stop: asyncio.Event) -> None:
        self._service = service
        self._stop = stop
        self.mcp = McpEndpoint(service.mcp)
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
        body = await read_body(request, MAX_MESSAGE_BYTES)
        if request.path == "/api/mcp":
            return await self.mcp.answer(scope, body)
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
