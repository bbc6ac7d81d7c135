"""Streamable HTTP, with JSON or SSE answers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import time
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from automorph_sdk.client.transport.base import HEADER_MISMATCH, Delivery, RpcError, TransportError
from automorph_sdk.client.transport.http_status import http_date, session_expired, status_error, turned_away
from automorph_sdk.client.transport.mirrors import Mirrors
from automorph_sdk.client.transport.session import STATELESS_VERSION, Session, rpc_error
from automorph_sdk.client.transport.sse import SseParser
from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.errors import ErrorCode, InvalidArgumentsError
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES, JsonObject, dump_json, parse_json, too_large
from automorph_sdk.version import __version__

# Node and uvicorn close idle connections after 5 s, and a write sent into that race has no known outcome.
_IDLE_SECONDS = 3
_MOST_REDIRECTS = 5
_MOST_IDLE_RESUMES = 3
_MOST_PAGES = 100
_REASON_BYTES = 65536
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)


class _Body(aiohttp.BytesPayload):
    """Notes the moment at which a request starts to leave."""

    def __init__(self, message: JsonObject, delivery: Delivery) -> None:
        super().__init__(dump_json(message), content_type="application/json")
        self.delivery = delivery

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self.delivery.may_have_run = True
        await super().write_with_length(writer, content_length)


class HttpSession(Session):
    def __init__(self, locate: Callable[[], Awaitable[str]], options: ClientOptions) -> None:
        super().__init__(options)
        self._locate = locate
        self._url = URL()
        self._route: dict[str, Any] = {}
        self._session_id: str | None = None
        self._last_date = ("", 0.0)
        self._mirrors = Mirrors()
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=256, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(),
            headers={
                "Accept": "application/json, text/event-stream",
                "User-Agent": f"automorph-sdk/{__version__}",
            },
        )

    async def connect(self) -> None:
        url = await self._locate()
        self._url, self._session_id = URL(url), None
        if self._url.scheme == "https" and not self._route:
            self._route = {"ssl": self.options.ssl_context(), "proxy": self.options.proxy_for(url)}

    def clock_offset(self) -> float | None:
        header, received_at = self._last_date
        return None if (date := http_date(header)) is None else date - received_at

    async def request(self, method: str, params: JsonObject, delivery: Delivery) -> JsonObject:
        try:
            result = await super().request(method, params, delivery)
        except RpcError as error:
            if error.code != HEADER_MISMATCH or method != "tools/call" or delivery.may_have_run:
                raise
            await self._learn_mirrors()
            return await super().request(method, params, delivery)
        if method == "tools/list" and self.version == STATELESS_VERSION and type(result.get("tools")) is list:
            result["tools"] = list(filter(self._mirrors.learn, result["tools"]))
        return result

    async def _learn_mirrors(self) -> None:
        params: JsonObject = {}
        for _ in range(_MOST_PAGES):
            params = {"cursor": (await self.request("tools/list", params, Delivery())).get("nextCursor")}
            if params["cursor"] is None:
                return

    async def exchange(self, message: JsonObject, delivery: Delivery) -> JsonObject:
        headers = {}
        if self.version == STATELESS_VERSION:
            headers["Mcp-Method"] = message["method"]
            if "name" in message["params"]:
                headers["Mcp-Name"] = message["params"]["name"]
                headers.update(self._mirrors.headers(message["params"]))
        response = await self._fetch("POST", headers, _Body(message, delivery))
        if message["method"] == "initialize":
            self._session_id = response.headers.get("Mcp-Session-Id")
        try:
            if response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
                return await self._follow_stream(response, message["id"])
            async with response:
                answer = self.as_response(parse_json(await _read_all(response)))
        except InvalidArgumentsError as error:
            code: ErrorCode = "too_large" if error.code in ("too_large", "too_deep") else "not_mcp"
            cause = f"the HTTP {response.status} answer ({response.content_type}) is unusable: {error}"
            raise TransportError(cause, code, response.status, transient=False) from error
        if answer is None or answer["id"] != message["id"]:
            refusal = rpc_error(answer)  # a server that cannot read a request answers with a null id
            cause = (
                f"the server failed: {refusal.message}" if refusal else "the answer is not to this request"
            )
            raise TransportError(cause, "not_mcp", response.status, transient=False)
        return answer

    async def send(self, message: JsonObject) -> None:
        try:
            (await self._fetch("POST", {}, _Body(message, Delivery()))).release()
        except RpcError as error:
            raise TransportError(error.message, "http_error", error.status, transient=False) from error

    def abandon(self, request_id: object) -> None:
        if self.version != STATELESS_VERSION:  # there, closing the stream is the signal
            super().abandon(request_id)

    async def _fetch(
        self, method: str, headers: dict[str, str], body: _Body | None = None
    ) -> aiohttp.ClientResponse:
        """Return a 2xx response with its body unread, following redirects within the origin."""
        if self.version:
            headers["MCP-Protocol-Version"] = self.version
        if session_id := self._session_id:
            headers["Mcp-Session-Id"] = session_id
        url = self._url
        # Last, since another call may start a new handshake while a token is awaited.
        headers.update(await self.options.request_headers())
        for redirects_left in range(_MOST_REDIRECTS, -1, -1):
            response = await self._fetch_once(method, url, headers, body)
            if response.status < 300:
                return response
            if body and turned_away(response.status):
                body.delivery.may_have_run = False
            text = await _read_reason(response)
            if not (redirects_left and (target := _redirect_within_origin(url, response))):
                break
            url = target
        if session_id and session_expired(response.status, text):
            if session_id == self._session_id:
                self.ready = False
            raise TransportError(
                "the server forgot the session", "session_expired", response.status, retry_after=0
            )
        raise status_error(response.status, response.headers, text)

    async def _fetch_once(
        self, method: str, url: URL, headers: dict[str, str], body: _Body | None
    ) -> aiohttp.ClientResponse:
        if self._http.closed:
            raise TransportError("the client is closed", "closed", transient=False)
        try:
            response = await self._http.request(
                method, url, data=body, headers=headers, allow_redirects=False, **self._route
            )
        except aiohttp.ClientSSLError as error:
            hint = "If the server has a private certificate authority, pass its certificate as `ssl`."
            raise TransportError(f"TLS failed: {error}", "tls", transient=False, hint=hint) from error
        except aiohttp.ClientHttpProxyError as error:
            # Its text holds the proxy's URL, password included.
            message = f"the proxy answered HTTP {error.status}"
            raise TransportError(message, "proxy", error.status, transient=error.status >= 500) from None
        except _NETWORK_ERRORS as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                self.ready = False  # a sandbox may come back at another address
            raise _lost(error) from error
        except ValueError as error:  # such as a control character in the server's own session id or cookie
            raise TransportError(
                f"the request cannot be sent: {error}", "not_mcp", transient=False
            ) from error
        self._last_date = (response.headers.get("Date", ""), time())
        return response

    async def _follow_stream(self, response: aiohttp.ClientResponse, request_id: int) -> JsonObject:
        """Read events until the answer comes. A stream with event ids is resumed; nothing is sent again."""
        parser, idle_resumes = SseParser(), 0
        while True:
            resumed_from = parser.last_id
            if answer := await self._read_stream(response, parser, request_id):
                return answer
            idle_resumes = idle_resumes + 1 if parser.last_id == resumed_from else 0
            resumable = self.version != STATELESS_VERSION and parser.last_id and parser.last_id.isprintable()
            if not resumable or idle_resumes == _MOST_IDLE_RESUMES:
                raise TransportError("the event stream ended before the answer", "connection_lost")
            await asyncio.sleep(0.1 if parser.retry is None else parser.retry)
            parser = SseParser(parser.last_id, parser.retry)
            try:
                response = await self._fetch("GET", {"Last-Event-ID": parser.last_id})
            except RpcError as error:  # it refuses the resumption, not the call
                raise TransportError(f"the answer was cut off: {error.message}", "connection_lost") from error

    async def _read_stream(
        self, response: aiohttp.ClientResponse, parser: SseParser, request_id: int
    ) -> JsonObject | None:
        answer = None
        try:
            while chunk := await response.content.readany():
                for event in parser.feed(chunk):
                    if (message := self.as_response(_parse_event(event))) and message["id"] == request_id:
                        answer = message
                if answer:
                    break
        except _NETWORK_ERRORS:
            pass  # the caller resumes the stream, or reports the loss
        finally:
            if answer and not response.content.is_eof():
                self.background.start(_drain(response))  # so that the connection can be used again
            else:
                response.release()
        return answer

    async def close(self) -> None:
        try:
            await self.background.cancel()
            if self._session_id and self.ready:
                with suppress(Exception):  # a courtesy: the server expires sessions by itself
                    async with asyncio.timeout(1):
                        (await self._fetch("DELETE", {})).release()
        finally:
            await self._http.close()


def _redirect_within_origin(url: URL, response: aiohttp.ClientResponse) -> URL | None:
    if response.status not in (307, 308) or "Location" not in response.headers:
        return None
    with suppress(ValueError):
        target = url.join(URL(response.headers["Location"]))
        if (target.scheme, target.host, target.port, target.user) == (url.scheme, url.host, url.port, None):
            return target
    return None


async def _read_all(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    try:
        while chunk := await response.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise too_large()
    except _NETWORK_ERRORS as error:
        raise _lost(error) from error
    return b"".join(chunks)


async def _read_reason(response: aiohttp.ClientResponse) -> bytes:
    """Return the start of a failure's body, and let the response go."""
    async with response:
        try:
            return await response.content.readexactly(_REASON_BYTES)
        except asyncio.IncompleteReadError as shorter:
            return shorter.partial
        except _NETWORK_ERRORS:
            return b""


def _parse_event(event: bytes) -> object:
    try:
        return parse_json(event)
    except InvalidArgumentsError as error:
        if error.code != "invalid_json":
            raise
        return None  # such as a gateway's keep-alive


async def _drain(response: aiohttp.ClientResponse) -> None:
    async with response:
        await _read_all(response)


def _lost(error: Exception) -> TransportError:
    if not isinstance(error, aiohttp.ClientConnectorError):
        return TransportError(str(error) or type(error).__name__, "connection_lost")
    if isinstance(error.os_error, ConnectionRefusedError):
        return TransportError(f"nothing listens at {error.host}:{error.port}: the connection was refused")
    return TransportError(str(error))
