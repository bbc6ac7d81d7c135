"""Brings a seller back to each request when there may be news of it."""

import asyncio
import logging
import time
from contextlib import suppress

from automorph_sdk.common.network import backoff
from automorph_sdk.errors import AutomorphError, ConnectionFailedError, OutcomeUnknownError, StoreError
from automorph_sdk.jobs.seller.sale import Shop
from automorph_sdk.jobs.seller.visits import direct_hires, visit
from automorph_sdk.jobs.workplace import NEWS_FOR_BUYERS
from automorph_sdk.pubsub.stream import EventStream

log = logging.getLogger(__name__)

#: With this many requests in hand, further events wait in the stream.
_MOST_VISITS = 1000
#: No event tells of a release, so a sale is looked at after a quarter of its idle time, within these bounds.
_SOONEST_LOOK, _LATEST_LOOK = 1.0, 600.0
_STORE_SCAN_SECONDS = 30.0
#: The market is searched for direct hires after an event that names no request, and else this often.
_SEARCH_SECONDS = 300.0
_PASSING = (ConnectionFailedError, OutcomeUnknownError, StoreError)
_PASSING_CODES = ("job_busy", "lease_lost", "no_job", "halted")
_URGENT_NEWS = ("bid-status", "bid-locked", "sample-requested")
_NEWS = (*_URGENT_NEWS, "request-for-bid", "rating-received")


class Dispatcher:
    """A request gets one visit at a time."""

    def __init__(self, shop: Shop, stream: EventStream) -> None:
        self._shop, self._stream = shop, stream
        self._visits: dict[str, asyncio.Task[None]] = {}
        #: Requests that are due another visit, each with the types of the events since its last.
        self._due: dict[str, set[str]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._unexplained = asyncio.Event()
        self.listener = asyncio.create_task(self._listen())
        self._scanners = [asyncio.create_task(self._scan_store()), asyncio.create_task(self._scan_market())]

    async def _listen(self) -> None:
        async for event in self._stream:
            if event.type in NEWS_FOR_BUYERS:  # of this agent's subcontracts
                continue
            if event.request_id and event.type in _NEWS:
                while len(self._visits) >= _MOST_VISITS:
                    await asyncio.wait(self._visits.values(), return_when=asyncio.FIRST_COMPLETED)
                self._attend(event.request_id, event.type)
                continue
            self._unexplained.set()
            if event.type in _URGENT_NEWS:  # it does not say which request it is about
                for request_id in [*self._timers, *self._visits]:
                    self._attend(request_id, event.type)

    async def _scan_market(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SEARCH_SECONDS):
                    await self._unexplained.wait()
            self._unexplained.clear()
            with suppress(AutomorphError):
                for request_id in await direct_hires(self._shop.client):
                    self._attend(request_id)
            await asyncio.sleep(_SOONEST_LOOK)

    async def _scan_store(self) -> None:
        """Pick up the sales that an earlier run, or a worker that has died, left unfinished."""
        jobs, agent = self._shop.jobs, self._shop.client.agent_id
        while True:
            with suppress(StoreError):
                for sale in await jobs.store.call(
                    jobs.list, None, role="seller", agent=agent, unfinished=True
                ):
                    if sale.request_id not in self._timers and sale.request_id not in self._visits:
                        self._attend(str(sale.request_id), "sample-requested")
            await asyncio.sleep(_STORE_SCAN_SECONDS)

    def _attend(self, request_id: str, *news: str) -> None:
        if self._shop.closing.is_set():
            return
        if timer := self._timers.pop(request_id, None):
            timer.cancel()
        self._due.setdefault(request_id, set()).update(news)
        if request_id not in self._visits:
            self._visits[request_id] = asyncio.create_task(self._visit_while_due(request_id))

    async def _visit_while_due(self, request_id: str) -> None:
        try:
            while request_id in self._due and not self._shop.closing.is_set():
                pause = await self._visit(request_id, news := self._due.pop(request_id))
                if request_id in self._due:
                    self._due[request_id] |= news
                elif pause is not None:
                    later = asyncio.get_running_loop().call_later
                    self._timers[request_id] = later(pause, self._attend, request_id, *news)
        finally:
            del self._visits[request_id]

    async def _visit(self, request_id: str, news: set[str]) -> float | None:
        """Return the seconds until the next visit, if one is needed. Clear `news` once it is dealt with."""
        failures = self._failures.pop(request_id, 0)
        try:
            record = await visit(self._shop, request_id, news)
        except AutomorphError as error:
            if isinstance(error, _PASSING) or error.code in _PASSING_CODES:
                log.info("request %r waits: %r", request_id, str(error))
                self._failures[request_id] = failures + 1
                return backoff(failures, longest=60)
            # If it is a sale, the scan of the store brings it up again.
            log.warning("request %r is held up: %r. %s", request_id, str(error), error.hint)
            return None
        except Exception:
            log.exception("a function of the seller's failed on request %r", request_id)
            return None
        news.clear()
        if record is None:
            return None
        return min(max(_SOONEST_LOOK, (time.time() - record.updated) / 4), _LATEST_LOOK)

    async def close(self, timeout: float) -> None:
        """Take no new work, and let what has begun finish. The rest is in the store for the next start."""
        self._shop.closing.set()
        self._stream.close()
        tasks = [self.listener, *self._scanners, *self._visits.values()]
        try:
            if self._visits:
                await asyncio.wait(self._visits.values(), timeout=timeout)
        finally:
            for timer in self._timers.values():
                timer.cancel()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(AutomorphError):
                await self._stream.aclose()
