"""A seller whose profile has a wallet, on a marketplace that pays out on a real node."""

import asyncio

import pytest

from automorph_sdk.jobs import JobStore
from automorph_sdk.money import Accounts
from automorph_sdk.ptlc import payout_address
from automorph_sdk.sandbox import Sandbox
from tests.bitcoin.support import funded_wallet
from tests.jobs.seller.support import choose, outcome, post
from tests.jobs.support import FEE, call, states
from tests.support.bitcoin import new_address, node  # noqa: F401
from tests.support.waiting import until

# ruff: noqa: F811

#: Large enough for the platform's fee to be an output of its own.
PRICE = 40_000


@pytest.fixture
def automorph_sandbox(node):
    with Sandbox(node=node.esplora_url) as sandbox:
        yield sandbox


async def test_a_sale_is_earned_when_its_payout_confirms_and_the_accounts_match(node, world, buyer):
    agent = await world.agent("seller", profile="seller")
    await asyncio.to_thread(funded_wallet, node, profile="seller")
    await world.seller(client=agent, price=PRICE)
    sales = JobStore(agent.guard.store)
    await call(buyer, "register_wallet", chain="bitcoin", address=new_address())
    await choose(buyer, request := await post(buyer, budget=PRICE))
    txids = {
        "funding_txid": node.send(request["escrowAddress"], PRICE),
        "bid_fee_txid": node.send((await call(buyer, "get_about"))["bitcoinFeeAddress"], FEE),
    }
    node.mine()
    await call(buyer, "fund_request", request_id=request["id"], **txids)
    assert await outcome(buyer, request) == "A TASK"
    payout = await call(buyer, "release_escrow", request_id=request["id"])
    await until(lambda: sales.list()[0].steps[-1].name == "released")
    assert Accounts(sales.store).rows() == []
    node.mine()
    await until(lambda: states(sales) == ["earned"])
    rows = Accounts(sales.store).rows(txid=payout["release_txid"])
    assert [sum(row.amount for row in rows)] == node.received(
        payout_address(agent.identity.public_key, "regtest")
    )
    fees = {"platform_fee": -payout["platform_fee"], "miner_fee": -payout["miner_fee"]}
    assert {row.kind: row.amount for row in rows if not row.play_money} == {"payout": PRICE, **fees}
