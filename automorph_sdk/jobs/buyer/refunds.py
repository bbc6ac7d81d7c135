"""Taking a purchase's money back. A refund is open until it is seen to be done, and its fee can be raised."""

import time
from contextlib import suppress
from typing import Any

from automorph_sdk import ptlc
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.errors import ConnectionFailedError, InvalidArgumentsError, JobError, ToolError
from automorph_sdk.escrow.book import Coin as EscrowCoin
from automorph_sdk.escrow.refunds import RefundOutcome, refund_request, sign_refund
from automorph_sdk.jobs.buyer.ending import end, end_if_settled
from automorph_sdk.jobs.buyer.maturity import chain_of, still_to_go
from automorph_sdk.jobs.buyer.purchase import NextLook, Purchase
from automorph_sdk.jobs.states import PurchaseState as State
from automorph_sdk.money.chain import Coin
from automorph_sdk.money.payments import square_reservations
from automorph_sdk.ptlc.refund import DEFAULT_FEE_RATE
from automorph_sdk.ptlc.taproot import FIRST_TIMESTAMP


async def own_address(job: Purchase) -> str | None:
    """Return where a Bitcoin refund reaches this agent's wallet, if that is known."""
    if job.wallet and (address := await job.wallet.refund_address()):
        return address
    return ptlc.payout_address(job.public_key, "regtest") if job.record.play_money else None


async def _coins(job: Purchase) -> list[Coin] | None:
    """Return every coin that was sent to the escrow's address, if a chain shows them."""
    chain, address = await chain_of(job), job.record.escrow.get("terms", {}).get("escrow_address")
    return list(await chain.coins(address)) if chain and address else None


async def take_if_due(job: Purchase) -> NextLook:
    """Take the refund if it has matured, and nothing is needed from a person. Never after a release."""
    if job.record.state == State.REFUND_DUE and await _can_refund_alone(job):
        await refund(job)
    return None


async def recover_spare_coins(job: Purchase) -> NextLook:
    """Take back, at the locktime, what was sent to the escrow's address and is not the escrow."""
    if job.record.spare_txids:
        await follow(job)
    if job.record.spare_txids and not job.record.refund and await _can_refund_alone(job):
        await refund(job)
    return None


async def _can_refund_alone(job: Purchase) -> bool:
    if await still_to_go(job) != 0:
        return False
    record, name = job.record, job.record.id[:8]
    if record.release_sent and not record.finished:
        why = "a release was sent for it, which may yet be paid out"
    elif record.chain != "bitcoin" or (job.wallet and job.wallet.can_broadcast and await own_address(job)):
        return True
    else:
        why = "it needs an address (--to)"
    told = f"The refund of job {name} has matured, but {why}. `automorph jobs refund {name}` takes it."
    await job.tell_a_person("job_stuck", told, "refund")
    return False


async def refund(job: Purchase, to: str | None = None, fee_rate: float | None = None) -> RefundOutcome:
    if job.record.chain != "bitcoin":
        return await _ask_marketplace(job, to)
    wallet = job.wallet if job.wallet and job.wallet.can_broadcast else None
    if wallet:
        await _require_maturity(job)
        if job.record.refund and await _is_done(job):
            return RefundOutcome("bitcoin", job.record.refund.get("txid"))
    transaction = await _sign(job, to, fee_rate)
    if not wallet:
        stays = job.record.state == State.REFUNDING
        detail = f"refund {transaction.txid}, yet to be broadcast"
        await job.save("signed", detail, **{} if stays else _in(job, State.REFUND_DUE))
        return RefundOutcome("bitcoin", transaction.txid, transaction)
    before = job.record.state
    # A broadcast is safe to repeat, and must not depend on a marketplace that may be gone.
    await job.save("refunding", f"by {transaction.txid}", durable=True, **_in(job, State.REFUNDING))
    try:
        await wallet.broadcast(transaction.txHex)
    except ToolError:  # perhaps because an earlier try went through, or the seller has been paid
        if await _is_done(job) and job.record.state == State.REFUNDED:
            return RefundOutcome("bitcoin", None)
        if before != State.REFUNDING:
            await job.save(**_in(job, State.REFUND_DUE))
        raise
    await _is_done(job)
    return RefundOutcome("bitcoin", transaction.txid)


def _in(job: Purchase, state: State) -> dict[str, Any]:
    """The refund of spare coins does not reopen a job that has ended."""
    return {} if job.record.finished else {"state": state}


