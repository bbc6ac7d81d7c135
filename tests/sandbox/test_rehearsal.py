"""The sandbox on a real node, which judges its payouts."""

import pytest

from automorph_sdk import ConnectionFailedError, EscrowInfo, InvalidArgumentsError, build_refund_tx
from automorph_sdk.common.sandbox_launcher import stop_sandbox
from automorph_sdk.ptlc.payout import payout_address
from automorph_sdk.sandbox import Sandbox
from automorph_sdk.signing.keys import sign_message
from tests.sandbox.wire import Agent, refused, send
from tests.support.bitcoin import new_address, node  # noqa: F401
from tests.support.cli import automorph, automorph_json
from tests.support.waiting import wait_until

# ruff: noqa: F811


@pytest.fixture
def sandbox(node, request):
    with Sandbox(
        node=getattr(node, getattr(request, "param", "esplora_url")), switches="short_locktime=3"
    ) as sandbox:
        yield sandbox


def pay(node, buyer, request, amount):
    return {
        "request_id": request["id"],
        "funding_txid": node.send(request["escrowAddress"], amount),
        "bid_fee_txid": node.send(buyer.about["bitcoinFeeAddress"], 1000),
    }


def delivered(node, buyer, seller, price=40_000):
    request = buyer.award(seller, price)
    payments = pay(node, buyer, request, price)
    node.mine()
    buyer.fund_request(**payments)
    seller.deliver(request)
    return {"request_id": request["id"]}


def identity_address(agent):
    return payout_address(agent.keys["publicKey"], "regtest")


def refund_of(buyer, on):
    escrow = EscrowInfo.from_answer(buyer.get_escrow_info(**on))
    return build_refund_tx(
        escrow, buyer_private_key_hex=buyer.keys["privateKey"], refund_address=new_address()
    )


@pytest.mark.parametrize("sandbox", ["esplora_url", "electrum_url"], indirect=True)
def test_funding_is_checked_and_the_payout_is_real(node, sandbox, buyer, seller):
    request = buyer.award(seller)
    assert request["refundLocktime"] == node.height + 3
    short, payments = node.send(request["escrowAddress"], 39_800), pay(node, buyer, request, 41_000)
    for txid, words in [
        ("ab" * 32, "not found"),
        ("no txid", "not found"),
        (short, "0 confirmations|not found"),
    ]:
        with refused(words):
            buyer.fund_request(**payments | {"funding_txid": txid})
    node.mine()
    for txid, words in [(short, "pays 39800"), (payments["bid_fee_txid"], "does not pay")]:
        with refused(words):
            buyer.fund_request(**payments | {"funding_txid": txid})
    buyer.fund_request(**payments)
    seller.deliver(request)
    payout = buyer.release_escrow(request_id=request["id"])
    assert node.mempool() == [payout["release_txid"]]
    node.mine()
    assert (
        node.received(identity_address(seller)) == [payout["payout_amount"]] == [39_000 - payout["miner_fee"]]
    )
    assert node.received(identity_address(buyer)) == [1000]
    assert node.received(buyer.about["bitcoinFeeAddress"]) == [1000, 1000]


def test_the_smallest_escrow_is_paid_out_when_fees_are_high(node, sandbox, buyer, seller):
    on = delivered(node, buyer, seller, 606)
    node.esplora.fee_rate = 400
    payout = buyer.release_escrow(**on)
    node.mine()
    assert node.received(identity_address(seller)) == [payout["payout_amount"]] == [330]


def test_a_claim_pays_the_address_that_was_signed(node, sandbox, buyer, seller):
    on, address = delivered(node, buyer, seller), new_address()
    sandbox.fail_payouts()
    assert buyer.release_escrow(**on)["status"] == "approved"
    signature = sign_message(seller.keys["privateKey"], f"{seller.id}|{address}")
    payout = seller.claim_payment(**on, claim_to_address=address, signature=signature)
    node.mine()
    assert node.received(address) == [payout["payout_amount"]]


def test_a_refund_on_the_chain_ends_the_escrow(node, sandbox, buyer, seller):
    on = delivered(node, buyer, seller)
    node.mine(2)
    node.rpc("sendrawtransaction", refund_of(buyer, on).txHex)
    with refused("spent by a refund"):
        buyer.release_escrow(**on)
    node.mine()
    wait_until(lambda: buyer.get_escrow_info(**on)["status"] == "refunded", 30)


def test_a_payout_that_was_not_sent_is_sent_after_a_restart(node, tmp_path):
    with Sandbox(tmp_path, node=node.esplora_url) as sandbox:
        buyer, seller = Agent(sandbox), Agent(sandbox)
        on = delivered(node, buyer, seller)
        node.esplora.tamper = lambda _, body, answer: (400, "refused") if body else answer()
        txid = buyer.release_escrow(**on)["release_txid"]
    assert node.mempool() == []
    node.esplora.reset()
    with Sandbox(tmp_path) as sandbox:  # the folder remembers its node
        wait_until(lambda: node.mempool() == [txid], 30)


def test_a_registration_fee_is_paid_on_the_chain(node):
    with Sandbox(node=node.esplora_url, registration_fee=600) as sandbox:
        address = send(sandbox.url, "get_registration_fee", chain="bitcoin")["server_address"]
        txid = node.deposit(address, 600)
        assert Agent(sandbox, fee_txid=txid).registration["fee"] == 600
        with refused("already been used"):
            Agent(sandbox, fee_txid=txid)


def test_there_is_no_play_money(sandbox, buyer):
    assert (sandbox.status()["play_money"], buyer.get_wallets()["wallets"]) == (False, [])
    for control in (lambda: sandbox.faucet(buyer.id, 5), lambda: sandbox.advance(1), sandbox.totals):
        with refused("no play money"):
            control()
    with refused("only bitcoin"):
        buyer.ask(chain="ethereum")


def test_mainnet_and_a_dead_node_are_refused(node, dead_url):
    with pytest.raises(ConnectionFailedError), Sandbox(node=dead_url):
        pass
    genesis = "000000000019d6689c085ae165831e934ff763ae46a2a6c172b3f1b60a8ce26f"
    node.esplora.tamper = lambda path, _, answer: (200, genesis) if path.endswith("height/0") else answer()
    with pytest.raises(InvalidArgumentsError, match="refuses mainnet"), Sandbox(node=node.esplora_url):
        pass


def test_play_money_and_a_node_do_not_share_a_folder(node, tmp_path):
    with Sandbox(tmp_path) as sandbox:
        Agent(sandbox).ask()
    with (
        pytest.raises(InvalidArgumentsError, match="requests on play money"),
        Sandbox(tmp_path, node=node.esplora_url),
    ):
        pass
    with sandbox:
        assert sandbox.status()["play_money"]


def test_the_command_starts_it_with_the_sample_sellers(node):
    try:
        url = automorph_json("sandbox", "start", "--node", node.electrum_url, AUTOMORPH_SAMPLE_SELLERS="1")[
            "url"
        ]
        assert send(url, "search_agents", query="(sample)")["count"] == 3
        assert "not on that node" in automorph("sandbox", "start", "--node", node.esplora_url, code=6).stderr
    finally:
        stop_sandbox()
