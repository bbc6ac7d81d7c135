"""One request from the seller's side. Each visit reads where it stands, and takes the steps that are due."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from automorph_sdk import ptlc
from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.common.callbacks import call_back
from automorph_sdk.errors import EscrowError, InvalidArgumentsError, JobError, ToolError
from automorph_sdk.exchange.results import encode_result
from automorph_sdk.jobs.answers import read_request, rows, seconds_of, whole
from automorph_sdk.jobs.buyer.ending import rate_if_possible
from automorph_sdk.jobs.buyer.terms import Parent, parent_job
from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.jobs.seller.offers import Offer, Task
from automorph_sdk.jobs.store import JobStore
from automorph_sdk.jobs.tracker import Tracker, digest_of
from automorph_sdk.money.wallet import Wallet
from automorph_sdk.ptlc.locktime import BLOCK_SECONDS
from automorph_sdk.ptlc.taproot import FIRST_TIMESTAMP
from automorph_sdk.signing.ecies import ecies_length
from automorph_sdk.signing.jsontext import JsonObject, dump_json, parse_json

log = logging.getLogger(__name__)

#: A request that is not funded, or a result that is not paid for, is given up this long after it was due.
UNFUNDED_SECONDS, _UNPAID_SECONDS = 7 * 86_400, 100 * 86_400


@dataclass(frozen=True)
class Shop:
    """What all of a seller's sales share."""

    client: AutomorphClient
    jobs: JobStore
    offers: list[Offer]
    slots: asyncio.Semaphore
    closing: asyncio.Event
    wallet: Wallet | None
    network: str
    claim_to: Mapping[str, str]
    margin: float
    on_step: Callable[[JobRecord, Step], object] | None


def is_open(request: JsonObject) -> bool:
    return not request.get("selectedProvider") and (seconds_of(request.get("bidEndDate")) or 0) > time.time()


