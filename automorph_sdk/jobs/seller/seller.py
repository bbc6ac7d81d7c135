"""Selling: one decorated function per skill, and the loop that brings them work."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.sync_client import SyncAutomorphClient
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.jobs.buyer.terms import check_amount, check_seconds
from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.jobs.seller.dispatcher import Dispatcher
from automorph_sdk.jobs.seller.offers import Offer, Task
from automorph_sdk.jobs.seller.sale import Shop
from automorph_sdk.jobs.workplace import StoreLike, check_client, open_jobs, play_wallet
from automorph_sdk.money.wallet import Wallet

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[[Task], Any])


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
        self._running: Dispatcher | None = None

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
        self._running = Dispatcher(shop, await stream.__aenter__())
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