async def _sign(job: Purchase, to: str | None, fee_rate: float | None) -> ptlc.Refund:
    record, book, earlier = job.record, job.client.escrows, job.record.refund
    is_own = to is None and earlier.get("is_own", True)
    if not (to := to or earlier.get("to") or await own_address(job)):
        raise InvalidArgumentsError(
            "a Bitcoin refund needs an address to go to", hint="Give an address of your wallet, with --to."
        )
    seen = None
    with suppress(ConnectionFailedError):  # The saved coins are enough.
        seen = await _coins(job)
    for coin in seen or ():
        if coin.confirmations:
            await book.remember_coin(job.request_id, EscrowCoin(coin.txid, coin.vout, coin.amount))
    spent = {(coin.txid, coin.vout) for coin in seen or () if coin.spent_confirmations}
    coins = [
        coin
        for coin in await book.coins(job.client, job.request_id)
        if (coin.fundingTxid, coin.fundingVout) not in spent
        # Once a job has ended, its escrow may be the seller's to claim.
        and (not record.finished or coin.fundingTxid in record.spare_txids)
    ]
    if not coins:
        await _is_done(job)
        raise JobError(
            "no coin that is known to be in the escrow is left to refund",
            code="no_escrow",
            hint="Your wallet shows which coin was paid; `automorph refund --coin` takes it.",
        )
    rate = earlier.get("fee_rate", DEFAULT_FEE_RATE) if fee_rate is None else fee_rate
    transaction = await sign_refund(job.client, coins, to, fee_rate=rate, own_address=is_own)
    signed = {"txid": transaction.txid, "to": to, "is_own": is_own, "fee_rate": rate, "at": time.time()}
    await job.save(refund=signed, escrow=await book.load(job.request_id))
    return transaction


async def _ask_marketplace(job: Purchase, to: str | None) -> RefundOutcome:
    record = job.record
    if record.intent == "refund":
        await square_reservations(job.client.guard, record.id, "refund_escrow", ran=False)
        if await end_if_settled(job) and job.record.state == State.REFUNDED:
            return RefundOutcome(record.chain, None)
    await _require_maturity(job)
    await job.save(intent="refund", state=State.REFUND_DUE)
    try:
        outcome = await refund_request(job.client, job.request_id, to)
    except ToolError:  # perhaps because an earlier try went through
        if await end_if_settled(job) and job.record.state == State.REFUNDED:
            return RefundOutcome(record.chain, None)
        raise
    await end(job, State.REFUNDED, f"{job.price_text}, by {outcome.txid}")
    return outcome


async def follow(job: Purchase) -> NextLook:
    """End the job if its refund is done, and send the refund again if the chain has lost it."""
    if job.record.refund and not await _is_done(job) and job.wallet and job.wallet.can_broadcast:
        coins = await _coins(job)
        if coins is None or not any(coin.spent_by for coin in coins if _is_refunded_now(job, coin)):
            transaction = await _sign(job, None, None)
            with suppress(ToolError):  # With no chain to ask, a refusal is most likely of a repeat.
                await job.wallet.broadcast(transaction.txHex)
            await _is_done(job)
    return None


def _is_refunded_now(job: Purchase, coin: Coin) -> bool:
    return not job.record.finished or coin.txid in job.record.spare_txids


async def _is_done(job: Purchase) -> bool:
    """End the job if the chain shows that its coins are spent for good or, with no chain, the marketplace."""
    record, chain = job.record, await chain_of(job)
    with suppress(ConnectionFailedError):
        if chain is None or (coins := await _coins(job)) is None:
            return not record.finished and await end_if_settled(job)
        paid = [record.escrow.get("escrow", {}).get("funding_txid"), *record.spare_txids]
        coins = [coin for coin in coins if coin.txid in paid and _is_refunded_now(job, coin)]
        if not coins or any(coin.spent_confirmations < chain.depth for coin in coins):
            return False
        if record.finished:
            amount = describe_amount(sum(coin.amount for coin in coins), record.chain)
            await job.save("recovered", f"{amount} that were not the escrow", spare_txids=[])
        # A transaction that is not the last one signed may be an earlier refund, or the seller's payout.
        elif coins[0].spent_by == record.refund.get("txid") or not await end_if_settled(job):
            await end(job, State.REFUNDED, f"{job.price_text}, by {coins[0].spent_by}", spare_txids=[])
        return True
    return False


async def confirm(job: Purchase) -> None:
    """A person says that they have sent the refund. That closes the job only if nothing shows otherwise."""
    record, name = job.record, job.record.id[:8]
    if await _is_done(job):
        return
    coins, is_listed = None, False
    with suppress(ConnectionFailedError):
        await _require_maturity(job)
        coins = await _coins(job)
        is_listed = bool(await job.client.escrows.describe(job.client, job.request_id))
    if not (record.refund if coins is None else any(coin.spent_by for coin in coins)):
        raise JobError(
            "no refund of this job has been " + ("signed" if coins is None else "broadcast"),
            code="refund_not_sent",
            hint=f"`automorph jobs refund {name} --to ADDRESS` builds one.",
        )
    # With no chain, the marketplace may never notice a refund, so the person has the last word.
    if coins is None and (record.state == State.REFUNDING or not is_listed):
        await end(job, State.REFUNDED, f"{job.price_text}, as the buyer confirms")
    elif record.state != State.REFUNDING:
        await job.save(
            "refunding", "as the buyer says; it has not been seen to confirm", state=State.REFUNDING
        )


async def _require_maturity(job: Purchase) -> None:
    if left := await still_to_go(job):
        is_time = (job.record.refund_locktime or 0) >= FIRST_TIMESTAMP
        hurry = f" `automorph sandbox {'advance' if is_time else 'mine'} {left}` gets there now."
        raise JobError(
            f"the refund matures at {job.record.refund_matures}",
            code="refund_not_mature",
            hint=f"Try again then.{hurry if job.record.play_money else ''}",
        )
