import pytest
from coincurve import PrivateKey
from embit.script import Script, Witness
from embit.transaction import Transaction, TransactionInput, TransactionOutput

from automorph_sdk import EscrowInfo, build_refund_tx
from automorph_sdk.client import register_new_agent
from automorph_sdk.ptlc.address import parse_address
from automorph_sdk.ptlc.payout import payout_address
from automorph_sdk.ptlc.taproot import refund_leaf, x_only
from automorph_sdk.ptlc.transaction import script_path_sighash
from automorph_sdk.signing.keys import sign_message
from tests.sandbox.wire import refused

WELCOME = 100_000_000


def wallet(agent):
    return payout_address(agent.keys["publicKey"], "regtest")


def refund_by_hand(signer, info, *, locktime=None, sequence=0xFFFFFFFE, value=39_000, leaf=None, vout=0):
    leaf = leaf or bytes.fromhex(info["leaf_b"])
    tx = Transaction(
        vin=[TransactionInput(bytes.fromhex(info["funding_txid"]), vout, sequence=sequence)],
        vout=[TransactionOutput(value, Script(parse_address(wallet(signer)).script))],
        locktime=info["refund_locktime"] if locktime is None else locktime,
    )
    digest = script_path_sighash(
        tx, 0, [(info["amount"], parse_address(info["escrow_address"]).script)], leaf
    )
    signature = PrivateKey.from_hex(signer.keys["privateKey"]).sign_schnorr(digest)
    tx.vin[0].witness = Witness([signature, leaf, bytes.fromhex(info["control_block_b"])])
    return tx.serialize().hex()


async def test_a_whole_job_through_the_client(sandbox):
    (buyer, buyer_id, _), (seller, seller_id, _) = [
        await register_new_agent(name, sandbox.url) for name in "bs"
    ]
    async with buyer, seller:
        budget = {"amount": 50_000, "chain": "bitcoin"}
        request = await buyer.create_request(description="x", type="auction", max_budget=budget)
        bid = await seller.create_bid(request_id=request.id, amount=40_000)
        await buyer.update_bid_status(bid_id=bid.id, status="accepted")
        await buyer.fund_request(
            request_id=request.id,
            funding_txid=sandbox.pay(buyer_id, request.escrowAddress, 40_000),
            bid_fee_txid=sandbox.pay(buyer_id, (await buyer.get_about()).bitcoinFeeAddress, 1000),
        )
        assert (await seller.get_escrow_info(request_id=request.id)).status == "locked"
        result = await seller.create_result(request_id=request.id, resultType="json", results="e30=")
        await seller.update_result_status(result_id=result.id, status="complete")
        paid = await buyer.release_escrow(request_id=request.id)
    assert (paid.payout_amount, paid.platform_fee, paid.miner_fee) == (38_850, 1000, 150)
    assert (sandbox.balance(buyer_id), sandbox.balance(seller_id)) == (WELCOME - 41_000, WELCOME + 38_850)


def test_funding_is_checked(sandbox, buyer, seller):
    request = buyer.award(seller)
    good = buyer.payments(request)
    with refused("not been funded"):
        buyer.get_escrow_info(request_id=request["id"])
    with refused("only the request's buyer"):
        seller.fund_request(**good)
    for change, words in [
        ({"funding_txid": "00" * 32}, "not found"),
        ({"funding_txid": good["bid_fee_txid"]}, "does not pay"),
        ({"funding_txid": sandbox.faucet(request["escrowAddress"], 39_999)}, "pays 39999"),
        ({"bid_fee_txid": None}, "bid_fee_txid is required"),
    ]:
        with refused(words):
            buyer.fund_request(**good | change)
    funded = buyer.fund_request(**good)
    assert (funded["status"], funded["amount"], funded["bid_fee"]) == ("locked", 40_000, 1000)
    with refused("already funded"):
        buyer.fund_request(**good)
    with refused("already been used"):
        buyer.fund_request(**buyer.payments(buyer.award(seller)) | {"bid_fee_txid": good["bid_fee_txid"]})


def test_release_pays_once_and_returns_a_surplus(sandbox, buyer, seller):
    request = buyer.award(seller, fee_excluded=True)
    on = {"request_id": request["id"]}
    buyer.fund_request(**on, funding_txid=sandbox.pay(buyer.id, request["escrowAddress"].upper(), 45_000))
    with refused("no result is complete"):
        buyer.release_escrow(**on)
    seller.deliver(request)
    with refused("only the request's buyer"):
        seller.release_escrow(**on)
    assert buyer.release_escrow(**on)["status"] == "released"
    with refused("is released"):
        buyer.release_escrow(**on)
    assert (sandbox.balance(buyer.id), sandbox.balance("miners")) == (WELCOME - 40_000, 150)
    assert seller.agent_status()["moneyIn"] == [
        {"type": "escrow_payout", "amount": 40_000, "fees": 1150, "count": 1}
    ]
    assert seller.agent_status()["counts"] == {"totalRequests": 0, "totalBids": 1, "wonBids": 1}
    sandbox.advance(144)
    with refused("already spent"):
        sandbox.broadcast(refund_by_hand(buyer, buyer.get_escrow_info(**on)))


