"""Paying for a job: the bill, the escrow, and the data that a refund needs."""

import logging
import re
import time

from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.errors import EscrowError, JobError, ToolError
from automorph_sdk.jobs.answers import read_request, whole
from automorph_sdk.jobs.buyer.terms import DEFAULT_MAX_FEE
from automorph_sdk.jobs.tracker import Tracker
from automorph_sdk.money.payments import Bill, Cashier
from automorph_sdk.money.wallet import Payment, PaymentUnknownError, SandboxWallet
from automorph_sdk.ptlc.address import parse_address

log = logging.getLogger(__name__)

_UNCONFIRMED = re.compile("confirm|mempool", re.IGNORECASE)


def _cashier(job: Tracker) -> Cashier:
    return Cashier(job.record.id, job.jobs.store, job.client.guard, job.fence)


async def recover_bill(job: Tracker, cashier: Cashier | None = None) -> Bill | None:
    """Return what has been paid so far. Where the wallet cannot say, the job stops for a person."""
    try:
        bill = await (cashier or _cashier(job)).recover(job.wallet)
    except PaymentUnknownError as error:
        if job.record.state != "unsure":
            await job.save("unsure", str(error), state="unsure", reason=str(error))
        error.hint = (
            f"Look in the wallet, then run `automorph jobs resume {job.record.id[:8]}` with --paid TXID or "
            "--not-paid. From Python, call job.resolve."
        )
        raise
    if job.record.state == "unsure":
        await job.save("resolved", "by the wallet", state="chosen", reason=None)
    return bill


async def resolve(job: Tracker, txid: str | None) -> None:
    cashier = _cashier(job)
    bill = await cashier.load()
    if bill and bill.in_doubt:
        await cashier.resolve(bill, txid)
    await job.save("resolved", f"paid by {txid}" if txid else "not paid", state="chosen", reason=None)


async def correct(job: Tracker, funding_txid: str | None, fee_txid: str | None) -> None:
    cashier = _cashier(job)
    if bill := await cashier.load():
        await cashier.correct(bill, {"escrow": funding_txid, "bid fee": fee_txid})
        await job.save("corrected", " and ".join(bill.txids))


async def payments_due(job: Tracker) -> list[Payment]:
    bill = await recover_bill(job)
    if not await _must_pay(job, bill):
        return []
    return bill.due if bill and bill.txids else await _quote(job)


async def _must_pay(job: Tracker, bill: Bill | None) -> bool:
    """`fund_request` takes an accepted bid, and runs once. Money that it refuses has no refund data."""
    return bool((bill is None or bill.due) and job.record.bid_id and not await _is_funded(job))


async def _is_funded(job: Tracker) -> bool:
    return bool(
        job.client.escrows.export(job.request_id).keys() & {"funding", "escrow"} or await job.escrow()
    )


async def _quote(job: Tracker) -> list[Payment]:
    """Return the payments that fund the job, checked against the signed terms and the job's limits."""
    record, client = job.record, job.client
    bid = await job.signed("get_bid", bid_id=record.bid_id)
    if (bid["status"], whole(bid["amount"])) != ("accepted", record.price):
        raise JobError(
            "the accepted bid no longer stands", code="bid_changed", hint="Cancel the job, and hire again."
        )
    about = await job.call("get_about")
    network = getattr(job.wallet, "network", None) or about.get("bitcoinNetwork")
    height = await job.chain_now() if record.chain == "bitcoin" else None
    terms = await client.escrows.check_terms(client, job.request_id, network=network, height=height)
    assert record.price and terms.chain == record.chain

    def payment(purpose: str, address: object, amount: int) -> Payment:
        return Payment(f"{record.id} {purpose}", record.chain, str(address), amount, purpose, job.public_key)

    escrow = payment("escrow", terms.address, record.price)
    fees = about.get("fees")
    stated = fees.get("bidFee", DEFAULT_MAX_FEE) if isinstance(fees, dict) else DEFAULT_MAX_FEE
    fee = 0 if await _fee_is_waived(job) else whole(stated)
    # No signature covers the fee or its address, so the limit is all that a forged answer can take.
    if fee is None or fee > record.limits["max_fee"]:
        raise JobError(
            f"the marketplace asks a bid fee of {stated!r:.40}, and the limit is {record.limits['max_fee']}",
            code="fee_too_high",
            hint="Nothing was paid. If the fee is right, hire again with a higher max_fee (--max-fee).",
        )
    if not fee:
        return [escrow]
    if record.chain == "bitcoin":
        address = about.get("bitcoinFeeAddress")
        parse_address(str(address), network, what="fee address")
    else:
        address = (await job.call("get_registration_fee", chain=record.chain))["server_address"]
    # The fee goes first: if the second payment fails, it is the small one that is stranded.
    return [payment("bid fee", address, fee), escrow]


