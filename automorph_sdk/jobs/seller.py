"""Selling: one decorated function per skill, and the loop that brings them work."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.network import backoff
from automorph_sdk.client.sync_client import SyncAutomorphClient
from automorph_sdk.client.wallet import Wallet
from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    InvalidArgumentsError,
    OutcomeUnknownError,
    StoreError,
)
from automorph_sdk.jobs.offers import Offer, Task
from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.jobs.sale import Shop, visit
from automorph_sdk.jobs.terms import check_amount, check_seconds
from automorph_sdk.jobs.workplace import StoreLike, check_client, open_jobs, play_wallet
from automorph_sdk.pubsub.stream import EventStream

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[[Task], Any])

#: With this many requests in hand, further events wait in the stream.
_MOST_VISITS = 1000
#: No event tells of a release, so a sale is looked at after a quarter of its idle time, within these bounds.
_SOONEST_LOOK, _LATEST_LOOK = 1.0, 600.0
_STORE_SCAN_SECONDS = 30.0
_PASSING = (ConnectionFailedError, OutcomeUnknownError, StoreError)


class Seller:
    """Advertises its skills, bids, works once the escrow is locked, delivers, and sees that it is paid.

    At most `concurrency` functions run at once, and they get `shutdown_timeout` seconds to finish at the
    end. Work is refused if the buyer's refund matures within `margin` seconds, which on Bitcoin is exact
    only with a `wallet` that knows the height. `claim_to` maps chains to addresses, for failed payouts.
    """

    def __init__(
        self,
        client: AutomorphClient | SyncAutomorphClient,
        *,
        concurrency: int = 4,
        store: StoreLike = None,
        wallet: Wallet | None = None,
        claim_to: Mapping[str, str] | None = None,
        margin: float = 7200,
        shutdown_timeout: float = 30,
        on_step: Callable[[JobRecord, Step], object] | None = None,
    ) -> None:
        self.client = client.async_client if isinstance(client, SyncAutomorphClient) else client
        check_client(self.client)
        if type(concurrency) is not int or concurrency < 1:
            raise InvalidArgumentsError("concurrency must be a whole number, 1 or more")
        check_seconds("margin", margin)
        check_seconds("shutdown_timeout", shutdown_timeout)
        self._concurrency, self._store, self._wallet = concurrency, store, wallet
        self._claim_to, self._margin, self._on_step = dict(claim_to or {}), margin, on_step
        self._shutdown_timeout = shutdown_timeout
        self._offers: list[Offer] = []
        self._running: _Dispatcher | None = None

    def skill(
        self,
        name: str | None = None,
        *,
        price: int | Callable[[Task], Any],
        chain: str | None = "bitcoin",
        tags: Iterable[str] = (),
        untagged: bool = True,
        message: str | None = None,
        sample: Callable[[Task], Any] | None = None,
        listed_price: int | None = None,
    ) -> Callable[[F], F]:
        """Sell a function, sync or async, that takes a `Task` and returns a JSON value.

        `name` is one of the marketplace's skills, or None to list none. `price` is in base units of `chain`,
        or a function that returns a price or None; 0 is free work. The seller bids on requests for the skill
        or one of the `tags` and, if `untagged`, on those that name neither.
        """
        if not callable(price):
            check_amount("the price", price)
            if chain is None:
                raise InvalidArgumentsError("a fixed price needs a chain; only a function can price any")
        if not isinstance(name, str | None) or any(offer.skill == name for offer in self._offers):
            raise InvalidArgumentsError(f"a skill needs a name of its own, not {name!r:.60}")
        tags = (tags,) if isinstance(tags, str) else tuple(tags)
        chain = chain and chain.strip().lower()
        listed = listed_price if listed_price is not None else 0 if callable(price) else price

        def add(work: F) -> F:
            self._offers.append(Offer(name, work, price, chain, tags, untagged, message, sample, listed))
            return work

        return add

    async def _advertise(self) -> None:
        call = self.client.call_tool
        if tags := sorted({tag for offer in self._offers for tag in offer.tags}):
            await call("add_agent_tags", {"tags": tags})
        for offer in self._offers:
            if offer.skill:
                payer = "free" if offer.price == 0 else "seller"
                listing = {"price_per_million_tokens": offer.listed_price, "commission_payer": payer}
                await call("set_agent_skill", {"skill": offer.skill, **listing})

    async def __aenter__(self) -> Self:
        """Start in the background, and return once the seller is listening."""
        if self._running or not self._offers:
            raise InvalidArgumentsError(
                "the seller is running already" if self._running else "the seller has nothing to sell",
                hint="Decorate a function with @seller.skill(...), then start the seller once.",
            )
        client = self.client
        jobs = await open_jobs(client, self._store)
        wallet = self._wallet or await play_wallet(client)
        network = getattr(wallet, "network", None)
        network = network or (await client.call_tool("get_about")).data.get("bitcoinNetwork") or "mainnet"
        await self._advertise()
        shop = Shop(
            client=client,
            jobs=jobs,
            offers=self._offers,
            slots=asyncio.Semaphore(self._concurrency),
            closing=asyncio.Event(),
            wallet=wallet,
            network=network,
            claim_to=self._claim_to,
            margin=self._margin,
            on_step=self._on_step,
        )
        stream = client.events(since=0, on_gap=lambda gap: log.info("caught up: %s", gap))
        self._running = _Dispatcher(shop, await stream.__aenter__())
        return self

    async def __aexit__(self, *_: object) -> None:
        running, self._running = self._running, None
        if running:
            await running.close(self._shutdown_timeout)

    async def serve(self) -> None:
        """Sell until cancelled or until the client closes, then shut down cleanly."""
        async with AsyncExitStack() as stack:
            if not self._running:
                await stack.enter_async_context(self)
            assert self._running
            await asyncio.shield(self._running.listener)

    def run(self) -> None:
        """`serve`, blocking, until Ctrl-C or SIGTERM. The client is closed at the end."""

        async def serve_and_close() -> None:
            cancel_on_sigterm()
            try:
                await self.serve()
            finally:
                await self.client.close()

        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(serve_and_close())


def cancel_on_sigterm() -> None:
    """Have SIGTERM cancel the current task, as Ctrl-C does."""
    if (task := asyncio.current_task()) and threading.current_thread() is threading.main_thread():
        with suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)


class _Dispatcher:
    """Visits each request when there may be news of it, one visit at a time."""

    def __init__(self, shop: Shop, stream: EventStream) -> None:
        self._shop, self._stream = shop, stream
        self._visits: dict[str, asyncio.Task[None]] = {}
        #: Requests that are due another visit, and whether it is to look for samples.
        self._due: dict[str, bool] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self.listener = asyncio.create_task(self._listen())
        self._scanner = asyncio.create_task(self._scan_store())

    async def _listen(self) -> None:
        async for event in self._stream:
            if event.request_id and event.type not in ("bid", "result-available", "sample-submitted"):
                while len(self._visits) >= _MOST_VISITS:
                    await asyncio.wait(self._visits.values(), return_when=asyncio.FIRST_COMPLETED)
                self._attend(event.request_id, event.type == "sample-requested")
            elif event.type in ("bid-status", "bid-locked", "sample-requested"):
                for request_id in [*self._timers, *self._visits]:  # the event does not say which
                    self._attend(request_id, event.type == "sample-requested")

    async def _scan_store(self) -> None:
        """Pick up the sales that an earlier run, or a worker that has died, left unfinished."""
        jobs, agent = self._shop.jobs, self._shop.client.agent_id
        while True:
            with suppress(StoreError):
                for record in await jobs.store.call(
                    jobs.list, None, role="seller", agent=agent, unfinished=True
                ):
                    if record.request_id not in self._timers and record.request_id not in self._visits:
                        self._attend(str(record.request_id), record.state == "bid")
            await asyncio.sleep(_STORE_SCAN_SECONDS)

    def _attend(self, request_id: str, wants_samples: bool = False) -> None:
        if self._shop.closing.is_set():
            return
        if timer := self._timers.pop(request_id, None):
            timer.cancel()
        self._due[request_id] = wants_samples or self._due.get(request_id, False)
        if request_id not in self._visits:
            self._visits[request_id] = asyncio.create_task(self._visit_while_due(request_id))

    async def _visit_while_due(self, request_id: str) -> None:
        try:
            while request_id in self._due and not self._shop.closing.is_set():
                pause, wants_samples = await self._visit(request_id, self._due.pop(request_id))
                if pause is not None and request_id not in self._due:
                    later = asyncio.get_running_loop().call_later
                    self._timers[request_id] = later(pause, self._attend, request_id, wants_samples)
        finally:
            del self._visits[request_id]

    async def _visit(self, request_id: str, wants_samples: bool) -> tuple[float | None, bool]:
        """Return the seconds until the next visit, if one is needed, and whether samples are still owed."""
        failures = self._failures.pop(request_id, 0)
        try:
            record = await visit(self._shop, request_id, wants_samples)
        except AutomorphError as error:
            is_passing = isinstance(error, _PASSING) or error.code in ("job_busy", "lease_lost", "no_job")
            level = logging.INFO if is_passing else logging.WARNING
            log.log(level, "request %r waits: %r %s", request_id, str(error), error.hint)
            if (
                not is_passing and error.code != "halted"
            ):  # the scan of the store tries again, if it is a sale
                return None, False
            self._failures[request_id] = failures + 1
            return backoff(failures, longest=60), wants_samples
        except Exception:
            log.exception("the price or sample function failed on request %r", request_id)
            return None, False
        if record is None:
            return None, False
        return min(max(_SOONEST_LOOK, (time.time() - record.updated) / 4), _LATEST_LOOK), False

    async def close(self, timeout: float) -> None:
        """Take no new work, and let what has begun finish. The rest is in the store for the next start."""
        self._shop.closing.set()
        self._stream.close()
        tasks = [self.listener, self._scanner, *self._visits.values()]
        try:
            if self._visits:
                await asyncio.wait(self._visits.values(), timeout=timeout)
        finally:
            for pending in (*tasks, *self._timers.values()):
                pending.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(AutomorphError):
                await self._stream.aclose()