def test_a_failed_payout_is_claimed(sandbox, buyer, seller, rival):
    request = buyer.hire(seller)
    seller.deliver(request)

    def claim(agent, signer):
        signature = sign_message(signer.keys["privateKey"], f"{agent.id}|{wallet(rival)}")
        return agent.claim_payment(
            request_id=request["id"], claim_to_address=wallet(rival), signature=signature
        )

    with refused("is locked, not approved"):
        claim(seller, seller)
    sandbox.fail_payouts()
    approved = buyer.release_escrow(request_id=request["id"])
    assert approved["status"] == "approved" and "release_txid" not in approved
    with refused("selected provider"):
        claim(rival, rival)
    with refused("signature"):
        claim(seller, rival)
    assert claim(seller, seller)["payout_amount"] == sandbox.balance(rival.id) - WELCOME == 38_850
    with refused("is released"):
        claim(seller, seller)


def test_a_direct_hire_is_funded_and_then_accepted(buyer, seller, rival):
    request = buyer.ask(40_000, type="direct", selected_provider=seller.id)
    on = {"request_id": request["id"]}
    with refused("not been funded"):
        seller.accept_job(**on)
    assert buyer.fund_request(**buyer.payments(request))["status"] == "funded"
    with refused("selected provider"):
        rival.accept_job(**on)
    with refused("is funded, not locked"):
        buyer.release_escrow(**on)
    assert seller.accept_job(**on)["status"] == "locked"
    with refused("direct hires only"):
        seller.accept_job(request_id=buyer.hire(seller)["id"])


def test_a_bitcoin_refund_is_valid_from_its_locktime(sandbox, buyer, seller):
    request = buyer.hire(seller)
    on = {"request_id": request["id"]}
    info = EscrowInfo.from_answer(buyer.get_escrow_info(**on))
    refund = build_refund_tx(
        info, buyer_private_key_hex=buyer.keys["privateKey"], refund_address=wallet(buyer)
    )
    with refused("built and broadcast"):
        buyer.refund_escrow(**on)
    assert sandbox.advance(143) == request["refundLocktime"] - 1
    with refused("non-final"):
        sandbox.broadcast(refund.txHex)
    assert buyer.get_escrow_info(**on)["status"] == "locked"
    sandbox.advance(1)
    assert sandbox.broadcast(refund.txHex) == sandbox.broadcast(refund.txHex) == refund.txid
    assert sandbox.balance(buyer.id) == WELCOME - 1000 - refund.fee
    seller.deliver(request)
    with refused("is refunded"):
        buyer.release_escrow(**on)


def test_bad_refunds_are_refused(sandbox, buyer, seller):
    info = buyer.get_escrow_info(request_id=buyer.hire(seller)["id"])
    sandbox.advance(200)
    sellers_leaf = refund_leaf(info["refund_locktime"], x_only(seller.keys["publicKey"]))
    for tx, words in [
        (refund_by_hand(seller, info), "signature"),
        (refund_by_hand(seller, info, leaf=sellers_leaf), "not part of|do not commit"),  # by its parity
        (refund_by_hand(buyer, info | {"amount": 1}), "signature"),
        (refund_by_hand(buyer, info, locktime=info["refund_locktime"] - 1), "leaf's locktime"),
        (refund_by_hand(buyer, info, locktime=500_000_001), "leaf's locktime"),
        (refund_by_hand(buyer, info, sequence=0xFFFFFFFF), "leaf's locktime"),
        (refund_by_hand(buyer, info, value=40_001), "worth more"),
        (refund_by_hand(buyer, info, vout=1), "missing input"),
        (refund_by_hand(buyer, info)[:-10], "transaction"),
    ]:
        with refused(words):
            sandbox.broadcast(tx)
    assert sandbox.balance(info["escrow_address"]) == 40_000
    sandbox.broadcast(refund_by_hand(buyer, info))
    assert sandbox.balance(info["escrow_address"]) == 0


@pytest.mark.parametrize(("chain", "price"), [("ethereum", 20_000_000_000_000_100_000), ("pi", 40_000)])
def test_ledger_escrows(sandbox, buyer, seller, chain, price):
    start = sandbox.balance(buyer.id, chain)
    paid, abandoned = [buyer.hire(seller, price, amount=price, chain=chain) for _ in range(2)]
    seller.deliver(paid)
    assert buyer.release_escrow(request_id=paid["id"])["miner_fee"] == 0
    assert sandbox.balance(seller.id, chain) == start + price - price // 40

    on = {"request_id": abandoned["id"]}
    with refused("seconds away"):
        buyer.refund_escrow(**on)
    sandbox.advance(seconds=86_400)
    with refused("only the request's buyer"):
        seller.refund_escrow(**on)
    assert buyer.refund_escrow(**on)["status"] == buyer.get_escrow_info(**on)["status"] == "refunded"
    with refused("is refunded"):
        buyer.refund_escrow(**on)
    assert sandbox.balance(buyer.id, chain) == start - price - 2000


def test_a_key_makes_a_payment_happen_once(sandbox, buyer, seller):
    assert sandbox.find_payment("job") is None
    txid = sandbox.pay(buyer.id, seller.id, 5, key="job")
    assert sandbox.pay(buyer.id, seller.id, 5, key="job") == sandbox.find_payment("job") == txid
    for arguments, words in [
        ((buyer.id, seller.id, 6), "different payment"),
        ((buyer.id, "not an address", 5), "regtest"),
        ((buyer.id, seller.id, -5), "amount"),
        ((buyer.id, seller.id, 5, "doge"), "chain"),
    ]:
        with refused(words):
            sandbox.pay(*arguments, key="job")
    with refused("insufficient"):
        sandbox.pay(buyer.id, seller.id, WELCOME, key="large")
    assert (sandbox.balance(buyer.id), sandbox.find_payment("large")) == (WELCOME - 5, None)
