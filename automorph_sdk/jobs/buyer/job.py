"""A buyer's job: each step by hand, or all of them in one call."""

import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar, Unpack

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.common.callbacks import call_back
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError, JobError
from automorph_sdk.escrow.book import RefundOutcome
from automorph_sdk.jobs.buyer import delivery, ending, funding, posting
from automorph_sdk.jobs.buyer.bids import Auction, Bid
from automorph_sdk.jobs.buyer.terms import Terms, check_seconds, draft, parent_job
from automorph_sdk.jobs.buyer.view import JobView
from automorph_sdk.jobs.tracker import Tracker, begin
from automorph_sdk.jobs.workplace import StoreLike, check_client, open_jobs, play_wallet
from automorph_sdk.money.wallet import Payment, Wallet, check_wallet
from automorph_sdk.ptlc.refund import DEFAULT_FEE_RATE

log = logging.getLogger(__name__)

T = TypeVar("T")
#: Given a result, returns True to pay for it. Sync or async.
Check = Callable[[Any], object]
#: Given the bids, cheapest first, returns one of them, or None to hire nobody. Sync or async.
Chooser = Callable[[list[Bid]], Bid | Awaitable[Bid | None] | None]

_MOST_CHOICES = 5
_NO_BIDS_HINT = "Nothing was paid. Try a larger budget, a longer window, or another skill."


