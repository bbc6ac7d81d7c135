"""The WebSocket. Other processes write to the store, so it is polled, and what has changed is sent."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from automorph_sdk.dashboard.access import SUBPROTOCOL
from automorph_sdk.dashboard.verdict import Verdict
from automorph_sdk.dashboard.views import PAGE, Views, described, listed, to_json
from automorph_sdk.errors import AutomorphError
from automorph_sdk.journal import Entry, Journal

_POLL_SECONDS = 0.15
#: Not every change makes a journal entry: approvals lapse, and spending leaves the day.
_REFRESH_SECONDS = 1.0


class Feed:
    """One client's view. It reads only after the last message has left, so a slow client queues nothing."""

    def __init__(
        self, journal: Journal, views: Views, verdict: Verdict, about: Callable[[], dict[str, Any]]
    ) -> None:
        self._journal, self._views, self._verdict, self._about = journal, views, verdict, about
        # Nothing is expected from the client, and compressing for loopback only costs time.
        self._socket = web.WebSocketResponse(protocols=[SUBPROTOCOL], max_msg_size=1024, compress=False)
        self._sent: dict[str, str] = {}
        self._last: Entry | None = None

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        await self._socket.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            sender = tasks.create_task(self._keep_sending())
            async for _ in self._socket:
                pass
            sender.cancel()
        return self._socket

    async def _keep_sending(self) -> None:
        refreshed = float("-inf")
        with suppress(ConnectionError):
            while True:
                began = time.monotonic()
                await self._send("verdict", self._verdict.latest)
                if await self._send_entries() or began - refreshed > _REFRESH_SECONDS:
                    refreshed = began
                    await self._send("about", self._about())  # Its time shows that the connection lives.
                    for name, reader in self._views.parts.items():
                        await self._send(name, await _read(reader))
                await asyncio.sleep(_POLL_SECONDS + min(2 * (time.monotonic() - began), _REFRESH_SECONDS))

    async def _send_entries(self) -> bool:
        entries = await _read(self._new_entries)
        if entries == [] and self._sent.get("entries", "").startswith("["):
            return False
        return await self._send("entries", entries)

    def _new_entries(self) -> list[dict[str, Any]]:
        """Return what follows the last entry sent or, after a burst or a restart, the newest page."""
        try:
            if self._journal.newest(1) == ([self._last] if self._last else []):
                return []
            newest = self._journal.newest(PAGE)[::-1]
        except AutomorphError:
            self._last = None
            raise
        start = newest.index(self._last) + 1 if self._last in newest else 0
        self._last = newest[-1] if newest else None
        return [listed(entry) for entry in newest[start:]]

    async def _send(self, name: str, value: object) -> bool:
        if (text := to_json(value)) == self._sent.get(name):
            return False
        self._sent[name] = text
        await self._socket.send_str(f'{{"{name}":{text}}}')
        return True


async def _read(reader: Callable[[], object]) -> object:
    """A part that cannot be read must not hide the others, least of all the halt."""
    try:
        return await asyncio.to_thread(reader)
    except AutomorphError as error:
        return described(error)
