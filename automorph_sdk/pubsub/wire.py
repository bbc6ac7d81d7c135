"""One WebSocket: opening it, its frames and its heartbeat."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager, suppress
from time import time

import aiohttp
from aiohttp import WSMsgType
from yarl import URL

from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.common.network import status_meaning
from automorph_sdk.errors import ConnectionFailedError, ErrorCode
from automorph_sdk.signing.blobs import read_blob
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES, JsonObject, dump_json

#: After this long with no pause, nothing that was held up is still on its way.
_DRAIN_SECONDS = 60
_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)


def lost(reason: object, code: ErrorCode = "connection_lost") -> ConnectionFailedError:
    return ConnectionFailedError(f"the event socket failed: {reason}", code=code)


def read_frame(text: str | bytes) -> JsonObject:
    return read_blob(text, "a frame")


class Wire:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._heard = True
        self._paused = False
        self._resumed_at = 0.0
        #: Whatever the server sent before this time has been read.
        self.alive_at = time()
        #: Unread frames may have waited this long in buffers, because reading was paused.
        self.lag = 0.0

    async def receive(self) -> str | bytes:
        """Return the next message. Those that came before the connection broke are still returned."""
        while True:
            message = await self._socket.receive()
            self._heard = True
            if message.type in _DATA:
                text: str | bytes = message.data
                return text
            if message.type is WSMsgType.PING:
                with suppress(*_NETWORK_ERRORS):
                    await self._socket.pong(message.data)
            elif message.type is WSMsgType.ERROR:
                raise lost(message.data)
            elif message.type is WSMsgType.CLOSE:
                raise lost(f"the server closed it with code {message.data} {message.extra or ''}".strip())
            elif message.type is not WSMsgType.PONG:
                raise lost("the connection broke")

    async def send(self, frame: JsonObject) -> None:
        with suppress(*_NETWORK_ERRORS):  # `receive` reports the break, after what is still unread
            await self._socket.send_str(dump_json(frame).decode())

    async def pause_during(self, wait: Awaitable[None]) -> None:
        """Leave the socket unread, so that TCP holds the server back."""
        self._paused, began = True, time()
        await wait
        self._paused, self._heard = False, True
        self._resumed_at = time()
        self.lag += self._resumed_at - began

    async def ping_until_silent(self, interval: float) -> None:
        """Return once a ping has gone unanswered for `interval` seconds."""
        beat_at = time()
        while True:
            await asyncio.sleep(interval)
            if self._paused:
                # Silence says nothing now. The server's own pings lie unread too, so answer them unasked.
                await self.send({"type": "pong"})
                with suppress(*_NETWORK_ERRORS):
                    await self._socket.pong()
            elif self._heard:
                self._heard = False
                self.alive_at = max(self.alive_at, beat_at - self.lag)
                if time() - self._resumed_at > _DRAIN_SECONDS:
                    self.lag = 0.0
            else:
                return
            beat_at = time()
            await self.send({"type": "ping"})


@asynccontextmanager
async def open_wire(url: str, headers: Mapping[str, str], options: ClientOptions) -> AsyncIterator[Wire]:
    target = URL(url)

    async def stay_in_origin(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if _origin(request.url) != _origin(target):
            raise lost("the server redirects to another origin", "redirect")
        return await send(request)

    async with aiohttp.ClientSession(middlewares=[stay_in_origin], timeout=aiohttp.ClientTimeout()) as http:
        try:
            socket = await http.ws_connect(
                target,
                headers=headers,
                ssl=options.ssl_context() if target.scheme == "wss" else True,
                proxy=options.proxy_for(url),
                autoping=False,
                max_msg_size=MAX_MESSAGE_BYTES + 1,  # aiohttp refuses the size that it is given
                timeout=aiohttp.ClientWSTimeout(ws_close=1),
            )
        except _NETWORK_ERRORS as error:
            raise _failure_to_open(error) from None  # aiohttp's errors hold the token and the proxy's URL
        try:
            yield Wire(socket)
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await socket.close()


def _origin(url: URL) -> tuple[bool, str | None, int | None]:
    return url.scheme in ("wss", "https"), url.host, url.port


def _failure_to_open(error: Exception) -> ConnectionFailedError:
    if isinstance(error, aiohttp.ClientSSLError):
        return lost(error, "tls")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return lost(f"the proxy answered HTTP {error.status}", "proxy")
    if isinstance(error, aiohttp.WSServerHandshakeError) and error.status >= 400:
        code, hint = status_meaning(error.status)
        message = f"the event socket failed: the server answered HTTP {error.status}"
        return ConnectionFailedError(message, code=code, hint=hint, status=error.status)
    if isinstance(error, aiohttp.ClientResponseError):
        return lost("the address does not serve a WebSocket", "not_websocket")
    if isinstance(error, aiohttp.InvalidURL):
        return lost("its address, a redirect or the proxy's address is malformed", "connection_failed")
    return lost(str(error) or type(error).__name__, "connection_failed")
