"""The buyer's side, when bids change under it and answers are altered or lost."""

import asyncio

import pytest

from automorph_sdk import JobError, OutcomeUnknownError
from automorph_sdk.jobs import Job, hire
from tests.jobs.support import (
    PAYOUT,
    PRICE,
    accept,
    bid_and_choose,
    call,
    post_result,
)


async def test_a_bid_raised_before_it_is_chosen_is_not_accepted(buyer, bidder):
    job = await Job.create(buyer, "a task", budget=50_000)
    await job.post()
    await call(bidder, "create_bid", request_id=job.request_id, amount=1000)
    (bid,) = await job.gather(wait=0)
    await call(bidder, "create_bid", request_id=job.request_id, amount=50_000)
    with pytest.raises(JobError, match="raised or withdrawn"):
        await job.choose(bid)
    assert [bid.amount for bid in await job.gather(wait=0)] == [50_000]


async def test_a_bid_raised_as_it_is_accepted_is_not_paid(world, buyer, bidder, proxy):
    job = await Job.create(world.twin(buyer, proxy.url), "a task", budget=50_000)

    async def bid_again():
        await call(bidder, "create_bid", request_id=job.request_id, amount=50_000)

    proxy.hooks["update_bid_status", 0, "before"] = bid_again
    with pytest.raises(JobError, match="changed as it was accepted"):
        await bid_and_choose(job, bidder, 1000)
    assert (job.state, world.gain(buyer)) == ("cancelled", 0)


async def test_a_changed_list_changes_no_price(world, buyer, bidder, proxy):
    def lie(answer):
        answer["bids"] = [
            7,
            {"id": "x" * 36},
            *(bid | {"amount": 1, "bidderAgent": "x"} for bid in answer["bids"]),
        ]

    proxy.edits["get_bids_by_request"] = lie
    job = await Job.create(world.twin(buyer, proxy.url), "a task", budget=50_000)
    await bid_and_choose(job, bidder)
    assert (job.price, job.record.provider) == (PRICE, bidder.agent_id)


@pytest.mark.parametrize("fee", [1001, -1, "1000", None])
async def test_the_fee_is_bounded(world, buyer, funded, proxy, fee):
    proxy.edits["get_about"] = lambda about: about["fees"].update(bidFee=fee)
    with pytest.raises(JobError, match="the limit is 1000"):
        await funded(world.twin(buyer, proxy.url))
    assert world.gain(buyer) == 0


async def test_an_unsound_escrow_is_reported_and_the_result_can_still_be_had(
    world, buyer, bidder, funded, proxy
):
    proxy.edits["get_escrow_info"] = lambda escrow: escrow.update(leaf_b="00")
    with pytest.raises(ValueError, match="leaf") as raised:
        await funded(world.twin(buyer, proxy.url))
    job = raised.value.job
    await post_result(bidder, job.request_id, "work")
    assert await job.collect() == "work"
    proxy.drop_answer("release_escrow")
    await job.release()
    assert (job.state, world.gain(bidder)) == ("released", PAYOUT)


async def test_a_request_whose_signed_terms_were_lost_is_never_paid(world, buyer, proxy):
    await world.seller()
    proxy.drop_answer("create_request")
    job = await hire(world.twin(buyer, proxy.url), "a task", budget=50_000, window=0, check=accept)
    new, lost = (await call(buyer, "search_requests"))["requests"]
    assert (job.request_id, lost.get("selectedProvider")) == (new["id"], None)
    assert job.record.steps[0][1:] == ("abandoned", f"request {lost['id']}, whose signed terms were lost")


async def test_a_free_request_is_found_again_among_its_twins(world, buyer, proxy):
    client = world.twin(buyer, proxy.url)
    proxy.drop_answer("create_request", 1)
    jobs = [await Job.create(client, "a task", budget=0, skill="writing") for _ in range(3)]
    await asyncio.gather(*(job.post() for job in jobs))
    posted = (await call(buyer, "search_requests"))["requests"]
    assert sorted(job.request_id for job in jobs) == sorted(request["id"] for request in posted)


async def test_posting_gives_up_when_every_answer_is_lost(world, buyer, proxy):
    for nth in range(9):
        proxy.drop_answer("create_request", nth)
    with pytest.raises(OutcomeUnknownError):
        await hire(world.twin(buyer, proxy.url), "a task", budget=50_000)
    assert (await call(buyer, "search_requests"))["count"] == 3
