"""A seller on marketplaces that read the contract differently from the plain sandbox."""

import pytest

from automorph_sdk import PolicyBlockError
from automorph_sdk.guard import Budget, Guard, Policy
from automorph_sdk.jobs import Seller, hire
from automorph_sdk.money import smallest_escrow
from tests.jobs.seller.support import bids, choose, fund, order, outcome, post
from tests.jobs.support import PAYOUT, PRICE, accept, call, shout, states
from tests.support.waiting import until

LEAST = smallest_escrow("bitcoin")


@pytest.mark.parametrize(
    ("switch", "direct"),
    [
        ("open_search_only", False),
        ("open_search_only", True),
        ("accept_auctions", False),
        ("tagged_announcements", False),
        ("bare_events", False),
        ("bare_events", True),
        ("change_first", False),
        ("segwit_payouts", False),
    ],
)
async def test_a_sale_is_won_done_and_paid(world, buyer, sales, switch, direct):
    world.sandbox.switch(switch)
    seller = await world.seller(store=sales.store)
    request = await order(world, buyer, provider=seller.client if direct else None)
    assert await outcome(buyer, request) == "A TASK"
    await call(buyer, "release_escrow", request_id=request["id"])
    await until(lambda: states(sales) == ["earned"])
    assert sales.list()[0].fee == PRICE - PAYOUT


async def test_a_won_job_that_no_search_lists_is_done_after_a_restart_with_no_store(world, buyer, bidder):
    world.sandbox.switch("open_search_only")
    request = await post(buyer)
    await call(bidder, "create_bid", request_id=request["id"], amount=PRICE)
    await choose(buyer, request)
    await fund(world, buyer, request)
    await world.seller(client=bidder)
    assert await outcome(buyer, request) == "A TASK"


async def test_a_result_that_is_too_large_fails_the_sale_with_that_reason(world, buyer, sales):
    world.sandbox.switch("body_limit")
    await world.seller(lambda _: "x" * 200_000, store=sales.store)
    assert "too large for the marketplace" in await outcome(buyer, await order(world, buyer), "error")
    await until(lambda: states(sales) == ["failed"])


@pytest.mark.parametrize(("switch", "chain"), [("pi_heights", "pi"), ("ethereum_heights", "ethereum")])
async def test_a_locktime_that_is_a_height_off_bitcoin(world, buyer, switch, chain):
    world.sandbox.switch(switch)
    await world.seller(offer={"chain": chain})
    assert (
        await hire(buyer, "a task", budget=PRICE, chain=chain, window=0, check=accept)
    ).state == "released"


async def test_no_work_is_done_once_the_contracts_own_refund_time_has_passed(
    world, buyer, bidder, proxy, sales
):
    worked = []
    proxy.edits["get_escrow_info"] = lambda escrow: escrow.update(onchain_refund_time=1_600_000_000)
    client = world.twin(bidder, proxy.url)
    await world.seller(worked.append, client=client, store=sales.store, offer={"chain": "ethereum"})
    await hire(buyer, "a task", budget=PRICE, chain="ethereum", window=0, timeout=0)
    await until(lambda: states(sales) == ["unpaid"])
    assert "too soon" in sales.list()[0].reason and worked == []


@pytest.mark.parametrize("price", [LEAST - 1, lambda task: LEAST - 1], ids=["fixed", "function"])
async def test_a_bid_too_small_to_refund_is_never_made(world, buyer, bidder, price):
    seller = Seller(bidder)
    seller.skill("writing", price=price)(shout)
    seller.skill("research", price=LEAST, untagged=False)(shout)
    small, enough = await post(buyer, skill="writing"), await post(buyer, skill="research")
    async with seller:
        assert [bid["amount"] for bid in await until(lambda: bids(buyer, enough))] == [LEAST]
    assert await bids(buyer, small) == []


async def test_a_third_skills_fee_is_held_to_the_budget(world, bidder):
    guard = world.enter_context(
        Guard(Policy(allow=["*"], budget=[Budget(unit="bitcoin", total=0)]), store=":memory:")
    )
    seller = Seller(world.twin(bidder, guard=guard))
    for skill in ("writing", "research", "translation"):
        seller.skill(skill, price=PRICE)(shout)
    with pytest.raises(PolicyBlockError):
        await seller.serve()
    assert (await call(bidder, "get_agent_skills"))["count"] == 2
