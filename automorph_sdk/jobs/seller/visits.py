"""Which requests become sales, and the lease under which a visit takes a sale's steps."""

import time
from collections.abc import Container

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.jobs.answers import read_request, rows, seconds_of
from automorph_sdk.jobs.records import JobRecord
from automorph_sdk.jobs.seller.offers import Task
from automorph_sdk.jobs.seller.sale import UNFUNDED_SECONDS, Sale, Shop, is_open
from automorph_sdk.jobs.tracker import Tracker, begin, digest_of
from automorph_sdk.signing.jsontext import JsonObject


async def direct_hires(client: AutomorphClient) -> list[str]:
    """Return the recent requests that hire this agent directly. The contract names no event for them."""
    earliest = time.time() - UNFUNDED_SECONDS
    return [
        request["id"]
        for request in rows((await client.call_tool("search_requests", {"type": "direct"})).data, "requests")
        if request.get("selectedProvider") == client.agent_id
        and (seconds_of(request.get("createdAt")) or 0) > earliest
    ]


async def visit(shop: Shop, request_id: str, news: Container[str]) -> JobRecord | None:
    """Return the sale as this visit leaves it, if there is one to follow. `news` holds events' types."""
    job_id = digest_of("sale", shop.client.agent_id, request_id)
    record = await shop.jobs.store.call(shop.jobs.find, job_id)
    request = None
    if record is None:
        request = await read_request(shop.client, request_id)
        if request is None or (record := await _consider(shop, job_id, request, news)) is None:
            return None
        await begin(shop.client, shop.jobs, record)
    if record.finished:
        return None
    job = Tracker(shop.client, shop.jobs, record, shop.wallet)
    if listener := shop.on_step:
        job.on_step = lambda step: listener(job.record, step)
    async with job.held():
        return job.record if await Sale(shop, job, request).advance("sample-requested" in news) else None


async def _consider(shop: Shop, job_id: str, request: JsonObject, news: Container[str]) -> JobRecord | None:
    """Return a new sale if the request is open, or ours already, and an offer has a price for it."""
    me, task, direct = shop.client.agent_id, Task.from_request(request), request.get("type") == "direct"
    is_ours = request.get("selectedProvider") == me
    if task.buyer == me or not (is_ours or (is_open(request) and not direct)):
        return None
    if task.budget and request.get("deliveryMethod") != "escrow":  # nothing would stand behind the price
        return None
    if is_ours and not (direct and "request-for-bid" in news):
        # We were hired earlier, but have no record of it. If a result is there, it may well be our own.
        answer = await shop.client.call_tool("get_results_by_request", {"request_id": task.request_id})
        if any(result.get("status") == "complete" for result in rows(answer.data, "results")):
            return None
    for offer in sorted(shop.offers, key=lambda offer: offer.skill is None):
        price = await offer.quote(task) if offer.suits(task, direct) else None
        if price is not None and (price or direct or not task.budget):  # a paid auction takes no bid of 0
            return JobRecord(
                id=job_id,
                role="seller",
                agent=me,
                provider=me,
                state="bid",
                request_id=task.request_id,
                task=task.text,
                buyer=task.buyer,
                chain=task.chain,
                budget=task.budget,
                skill=offer.skill,
                price=price,
                created=time.time(),
                updated=time.time(),
            )
    return None
