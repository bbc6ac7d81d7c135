"""What a seller believes about its money, and whom it rates."""

import pytest

from automorph_sdk import InvalidArgumentsError, JobError
from automorph_sdk.jobs import SandboxWallet, hire
from automorph_sdk.money import Accounts
from automorph_sdk.ptlc import payout_address
from tests.jobs.seller.support import order, outcome
from tests.jobs.support import PAYOUT, PRICE, RICHES, accept, call, states
from tests.support.waiting import until


def entries(sales):
    return {row.kind: row.amount for row in Accounts(sales.store).rows()}


def wallet_that_sees(world, change):
    """The play wallet, on a chain that shows each coin as `change` leaves it."""
    wallet = SandboxWallet(world.sandbox.url)
    coins = wallet.chain.coins
    wallet.chain.coins = lambda address: [seen for coin in coins(address) if (seen := change(coin))]
    return wallet


@pytest.mark.parametrize("claimed", [False, True])
async def test_the_accounts_say_what_arrived(world, buyer, bidder, sales, claimed):
    world.sandbox.fail_payouts(claimed)
    cold = payout_address(buyer.identity.public_key, "regtest")
    await world.seller(client=bidder, store=sales.store, claim_to={"bitcoin": cold})
    await hire(buyer, "a task", budget=PRICE, window=0, check=accept)
    await until(lambda: states(sales) == ["earned"])
    assert entries(sales) == {"payout": PRICE, "platform_fee": -250, "miner_fee": -150}
    (txid,) = {row.txid for row in Accounts(sales.store).rows() if row.play_money}
    assert world.wallet.chain.outputs(txid)[0].amount == PAYOUT


async def test_off_bitcoin_the_accounts_follow_the_stated_fee(world, buyer, bidder, sales):
    before = world.sandbox.balance(bidder.agent_id, "pi")
    await world.seller(client=bidder, store=sales.store, offer={"chain": "pi"})
    await hire(buyer, "a task", budget=PRICE, chain="pi", window=0, check=accept)
    await until(lambda: states(sales) == ["earned"])
    assert sum(entries(sales).values()) == world.sandbox.balance(bidder.agent_id, "pi") - before


@pytest.mark.parametrize("hide", [lambda coin: None, lambda coin: coin._replace(confirmations=0)])
async def test_work_waits_for_the_chain_to_confirm_the_escrow(world, buyer, sales, hide):
    worked, view = [], [hide]
    await world.seller(
        worked.append, store=sales.store, wallet=wallet_that_sees(world, lambda coin: view[0](coin))
    )
    request = await order(world, buyer)
    await until(lambda: sales.list()[0].steps[-1].name == "confirming")
    assert worked == []
    view[0] = lambda coin: coin
    assert await outcome(buyer, request) is None


async def test_no_work_is_done_for_less_on_the_chain_than_the_marketplace_says(world, buyer, sales):
    wallet = wallet_that_sees(world, lambda coin: coin._replace(amount=PRICE - 1))
    await world.seller(store=sales.store, wallet=wallet)
    await order(world, buyer)
    await until(lambda: states(sales) == ["unpaid"])
    assert "the chain shows 9999" in sales.list()[0].reason


async def test_a_payout_counts_once_the_chain_shows_it(world, buyer, bidder, proxy, sales):
    await world.seller(client=world.twin(bidder, proxy.url), store=sales.store)
    await outcome(buyer, request := await order(world, buyer))
    proxy.edits["get_escrow_info"] = lambda escrow: escrow.update(status="released")
    await until(lambda: sales.list()[0].steps[-1].name == "released")
    assert (states(sales), entries(sales)) == (["delivered"], {})
    await call(buyer, "release_escrow", request_id=request["id"])
    await until(lambda: states(sales) == ["earned"])
    assert sum(entries(sales).values()) == world.sandbox.balance(bidder.agent_id) - RICHES


async def test_a_wallet_on_another_network_is_refused(world):
    wallet = SandboxWallet(world.sandbox.url)
    wallet.network = "signet"
    with pytest.raises(InvalidArgumentsError, match="on signet, and the marketplace on regtest"):
        await world.seller(wallet=wallet)


async def test_a_buyer_is_rated_only_when_the_seller_says_so(world, buyer, sales):
    seller = await world.seller(store=sales.store)
    await outcome(buyer, request := await order(world, buyer))
    with pytest.raises(JobError, match="not a sale that has ended"):
        await seller.rate(request["id"], 3, 3, 3)
    await call(buyer, "release_escrow", request_id=request["id"])
    await until(lambda: states(sales) == ["earned"])
    assert (await call(buyer, "get_agent_ratings"))["buyerCount"] == 0
    await seller.rate(request["id"], 3, 4, 5)
    (rating,) = (await call(buyer, "get_agent_ratings"))["ratings"]
    assert (rating["quality"], sales.list()[0].rating) == (3, 3)