async def _fee_is_waived(job: Tracker) -> bool:
    """Not every agent that asks for it may get it."""
    if not job.record.request.get("fee_excluded"):
        return False
    return (await read_request(job.client, job.request_id) or {}).get("feeExcluded") is not False


async def fund(job: Tracker, wait: float | None) -> None:
    cashier = _cashier(job)
    bill = await recover_bill(job, cashier)
    if await _must_pay(job, bill):
        bill = await _pay(job, cashier, bill)
    if bill is None or bill.due:
        return await _await_escrow(job, wait)
    *fees, escrow = bill.payments
    if job.record.state != "paid":
        fee = sum(payment.amount for payment in fees)
        cost = describe_amount(escrow.amount, escrow.chain)
        await job.save("paid", f"{cost} into escrow, and a fee of {fee:,}", state="paid", fee=fee)
    if await _report_payment(job, bill.txids[-1], bill.txids[0] if fees else None, wait):
        await _secure(job, bill.txids[-1])
    return None


async def _pay(job: Tracker, cashier: Cashier, earlier: Bill | None) -> Bill:
    if job.wallet is None:
        raise JobError(
            "there is no wallet to pay with",
            code="no_wallet",
            hint=f"Pass wallet=, or pay by hand with `automorph jobs resume {job.record.id[:8]}`.",
        )
    payments = await _quote(job)  # also on a later try, by when the locktime may have passed
    bill = earlier if earlier and earlier.txids else Bill(payments, [])
    await job.save(
        play_money=type(job.wallet) is SandboxWallet, escrow=job.client.escrows.export(job.request_id)
    )
    if job.jobs.store.in_memory and not job.record.play_money:
        log.warning("job %s has no store: if this process ends, it cannot be resumed", job.record.id)
    await cashier.pay(bill, job.wallet, job.request_id)
    return bill


async def _report_payment(job: Tracker, txid: str, fee_txid: str | None, wait: float | None) -> bool:
    """Tell the marketplace, until the chain has confirmed enough for it. False if `wait` ends first."""
    arguments = {"request_id": job.request_id, "funding_txid": txid, "bid_fee_txid": fee_txid}
    deadline: float = time.time() + job.record.limits["timeout"]

    async def report() -> float:
        try:
            await job.write_once("fund_request", arguments, lambda: _is_funded(job))
        except ToolError as refusal:
            if not _UNCONFIRMED.search(str(refusal)) or time.time() >= deadline:
                refusal.hint = (
                    "The money has left, so do not hire again. Resume this job later; if a transaction id is "
                    "wrong, correct it first."
                )
                raise
            if job.record.steps[-1].name != "waiting":
                await job.save("waiting", "for the chain to confirm the payment")
            return float("inf")
        return 0

    return await job.watch(report, wait)


async def _await_escrow(job: Tracker, wait: float | None) -> None:
    """Go on with an escrow that this job does not pay, once there is one."""

    async def look() -> float:
        deadline: float = job.record.waiting_since + job.record.limits["timeout"]
        if await _is_funded(job):
            return 0
        if time.time() < deadline:
            return float("inf")
        raise JobError(
            "the direct hire has not been funded, and has no accepted bid for a wallet to pay",
            code="not_funded",
            hint="The wallet paid nothing. This marketplace may charge the prepaid balance (credit_balance) "
            "when the provider accepts; resume the job then.",
        )

    if await job.watch(look, wait):
        await _secure(job, None)


async def _secure(job: Tracker, txid: str | None) -> None:
    """Check the escrow, which this job's `txid` paid if it has one, and save what a refund needs."""
    problem, price = None, job.record.price or 0
    try:
        escrow = await job.client.escrows.secure(job.client, job.request_id)
        if txid is None:
            price = price if job.record.bid_id else escrow.amount
            await _count_unless_counted(job, escrow.amount)
        elif escrow.fundingTxid.lower() != txid.lower() or escrow.amount < price:
            raise EscrowError(
                f"the escrow is given as {escrow.amount} in {escrow.fundingTxid}, but {txid} paid it",
                code="mismatch",
                hint="For a refund, name the coin that you paid with `automorph refund --coin`.",
            )
    except EscrowError as error:
        problem = error  # The money is in, so the job must still be able to get its result.
    await job.save(
        "locked",
        f"the refund is in doubt: {problem}" if problem else "the refund is checked and saved",
        durable=True,
        state="working",
        intent=None,
        price=price or job.record.price,
        escrow=job.client.escrows.export(job.request_id),
        waiting_since=time.time(),
    )
    if problem:
        raise problem


async def _count_unless_counted(job: Tracker, amount: int) -> None:
    """While the request's hold is open, no budget has seen the funding."""
    if guard := job.client.guard:
        held = await guard.store.call(guard.budgets.reservations, job.record.id)
        if held:
            await guard.store.call(guard.budgets.funded, job.request_id, amount, job.record.chain)
