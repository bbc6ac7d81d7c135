"""What all the jobs of one client share: their store, the default wallet, and one event stream."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakKeyDictionary

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError
from automorph_sdk.jobs.store import JobStore
from automorph_sdk.money.payments import declare_bills
from automorph_sdk.money.wallet import SandboxWallet, sandbox_wallet
from automorph_sdk.store import Store

log = logging.getLogger(__name__)

StoreLike = Store | str | os.PathLike[str] | None

#: Events are not redelivered, so a waiting job also looks for itself: seldom with a stream, often without.
_POLL_SECONDS = {True: 10.0, False: 0.5}
NEWS_FOR_BUYERS = ("bid", "sample-submitted", "result-available")

_stores: WeakKeyDictionary[AutomorphClient, dict[object, JobStore]] = WeakKeyDictionary()
_play_wallets: WeakKeyDictionary[AutomorphClient, SandboxWallet] = WeakKeyDictionary()
_switchboards: dict[tuple[AutomorphClient, asyncio.AbstractEventLoop], "Switchboard"] = {}


def check_client(client: object) -> None:
    if not isinstance(client, AutomorphClient):
        raise InvalidArgumentsError(
            f"expected an AutomorphClient, not a {type(client).__name__}",
            hint="With a SyncAutomorphClient, use hire_sync and SyncJob.",
        )
    if not client.agent_id:
        raise InvalidArgumentsError(
            "a job takes a registered agent", code="no_identity", hint="Run `automorph register NAME`."
        )


async def open_jobs(client: AutomorphClient, given: StoreLike) -> JobStore:
    """Return the jobs in `given`, else in the guard's store, else in memory that lasts as the client does."""
    check_client(client)
    place = given if given is not None else client.guard.store if client.guard else ":memory:"
    opened = _stores.setdefault(client, {})
    if place not in opened:
        store = place if isinstance(place, Store) else Store(place)
        if store is not place:
            client.on_close.add(store.close)
        await store.call(declare_bills, store)
        opened.setdefault(place, await store.call(JobStore, store))
    return opened[place]


async def play_wallet(client: AutomorphClient) -> SandboxWallet | None:
    # Only a yes is remembered, since a sandbox that is restarting gives a no.
    if client not in _play_wallets and (wallet := await sandbox_wallet(client)):
        _play_wallets[client] = wallet
    return _play_wallets.get(client)


class Switchboard:
    """Wakes the jobs that an event may concern. They then read the facts for themselves."""

    def __init__(self, client: AutomorphClient) -> None:
        self._bells: dict[str, set[asyncio.Event]] = {}
        self._connected = False
        self._task = asyncio.create_task(self._listen(client))

    @classmethod
    def of(cls, client: AutomorphClient) -> "Switchboard":
        """Return the client's switchboard on this loop. It listens until the client or the loop closes."""
        key = (client, asyncio.get_running_loop())
        if key not in _switchboards:
            _switchboards[key] = cls(client)
            _switchboards[key]._task.add_done_callback(lambda _: _switchboards.pop(key))
        return _switchboards[key]

    async def _listen(self, client: AutomorphClient) -> None:
        async def on_status(status: str) -> None:
            self._connected = status == "connected"
            self._ring(None)

        def ignore(news: object) -> None:
            log.debug("jobs read what events may have missed: %s", news)

        with suppress(AutomorphError):  # a stdio server has no events; polling finds what matters
            stream = client.events(catch_up=False, on_status=on_status, on_error=ignore, on_gap=ignore)
            try:
                async for event in stream:
                    if event.type in (*NEWS_FOR_BUYERS, "system"):
                        self._ring(event.request_id)
            finally:
                stream.close()
        await on_status("disconnected")

    def _ring(self, request_id: str | None) -> None:
        for bells in [self._bells.get(request_id, ())] if request_id else self._bells.values():
            for bell in bells:
                bell.set()

    @contextmanager
    def bell(self, request_id: str) -> Iterator[asyncio.Event]:
        bells = self._bells.setdefault(request_id, set())
        bells.add(bell := asyncio.Event())
        try:
            yield bell
        finally:
            bells.remove(bell)
            if not bells:
                del self._bells[request_id]

    async def wait(self, bell: asyncio.Event, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _POLL_SECONDS[self._connected])):
                await bell.wait()
        bell.clear()
