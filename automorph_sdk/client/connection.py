"""The send step: one timeout, the retry rule, and the translation of transport failures."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from automorph_sdk.client.transport.base import Delivery, RpcError, Transport, TransportError
from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.common.network import SANDBOX, backoff, endpoint_url
from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    InvalidArgumentsError,
    OutcomeUnknownError,
    ToolError,
)
from automorph_sdk.signing.jsontext import JsonObject

if TYPE_CHECKING:
    from mcp import ClientSession

Server: TypeAlias = "str | Sequence[str | os.PathLike[str]] | ClientSession"

#: A server on this machine gets this long to start, however short the timeout for a call.
_START_SECONDS = 30.0
#: An event loop holds its tasks weakly, and these must outlive a client that is dropped unclosed.
_KEEPERS: set[asyncio.Task[None]] = set()


def _checked_server(server: Server) -> str | list[str] | ClientSession:
    if isinstance(server, str):
        return SANDBOX if server.strip().lower() == SANDBOX else endpoint_url(server)
    if isinstance(server, Sequence):
        if server and all(isinstance(word, str | os.PathLike) for word in server):
            return [os.fspath(word) for word in server]
    elif hasattr(server, "send_request"):
        return server
    raise InvalidArgumentsError(
        'the server must be a URL, "sandbox", a command as a list of words, or an open mcp.ClientSession',
        code="invalid_server",
    )


async def _locate(server: str) -> str:
    if server != SANDBOX:
        return server
    from automorph_sdk.common.sandbox_launcher import sandbox_url

    return await asyncio.to_thread(sandbox_url)


class _Link:
    """One event loop's transport, and the timers of the calls that are using it."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.timers: set[asyncio.Timeout] = set()
        self.closing = asyncio.Event()
        self.keeper = asyncio.create_task(self._keep())
        _KEEPERS.add(self.keeper)
        self.keeper.add_done_callback(_KEEPERS.discard)

    async def _keep(self) -> None:
        with suppress(asyncio.CancelledError):  # the loop is ending
            await self.closing.wait()
        self.closing.set()
        try:
            # Running out their time ends calls wherever they wait, and cancels no caller's task.
            while self.timers:
                for timer in self.timers:
                    if not timer.expired():
                        timer.reschedule(0)
                await asyncio.sleep(0.001)
        finally:
            await self.transport.close()


def _close_soon(links: dict[asyncio.AbstractEventLoop, _Link]) -> None:
    for loop, link in links.copy().items():
        with suppress(RuntimeError):  # that loop is closed already
            loop.call_soon_threadsafe(link.closing.set)


class Connection:
    """Each event loop that uses it gets its own transport, which at the latest closes with the loop, or
    when this object is dropped. So no link may refer back to it."""

    def __init__(self, server: Server, options: ClientOptions) -> None:
        self.server = _checked_server(server)
        self.closed = False
        self._options = options
        self._starts_server = self.server == SANDBOX or isinstance(self.server, list)
        self._open: dict[asyncio.AbstractEventLoop, _Link] = {}
        weakref.finalize(self, _close_soon, self._open).atexit = False

    async def http_url(self) -> str | None:
        return await _locate(self.server) if isinstance(self.server, str) else None

    def _new_transport(self) -> Transport:
        if isinstance(self.server, str):
            from automorph_sdk.client.transport.http import HttpSession

            return HttpSession(partial(_locate, self.server), self._options)
        if isinstance(self.server, list):
            from automorph_sdk.client.transport.stdio import StdioSession

            return StdioSession(self.server, self._options)
        from automorph_sdk.client.transport.borrowed import BorrowedSession

        return BorrowedSession(self.server)

    def transport(self) -> Transport:
        return self._link().transport

    def _link(self) -> _Link:
        if self.closed:
            raise ConnectionFailedError(
                "the client is closed", code="closed", hint="Call connect() to reopen it."
            )
        loop, links = asyncio.get_running_loop(), self._open
        if (link := links.get(loop)) is None:
            link = links[loop] = _Link(self._new_transport())
            link.keeper.add_done_callback(lambda _: links.get(loop) is link and links.pop(loop, None))
        return link

    async def close(self) -> None:
        self.closed = True
        links = self._open.copy()
        self._open.clear()
        own = links.pop(asyncio.get_running_loop(), None)
        _close_soon(links)
        if own:
            own.closing.set()
            await asyncio.shield(own.keeper)

    async def request(
        self,
        label: str,
        method: str | None,
        params: JsonObject,
        *,
        writes: bool,
        timeout: float | None = None,
    ) -> JsonObject:
        """Return the result of `method`; with None, only connect. `label` names the call in errors."""
        limit = timeout or self._options.timeout
        link, delivery = self._link(), Delivery()
        try:
            async with asyncio.timeout(limit) as timer:
                link.timers.add(timer)
                try:
                    return await self._keep_trying(link.transport, method, params, delivery, writes, timer)
                finally:
                    link.timers.remove(timer)
        except TimeoutError:
            failure = TransportError(f"no answer within the timeout of {limit:g} s", "timeout")
            if link.closing.is_set():
                failure = TransportError("the client was closed", "closed")
            raise _translate(label, failure, writes and delivery.may_have_run) from None
        except TransportError as failure:
            raise _translate(label, failure, writes and delivery.may_have_run) from failure.__cause__
        except RpcError as error:
            if writes and delivery.may_have_run and not error.proves_refusal():
                raise _translate(label, TransportError(error.message, "server_error"), True) from None
            raise ToolError(f"{label}: {error.message}", status=error.status) from None
        except AutomorphError as error:
            if writes and delivery.may_have_run:  # such as a failing token callback, while resuming a stream
                raise _translate(label, TransportError(str(error)), True) from error
            raise

    async def _keep_trying(
        self,
        transport: Transport,
        method: str | None,
        params: JsonObject,
        delivery: Delivery,
        writes: bool,
        timer: asyncio.Timeout,
    ) -> JsonObject:
        now = asyncio.get_running_loop().time
        attempt = 0
        while True:
            try:
                if not transport.is_open():
                    await self._open_transport(transport, timer)
                return await transport.request(method, params, delivery) if method else {}
            except TransportError as failure:
                pause = backoff(attempt) if failure.retry_after is None else failure.retry_after
                # Renewing a session is routine, so the first renewal is made even with retries=0.
                allowed = max(self._options.retries, failure.code == "session_expired")
                if (
                    (writes and delivery.may_have_run)
                    or not failure.transient
                    or attempt >= allowed
                    or now() + pause >= (timer.when() or 0)
                ):
                    raise
            await asyncio.sleep(pause)
            attempt += 1

    async def _open_transport(self, transport: Transport, timer: asyncio.Timeout) -> None:
        if not self._starts_server:
            return await transport.open()
        now = asyncio.get_running_loop().time
        remaining = (timer.when() or 0) - now()
        timer.reschedule(now() + max(remaining, _START_SECONDS))
        try:
            return await transport.open()
        finally:
            if not timer.expired():
                timer.reschedule(now() + remaining)


def _translate(label: str, failure: TransportError, may_have_run: bool) -> AutomorphError:
    if may_have_run:
        message = f"{label} may have taken effect: {failure}"
        return OutcomeUnknownError(message, code=failure.code, status=failure.status)
    wait = f"; it asks for a wait of {failure.retry_after:g} s" if failure.retry_after else ""
    message = f"{label}: {failure}{wait}"
    return ConnectionFailedError(message, code=failure.code, hint=failure.hint, status=failure.status)
