"""Carries events to WebSockets and webhooks. A slow receiver holds up only itself."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from functools import cached_property
from io import BytesIO

import aiohttp
import orjson

from automorph_sdk.sandbox.market import OutgoingEvent

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 32 * 1024 * 1024
_POST_SECONDS = 5
_RETRY_DELAYS = (0.1, 0.5, 2.0)


class Mailbox:
    """Messages that wait for one receiver, within a bound."""

    def __init__(self, on_overflow: Callable[[], object]) -> None:
        self._on_overflow = on_overflow
        self._messages: deque[bytes] = deque()
        self._arrived = asyncio.Event()
        self.size = 0

    def put(self, message: bytes) -> None:
        if self.size + len(message) > MAX_BACKLOG_BYTES:
            self._on_overflow()
            return
        self._messages.append(message)
        self.size += len(message)
        self._arrived.set()

    async def get(self) -> bytes:
        while not self._messages:
            self._arrived.clear()
            await self._arrived.wait()
        self.size -= len(message := self._messages.popleft())
        return message


class Courier:
    def __init__(self) -> None:
        #: The mailbox of each open WebSocket, by agent.
        self.subscribers: dict[str, set[Mailbox]] = {}
        self._webhooks: dict[str, tuple[Mailbox, asyncio.Task[None]]] = {}

    def send(self, event: OutgoingEvent) -> None:
        if mailboxes := self.subscribers.get(event.agent_id):
            frame = orjson.dumps({"type": "event", "signed_blob": event.blob})
            for mailbox in mailboxes:
                mailbox.put(frame)
        if url := event.webhook_url:
            if event.agent_id not in self._webhooks:
                mailbox = Mailbox(
                    lambda: log.warning("Dropped an event: %s is too far behind", event.agent_id)
                )
                self._webhooks[event.agent_id] = (
                    mailbox,
                    asyncio.create_task(self._drain(event.agent_id, url, mailbox)),
                )
            self._webhooks[event.agent_id][0].put(orjson.dumps({"data": event.blob}))

    async def _drain(self, agent_id: str, url: str, mailbox: Mailbox) -> None:
        """POST one agent's events in order, trying again while the receiver is down or failing."""
        try:
            while mailbox.size:
                body = await mailbox.get()
                for delay in (0, *_RETRY_DELAYS):
                    await asyncio.sleep(delay)
                    if (status := await self.post(url, body)) and status != 429 and status < 500:
                        break
                else:
                    log.warning("Dropped an event: the webhook of %s keeps failing", agent_id)
        finally:
            del self._webhooks[agent_id]

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(total=_POST_SECONDS),
        )

    async def post(self, url: str, body: bytes) -> int:
        """Return the HTTP status, or 0 if there was none. Following a redirect could leave loopback."""
        try:
            async with self._session.post(url, data=BytesIO(body), allow_redirects=False) as response:
                return response.status
        except (aiohttp.ClientError, OSError, ValueError):
            return 0

    async def close(self) -> None:
        tasks = [task for _, task in self._webhooks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if "_session" in vars(self):
            await self._session.close()