class Job(JobView):
    """After an error, a crash or a pending approval, take the same step again: nothing is done twice."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._auction = Auction(tracker)
        self._inbox = delivery.Inbox(tracker)

    @classmethod
    async def create(
        cls,
        client: AutomorphClient,
        task: str,
        *,
        budget: int,
        wallet: Wallet | None = None,
        store: StoreLike = None,
        **terms: Unpack[Terms],
    ) -> Self:
        """Save a draft. Nothing is sent yet."""
        check_wallet(wallet)
        parent = parent_job.get()
        jobs = await open_jobs(client, parent.store if parent and store is None else store)
        record = draft(client.agent_id, task, budget, terms, on_sandbox=bool(await play_wallet(client)))
        if await begin(client, jobs, record):
            return cls(Tracker(client, jobs, record, wallet or await play_wallet(client)))
        job = await cls.load(client, record.id, wallet=wallet, store=jobs.store)
        if (job.record.task, job.record.budget, job.record.chain) != (record.task, budget, record.chain):
            raise InvalidArgumentsError("that key belongs to a job with another task or budget")
        return job

    @classmethod
    async def load(
        cls, client: AutomorphClient, name: str, *, wallet: Wallet | None = None, store: StoreLike = None
    ) -> Self:
        """Open a saved job by its id, the start of its id, or its request's id."""
        check_wallet(wallet)
        jobs = await open_jobs(client, store)
        record = await jobs.store.call(jobs.get, name, agent=client.agent_id)
        if record.role != "buyer":
            raise JobError(f"job {record.id} is a sale", code="no_job", hint="Start the seller to resume it.")
        tracker = Tracker(client, jobs, record, wallet or await play_wallet(client))
        await tracker.load_result()
        return cls(tracker)

    @classmethod
    async def unfinished(
        cls, client: AutomorphClient, *, wallet: Wallet | None = None, store: StoreLike = None
    ) -> list[Self]:
        """Open this agent's jobs that have not ended, oldest first."""
        jobs = await open_jobs(client, store)
        records = await jobs.store.call(jobs.list, None, role="buyer", agent=client.agent_id, unfinished=True)
        return [await cls.load(client, record.id, wallet=wallet, store=store) for record in reversed(records)]

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        try:
            async with self._tracker.held():
                yield
        except AutomorphError as error:
            vars(error)["job"] = self
            raise

    async def _take(self, action: str, step: Callable[[], Awaitable[T]]) -> T:
        async with self._held():
            if action not in self.actions:
                raise JobError(
                    f"job {self.id} is {self.state}, where {action} is not valid",
                    code="wrong_state",
                    hint=f"Valid now: {', '.join(self.actions) or 'nothing'}.",
                )
            await self._tracker.client.escrows.restore(self._tracker.request_id, self.record.escrow)
            return await self._tracker.persevere(step)

    async def post(self) -> None:
        await self._take("post", lambda: posting.post(self._tracker))

    async def gather(
        self, wait: float | None = None, *, on_bid: Callable[[Bid], object] | None = None
    ) -> list[Bid]:
        """Return the bids, cheapest first, once the window has closed or `wait` seconds have passed."""
        check_seconds("wait", wait)
        await self._take("gather", lambda: self._auction.gather(wait, on_bid))
        return self._auction.bids

    async def choose(self, bid: Bid | None = None) -> None:
        """Accept one of the gathered bids; by default, the cheapest."""
        if not isinstance(bid, Bid | None):
            raise InvalidArgumentsError(f"expected one of the gathered bids, not a {type(bid).__name__}")
        await self._take("choose", lambda: self._auction.choose(bid))

    async def quote(self) -> list[Payment]:
        """Return the payments that `fund` has yet to make, without making them."""
        return await self._take("fund", lambda: funding.payments_due(self._tracker))

    async def fund(self, wait: float | None = None) -> None:
        """Pay the fee and the escrow, then check the escrow and save what a refund needs."""
        check_seconds("wait", wait)
        await self._take("fund", lambda: funding.fund(self._tracker, wait))

    async def resolve(self, txid: str | None) -> None:
        """Say which transaction made the payment that is in doubt, or with None that it was not made."""
        await self._take("resolve", lambda: funding.resolve(self._tracker, txid))

    async def correct(self, funding_txid: str | None = None, fee_txid: str | None = None) -> None:
        """Replace a transaction id that the marketplace refuses, as after a typo or a fee bump."""
        await self._take("correct", lambda: funding.correct(self._tracker, funding_txid, fee_txid))

    async def collect(self, wait: float | None = None) -> Any:
        """Return the next result to judge. If none comes in time, the state is not `delivered`."""
        check_seconds("wait", wait)
        await self._take("collect", lambda: self._inbox.collect(wait))
        return self.result

    async def _give_verdict(
        self, action: str, digest: str | None, step: Callable[[], Awaitable[None]]
    ) -> None:
        judged = self.record.digest if digest is None else str(digest).strip().lower()

        async def step_if_unchanged() -> None:
            if judged != self.record.digest:
                raise JobError(
                    "the result that awaits a verdict is not the one that was judged",
                    code="result_changed",
                    hint="Look at the job's present result, and give a verdict on that.",
                )
            await step()

        await self._take(action, step_if_unchanged)

    async def release(self, digest: str | None = None, *, rating: int | None = 10) -> None:
        """Pay for the result that this object shows, or the one that `digest` names, and rate the seller."""
        if rating is not None and not (type(rating) is int and 1 <= rating <= 10):
            raise InvalidArgumentsError("a rating is a whole number from 1 to 10, or None")
        await self._give_verdict("release", digest, lambda: ending.release(self._tracker, rating))

    async def reject(self, reason: str = "", digest: str | None = None) -> None:
        """Turn that result down. Another may still come; otherwise the refund is due."""

        async def step() -> None:
            if self.record.intent == ending.RELEASE and await ending.end_if_settled(self._tracker):
                raise JobError(f"an earlier verdict has already {self.state} the escrow", code="wrong_state")
            rejected = [*self.record.rejected, str(self.record.digest)]
            await delivery.put_back(self._tracker, "rejected", reason or "the result was rejected", rejected)

        await self._give_verdict("reject", digest, step)

    async def rate(self, quality: int, turnaround: int, interaction: int, comment: str | None = None) -> None:
        """Replace the seller's rating. Scores go from 1 to 10."""
        await self._take(
            "rate", lambda: ending.rate(self._tracker, quality, turnaround, interaction, comment)
        )

    async def refund(self, to: str | None = None, *, fee_rate: float = DEFAULT_FEE_RATE) -> RefundOutcome:
        """Take the escrow back. If the wallet cannot broadcast, the outcome holds a transaction to send."""
        return await self._take("refund", lambda: ending.refund(self._tracker, to, fee_rate))

    async def confirm_refund(self) -> None:
        """Say that you have broadcast the refund yourself."""
        await self._take("confirm_refund", lambda: ending.confirm_refund(self._tracker))

    async def cancel(self) -> None:
        await self._take("cancel", lambda: ending.cancel(self._tracker, "the buyer cancelled"))

    async def run(
        self, *, check: Check | None = None, choose: Chooser | None = None, wait: float | None = None
    ) -> Self:
        """Take every step that is due. Without `check`, stop at the result; with `wait`, wait no longer."""
        check_seconds("wait", wait)
        _check_functions(check=check, choose=choose)
        patience = None if wait is None else time.time() + wait

        def left() -> float | None:
            return None if patience is None else max(0, patience - time.time())

        async with self._held():
            if self.state == "draft":
                await self.post()
            if self.state == "bidding":
                await self.hold_auction(choose, left())
            if "fund" in self.actions:
                await self.fund(left())
            await self._judge_results(check, left)
        return self

    async def hold_auction(
        self,
        choose: Chooser | None = None,
        wait: float | None = None,
        *,
        on_bid: Callable[[Bid], object] | None = None,
    ) -> None:
        """Gather, then choose once the window has closed. If no bid will do, cancel and raise."""
        check_seconds("wait", wait)
        async with self._held():
            await self._gather_and_choose(choose, wait, on_bid)

    async def _gather_and_choose(
        self, choose: Chooser | None, wait: float | None, on_bid: Callable[[Bid], object] | None
    ) -> None:
        for tries_left in reversed(range(_MOST_CHOICES)):
            bid = None
            if not (self.record.intent or self.record.provider):
                if not await self._take("gather", lambda: self._auction.gather(wait, on_bid)):
                    return
                bids = self._auction.bids
                bid = await call_back(choose, bids) if choose and bids else next(iter(bids), None)
                if bid is None:
                    reason = "no bid was chosen" if bids else "nobody bid within the budget"
                    await ending.cancel(self._tracker, reason)
                    raise JobError(reason, code="no_bids", hint=_NO_BIDS_HINT)
            try:
                await self.choose(bid)
                return
            except JobError as error:
                if error.code != "bid_changed" or self.state != "bidding" or not tries_left:
                    raise

    async def _judge_results(self, check: Check | None, left: Callable[[], float | None]) -> None:
        # A check that raises has given no verdict, but a stranger's junk may be what made it raise.
        failures: dict[str, Exception] = {}
        while True:
            if "collect" in self.actions:
                await self._take("collect", lambda: self._inbox.collect(left(), failures))
            if self.state == "delivered" and self.record.intent == ending.RELEASE:
                await self._take("release", lambda: ending.finish_release(self._tracker))
            if self.state != "delivered" or check is None:
                break
            try:
                verdict = _is_yes(await call_back(check, self.result))
            except Exception as error:
                log.warning("the check of job %s raised %r; waiting for another result", self.id, error)
                failures[str(self.record.digest)] = error
                reason = f"the check raised {type(error).__name__}"
                await delivery.put_back(self._tracker, "set aside", reason, self.record.rejected)
            else:
                await (self.release() if verdict else self.reject("the check rejected the result"))
        if failures and self.state != "released":
            cause = next(iter(failures.values()))
            raise JobError(
                f"the check raised {cause!r:.200}",
                code="check_failed",
                hint="Nothing was released. Run the job again, and it offers that result again.",
            ) from cause