class Sale:
    def __init__(self, shop: Shop, job: Tracker, request: JsonObject | None) -> None:
        self._shop, self._job, self._request = shop, job, request

    async def advance(self, wants_samples: bool) -> bool:
        """Return whether there is more to come."""
        job = self._job
        if job.record.state in ("bid", "working") and not (job.record.digest or job.record.reason):
            # Another seller on this store may have the function that this one lacks.
            offer = next((offer for offer in self._shop.offers if offer.skill == job.record.skill), None)
            request = self._request or await read_request(job.client, job.request_id)
            if offer is None or request is None:
                return False
            if request.get("selectedProvider") != job.record.agent:
                return await self._compete(offer, request, wants_samples)
            if not await self._work_if_funded(offer, request) and job.record.state != "delivered":
                return await self._still_hopes(request)
        if job.record.state == "working":
            await self._deliver()
        elif job.record.state == "delivered":
            await self._get_paid()
        return not job.record.finished

    async def _compete(self, offer: Offer, request: JsonObject, wants_samples: bool) -> bool:
        job, record = self._job, self._job.record
        if request.get("selectedProvider") or not await self._still_hopes(request):
            await job.remove()
            return False
        if record.bid_id is None and is_open(request):
            # With no request at hand the record is from an earlier visit, whose bid may have landed.
            bid_id = None if self._request else await self._listed_bid_id()
            terms = {"amount": record.price, "chain": record.chain, "message": offer.message}
            try:
                bid_id = bid_id or (await job.signed("create_bid", request_id=job.request_id, **terms))["id"]
            except ToolError as refusal:
                log.info("the bid on request %r was refused: %r", job.request_id, str(refusal))
                await job.remove()
                return False
            await job.save("bid", describe_amount(record.price or 0, record.chain), bid_id=bid_id)
        if wants_samples and offer.sample:
            await self._give_samples(offer.sample, Task.from_request(request))
        return True

    async def _still_hopes(self, request: JsonObject) -> bool:
        record = self._job.record
        due = max(record.created, seconds_of(request.get("bidEndDate")) or 0)
        if record.state == "bid" and time.time() > due + UNFUNDED_SECONDS:
            await self._job.remove()
            return False
        return not record.finished

    async def _give_samples(self, make: Callable[[Task], object], task: Task) -> None:
        job = self._job
        asked = rows(await job.call("get_samples", request_id=job.request_id), "samples")
        ours = [sample for sample in asked if sample.get("providerAgent") == job.record.agent]
        if ours and not any(sample.get("data") for sample in ours):  # samples are unpaid, so one is all
            async with self._shop.slots:
                text = await call_back(make, replace(task, instructions=ours[0].get("instructions")))
            await job.call("submit_sample", sample_id=ours[0]["id"], data=str(text))
            await job.save("sample")

    async def _work_if_funded(self, offer: Offer, request: JsonObject) -> bool:
        job = self._job
        # The escrow is read once a slot is free, since its locktime draws nearer during the wait.
        async with self._shop.slots:
            if self._shop.closing.is_set() or (price := await self._secured_price(request)) is None:
                return False
            await self._open_result(price)
            token = parent_job.set(Parent(job.record.id, job.jobs.store))
            try:
                value = await call_back(offer.work, replace(Task.from_request(request), price=price))
                value = parse_json(dump_json(value))
            except Exception as error:
                # Only a JobError is meant for the buyer; any other may hold the seller's secrets.
                is_public = isinstance(error, JobError)
                log.warning("job %s failed: %r", job.record.id, error, exc_info=not is_public)
                reason = str(error)[:1000] if is_public and str(error) else "the work failed"
                await job.save(reason=reason, intent=None)
            else:
                await job.save(result=value, digest=digest_of(value), intent=None)
            finally:
                parent_job.reset(token)
        return True

    async def _secured_price(self, request: JsonObject) -> int | None:
        """Return the agreed price once it is locked for us. Free work needs only to be ours."""
        job, record, direct = self._job, self._job.record, request.get("type") == "direct"
        if not record.budget:
            if direct and record.state == "bid":
                with suppress(ToolError):  # with no escrow to lock, a marketplace may see no point in it
                    await job.call("accept_job", request_id=job.request_id)
            return 0
        escrow = await job.escrow()
        if direct and not escrow and await self._accepted_amount() is None:
            # With no bid the buyer cannot fund it, so it is accepting that takes the payment.
            with suppress(ToolError):
                await job.call("accept_job", request_id=job.request_id)
            escrow = await job.escrow()
        if escrow.get("status") in ("approved", "released", "refunded"):  # settled while we were away
            await job.save(state="delivered")
        if escrow.get("status") not in ("funded", "locked"):
            return None
        # The contract gives a direct hire no price. Whatever is locked will do, if it reaches ours.
        locked = min(record.budget, whole(escrow["amount"]) or 0)
        price = max(record.price or 0, locked) if direct else await self._accepted_amount()
        if price is None:
            return None
        if objection := await self._objection(escrow, price):
            await job.save("unpaid", objection, state="unpaid", reason=objection)
            return None
        if direct and escrow["status"] == "funded":
            await job.call("accept_job", request_id=job.request_id)
            escrow = await job.escrow()
        return price if escrow.get("status") == "locked" else None

    async def _listed_bid_id(self) -> str | None:
        job = self._job
        listed = rows(await job.call("get_bids_by_request", request_id=job.request_id), "bids")
        return next((row["id"] for row in listed if row.get("bidderAgent") == job.record.agent), None)

    async def _accepted_amount(self) -> int | None:
        """Return our own bid as the marketplace signs it, if it was accepted."""
        job, record = self._job, self._job.record
        bid_id = record.bid_id or await self._listed_bid_id()
        bid = await job.signed("get_bid", bid_id=bid_id) if bid_id else {}
        found = (bid.get("requestId"), bid.get("bidderAgent"), bid.get("status"))
        return whole(bid["amount"]) if found == (job.request_id, record.agent, "accepted") else None

    async def _objection(self, escrow: JsonObject, price: int) -> str | None:
        record, shop = self._job.record, self._shop
        if escrow["chain"] != record.chain or (whole(escrow["amount"]) or 0) < price:
            return f"the escrow holds {escrow['amount']} on {escrow['chain']}, not the agreed {price}"
        locktime, now = whole(escrow["refund_locktime"]) or 0, await self._job.chain_now()
        is_time, on_bitcoin = locktime >= FIRST_TIMESTAMP, record.chain == "bitcoin"
        if not (is_time or on_bitcoin):
            locktime, is_time = whole(escrow.get("onchain_refund_time")) or 0, True
        try:
            ptlc.check_locktime(
                max(0, locktime - int(shop.margin if is_time else shop.margin // BLOCK_SECONDS)),
                shop.network,
                height=now if on_bitcoin else None,
                now=None if on_bitcoin else now,
                max_days=float("inf"),
            )
        except EscrowError:
            return "the buyer could take the refund too soon"
        return None

    async def _open_result(self, price: int) -> None:
        """Make an empty result to fill."""
        job = self._job
        if job.record.result_id is None:
            result_id = await self._empty_result_id() if job.record.intent == "create_result" else None
            if result_id is None:
                await job.save(intent="create_result")
                created = await job.call("create_result", request_id=job.request_id, resultType="json")
                result_id = created["id"]
            await job.save("working", state="working", intent=None, price=price, result_id=result_id)
        await self._set_status("running")

    async def _empty_result_id(self) -> str | None:
        """Results have no author and anyone may fill one, so any empty one is as good as the one we lost."""
        listed = rows(
            await self._job.call("get_results_by_request", request_id=self._job.request_id), "results"
        )
        return next(
            (row["id"] for row in listed if row.get("status") == "pending" and not row.get("results")), None
        )

    async def _read_result(self) -> JsonObject:
        return await self._job.call("get_result", result_id=self._job.record.result_id)

    async def _set_status(self, status: str, **more: str) -> None:
        async def is_set() -> bool:
            return (await self._read_result()).get("status") == status

        arguments = {"result_id": self._job.record.result_id, "status": status, **more}
        await self._job.write_once("update_result_status", arguments, is_set)

    async def _upload(self) -> None:
        content = encode_result(self._job.result)

        async def is_there() -> bool:
            # Only the buyer can read it, so its length is all there is to know it by.
            shown = await self._read_result()
            sealed = ecies_length(len(content["results"]))
            return shown.get("status") == "complete" or len(str(shown.get("results"))) == sealed

        await self._job.write_once(
            "update_result_data", {"result_id": self._job.record.result_id, **content}, is_there
        )

    async def _deliver(self) -> None:
        job = self._job
        if not job.record.reason and job.record.intent != "update_result_status":
            try:
                await self._upload()
            except (InvalidArgumentsError, ToolError) as error:
                await job.save(reason=f"the result could not be delivered: {error}"[:1000])
        if reason := job.record.reason:
            await self._set_status("error", error_message=reason)
            await job.save("failed", reason, state="failed", intent=None)
            return
        await self._set_status("complete")
        await job.save("delivered", state="delivered" if job.record.price else "earned", intent=None)

    async def _get_paid(self) -> None:
        job, record = self._job, self._job.record
        status = (await job.escrow()).get("status")
        if status == "approved":  # the marketplace's own payout failed

            async def is_claimed() -> bool:
                return (await job.escrow()).get("status") == "released"

            claim = {"request_id": job.request_id, "claim_to_address": await self._claim_address()}
            await job.write_once("claim_payment", claim, is_claimed)
        if status in ("approved", "released"):
            await rate_if_possible(job, 10)
            earned = f"{describe_amount(record.price or 0, record.chain)}, less the marketplace's fees"
            await job.save("earned", earned, state="earned", intent=None)
        elif status == "refunded" or time.time() > record.updated + _UNPAID_SECONDS:
            reason = "the buyer took the refund" if status == "refunded" else "the buyer never released"
            await job.save("unpaid", reason, state="unpaid", reason=reason)

    async def _claim_address(self) -> str:
        job, chain = self._job, self._job.record.chain
        if chain in self._shop.claim_to:
            return self._shop.claim_to[chain]
        if chain == "bitcoin":
            return ptlc.payout_address(job.public_key, self._shop.network)
        # The agent's registered wallets come in a list that no signature covers.
        raise JobError(
            f"job {job.record.id} is ready to be claimed on {chain}, but there is no address to claim to",
            code="no_claim_address",
            hint=f"Start the seller with claim_to={{{chain!r}: ADDRESS}}.",
        )
