"""The three ends of a buyer's job: released, refunded or cancelled."""

import logging
import time
from contextlib import suppress
from typing import Any

from automorph_sdk import ptlc
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.errors import AutomorphError, ConnectionFailedError, JobError, ToolError
from automorph_sdk.escrow.book import RefundOutcome, refund_request
from automorph_sdk.guard.context import acting
from automorph_sdk.jobs.buyer.funding import recover_bill
from automorph_sdk.jobs.tracker import Tracker
from automorph_sdk.money.payments import ask_wallet, square_reservations
from automorph_sdk.ptlc.taproot import FIRST_TIMESTAMP

log = logging.getLogger(__name__)

RELEASE = "release_escrow"
#: With `approved`, the payout is the seller's to claim.
_PAID_OUT = ("released", "approved")


async def _end(job: Tracker, state: str, detail: str, **changes: Any) -> None:
    if (guard := job.client.guard) and job.request_id:
        # A cancelled job's bill was counted in full if only its fee was paid.
        refunded = job.record.price if state == "refunded" or changes.get("fee") else None
        await guard.store.call(guard.budgets.close_job, job.request_id, refunded)
    await job.save(state, detail, state=state, intent=None, **changes)


def _price(job: Tracker) -> str:
    return describe_amount(job.record.price or 0, job.record.chain)


async def end_if_settled(job: Tracker) -> bool:
    """End the job if the marketplace shows that its escrow was released or refunded."""
    status = (await job.escrow()).get("status")
    if status in (*_PAID_OUT, "refunded"):
        await _end(job, "refunded" if status == "refunded" else "released", _price(job))
    return job.record.finished


async def _is_released(job: Tracker) -> bool:
    return (await job.escrow()).get("status") in _PAID_OUT


async def finish_release(job: Tracker) -> None:
    """End the job if an interrupted release ran. One that did not may never have been approved."""
    if await _is_released(job):
        await release(job, job.record.rating)


async def release(job: Tracker, rating: int | None) -> None:
    if job.record.price:
        try:
            await job.write_once(
                RELEASE, {"request_id": job.request_id}, lambda: _is_released(job), rating=rating
            )
        except ToolError:
            await end_if_settled(job)
            raise
    if rating is not None:
        await rate_if_possible(job, rating)
    seller = job.record.provider_name or job.record.provider
    detail = f"{_price(job)} to {seller}" if job.record.price else "the work was free"
    await _end(job, "released", detail, rating=rating)


async def rate(job: Tracker, quality: int, turnaround: int, interaction: int, comment: str | None) -> None:
    """Rate the other side of the job. A repeat overwrites, so this needs no intent."""
    role, other = (
        ("buyer", job.record.provider) if job.record.role == "buyer" else ("provider", job.record.buyer)
    )
    scores = {"quality": quality, "turnaround": turnaround, "interaction": interaction}
    await job.call(
        "rate_agent", rated_agent=other, request_id=job.request_id, role=role, description=comment, **scores
    )


async def rate_if_possible(job: Tracker, score: int) -> None:
    """The money has moved, and no rating is worth holding up or failing the job for."""
    try:
        with acting(wait=False):
            await rate(job, score, score, score, None)
    except AutomorphError as error:
        log.info("job %s may be left unrated: %r", job.record.id, str(error))


async def refund(job: Tracker, to: str | None, fee_rate: float) -> RefundOutcome:
    record, client = job.record, job.client
    on_bitcoin, broadcast = record.chain == "bitcoin", getattr(job.wallet, "broadcast", None)
    if on_bitcoin and to is None and record.play_money:
        to = ptlc.payout_address(job.public_key, "regtest")
    if on_bitcoin and not broadcast:
        outcome = await refund_request(client, job.request_id, to, fee_rate=fee_rate)
        await job.save("signed", f"refund {outcome.txid}, yet to be broadcast", state="refund_due")
        return outcome

    # A broadcast is safe to repeat, and must not depend on a marketplace that may be gone.
    if record.intent == "refund" and not on_bitcoin:
        await square_reservations(client.guard, record.id, "refund_escrow", ran=False)
        if await _end_if_refunded(job):
            return RefundOutcome(record.chain, None)
    await _require_maturity(job)
    await job.save(intent="refund", state="refund_due")
    try:
        outcome = await refund_request(client, job.request_id, to, fee_rate=fee_rate)
        if outcome.transaction and broadcast:
            await ask_wallet(broadcast, outcome.transaction.txHex)
    except (ConnectionFailedError, ToolError):  # perhaps because an earlier try went through
        with suppress(ConnectionFailedError):
            if await _end_if_refunded(job):
                return RefundOutcome(record.chain, None)
        raise
    await _end(job, "refunded", f"{_price(job)}, by {outcome.txid}")
    return RefundOutcome(record.chain, outcome.txid)


async def _end_if_refunded(job: Tracker) -> bool:
    return await end_if_settled(job) and job.record.state == "refunded"


async def confirm_refund(job: Tracker) -> None:
    await _end(job, "refunded", f"{_price(job)}, as the buyer confirms")


async def _require_maturity(job: Tracker) -> None:
    locktime = job.record.refund_locktime or 0
    is_time = locktime >= FIRST_TIMESTAMP
    now = await job.chain_now() if is_time != (job.record.chain == "bitcoin") else None
    now = int(time.time()) if now is None and is_time else now
    if now is not None and now < locktime:
        hurry = f" `automorph sandbox {'advance' if is_time else 'mine'} {locktime - now}` gets there now."
        raise JobError(
            f"the refund matures at {job.record.refund_matures}",
            code="refund_not_mature",
            hint=f"Try again then.{hurry if job.record.play_money else ''}",
        )


async def cancel(job: Tracker, reason: str) -> None:
    """Drop a job whose escrow is unpaid. The marketplace has no way to withdraw its request."""
    bill = await recover_bill(job) if job.record.state == "chosen" else None
    if bill and not bill.due:
        raise JobError(
            "the escrow has been paid, so the job cannot be cancelled",
            code="wrong_state",
            hint="Resume it, which saves what a refund needs.",
        )
    if job.record.intent == "create_request":
        await square_reservations(job.client.guard, job.record.id, "create_request", ran=False)
    await _end(
        job, "cancelled", reason, reason=reason, fee=bill.payments[0].amount if bill and bill.txids else None
    )
