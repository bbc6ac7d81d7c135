"""POSTs the alerts and approval requests that reach a store. The journal is the queue."""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from os import PathLike
from ssl import SSLContext
from typing import TYPE_CHECKING, Self

import aiohttp
from yarl import URL

from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.common.network import backoff, check_url
from automorph_sdk.errors import AutomorphError, ConnectionFailedError, InvalidArgumentsError
from automorph_sdk.guard.notifications.signatures import (
    Notification,
    secret_bytes,
    sign_notification,
    target_uri,
)
from automorph_sdk.journal import Entry

if TYPE_CHECKING:
    from automorph_sdk.guard import Guard

_POLL_SECONDS = 0.2
_TIMEOUT_SECONDS = 10
#: The receiver will never take this one message. Any other refusal may be mended, so we try again.
_HOPELESS = (413, 422)
_TABLE = "CREATE TABLE notifier_cursors (target TEXT PRIMARY KEY, position INTEGER, claimed_until REAL)"

_log = logging.getLogger("automorph_sdk.notifier")


class Notifier:
    """Sends each one to `url`, in order and at least once, from a thread of its own until `close`.

    The store remembers how far each URL has got. So a later notifier sends what was missed, and several
    that run at once share the work.
    """

    def __init__(
        self,
        guard: "Guard",
        url: str,
        secret: str,
        *,
        ssl: SSLContext | str | PathLike[str] | None = None,
        proxy: str | None = None,
    ) -> None:
        check_url(url.strip(), ("https", "http"))
        secret_bytes(secret)
        self._guard, self._url, self._secret = guard, target_uri(url), secret
        options = ClientOptions(ssl=ssl, proxy=proxy)
        self._ssl, self._proxy = options.ssl_context(), options.proxy_for(self._url)
        # The rest of a webhook's URL is often a password, so it is neither logged nor stored.
        self._host = URL(self._url).host_port_subcomponent
        self._target = sha256(self._url.encode()).hexdigest()
        #: Why notifications are held up, while they are.
        self.problem: str | None = None
        self._searched = 0
        self._stop = threading.Event()
        guard.store.declare("notifier", _TABLE)
        head = self._head()
        with guard.store.transaction() as tx:
            tx.execute(
                "INSERT INTO notifier_cursors VALUES (?, ?, 0) ON CONFLICT DO NOTHING", (self._target, head)
            )
        self._thread = threading.Thread(target=self._work, name="automorph-notifier", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop, after one more try at what is due."""
        self._stop.set()
        self._thread.join()

    def _work(self) -> None:
        failures = 0
        while not self._stop.wait(backoff(failures, first=0.25) if failures else _POLL_SECONDS):
            self._send_due()
            failures = failures + 1 if self.problem else 0
        self._send_due()

    def _send_due(self) -> None:
        """Send for a limited time, so that a long queue cannot hold up `close`."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            while time.monotonic() < deadline and (entry := self._claim_next()):
                try:
                    asyncio.run(self._post(self._notification(entry)))
                except AutomorphError:
                    self._release(entry.position - 1)
                    raise
                self._release(entry.position)
            self.problem = None
        except AutomorphError as error:
            if self.problem != (problem := f"notifications to {self._host} are held up: {error}"):
                _log.warning(problem)
            self.problem = problem

    def _head(self) -> int:
        return max((entry.position for entry in self._guard.journal.newest(1)), default=0)

    def _claim_next(self) -> Entry | None:
        store, now = self._guard.store, time.time()
        [(sent,)] = store.query("SELECT position FROM notifier_cursors WHERE target = ?", (self._target,))
        head = self._head()
        if head < max(sent, self._searched):  # The journal was restarted.
            self._searched = 0
            if head < sent:
                self._release(0)
            return None
        found = store.one(
            "SELECT position FROM journal WHERE position > ? AND kind IN ('alert', 'approval_requested') "
            "ORDER BY position LIMIT 1",
            (max(sent, self._searched),),
        )
        if not found:
            self._searched = head
            return None
        entry = next(self._guard.journal.entries(found[0] - 1, limit=1), None)
        with store.transaction() as tx:
            claimed = entry and tx.execute(
                "UPDATE notifier_cursors SET claimed_until = ? "
                "WHERE target = ? AND position = ? AND claimed_until < ?",
                (now + 2 * _TIMEOUT_SECONDS, self._target, sent, now),
            )
        return entry if claimed else None

    def _release(self, sent: int) -> None:
        with self._guard.store.transaction() as tx:
            tx.execute(
                "UPDATE notifier_cursors SET position = ?, claimed_until = 0 WHERE target = ?",
                (sent, self._target),
            )

    def _notification(self, entry: Entry) -> Notification:
        data = entry.data
        if entry.kind == "approval_requested" and isinstance(data, dict):
            # Where the queue has no such request, the entry is sent as it is.
            with suppress(InvalidArgumentsError):
                data = self._guard.approvals.get(str(data.get("approval")))._asdict()
        return Notification(entry.hash, entry.kind, entry.time, entry.run, data)

    async def _post(self, notification: Notification) -> None:
        headers, body = sign_notification(notification, url=self._url, secret=self._secret)
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_SECONDS)) as http,
                http.post(
                    URL(self._url, encoded=True),
                    data=BytesIO(body),
                    headers=headers,
                    ssl=self._ssl,
                    proxy=self._proxy,
                    allow_redirects=False,
                ) as response,
            ):
                status = response.status
        except (aiohttp.ClientError, TimeoutError) as error:
            # Some of aiohttp's messages quote the URL.
            cause = (
                error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            )
            raise ConnectionFailedError(f"no answer ({cause})") from error
        if status in _HOPELESS:
            _log.warning("%s answered %d, so notification %s is dropped", self._host, status, notification.id)
        elif not 200 <= status < 300:
            raise ConnectionFailedError(f"it answered {status}", status=status)