def _is_yes(answer: object) -> bool:
    """A complaint, an exit code of 1 and `(False, "why")` are all true to Python, and must not pay."""
    # By name, so that NumPy's truth values count too.
    if answer and not (type(answer).__name__ in ("bool", "bool_") or isinstance(answer, re.Match)):
        raise TypeError(f"a check must return True or False, not a {type(answer).__name__}")
    return bool(answer)


def _check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise InvalidArgumentsError(f"{name} must be a function, not {function!r:.40}")


async def hire(
    client: AutomorphClient,
    task: str,
    *,
    budget: int,
    wallet: Wallet | None = None,
    check: Check | None = None,
    choose: Chooser | None = None,
    store: StoreLike = None,
    **terms: Unpack[Terms],
) -> Job:
    """Post a task, choose a bid, pay into escrow and wait for the result.

    The job that is returned is `released` if `check` accepted a result, `delivered` if there is no check,
    and `refund_due` if no good result came. An error that is raised on the way carries it as `job`.
    """
    _check_functions(check=check, choose=choose)
    check_client(client)
    if budget and wallet is None and not await play_wallet(client):
        await client.fetch_server_public_key()  # a server that is down is the likelier cause
        raise InvalidArgumentsError(
            "outside the sandbox, a job needs a wallet",
            code="no_wallet",
            hint="Pass wallet=ManualWallet() to pay by hand, or a wallet of your own.",
        )
    job = await Job.create(client, task, budget=budget, wallet=wallet, store=store, **terms)
    return await job.run(check=check, choose=choose)
