"""The play chain's coins and mempool, and a sandbox stored in format 1."""

import gzip
from pathlib import Path

import pytest
from coincurve import PrivateKey
from embit.script import Script, Witness
from embit.transaction import Transaction, TransactionInput, TransactionOutput

from automorph_sdk.ptlc.address import parse_address
from automorph_sdk.ptlc.transaction import script_path_sighash
from automorph_sdk.sandbox import Sandbox
from automorph_sdk.signing.keys import public_key_of
from tests.sandbox.wire import refused, send

WELCOME = 100_000_000


def refund(private_key, coins, fee):
    """Spend each (escrow info, coin) in one transaction."""
    spent = [(coin["amount"], parse_address(info["escrow_address"]).script) for info, coin in coins]
    tx = Transaction(
        vin=[
            TransactionInput(bytes.fromhex(coin["txid"]), coin["vout"], sequence=0xFFFFFFFD)
            for _, coin in coins
        ],
        vout=[TransactionOutput(sum(amount for amount, _ in spent) - fee, Script(b"\x00\x14" + bytes(20)))],
        locktime=max(info["refund_locktime"] for info, _ in coins),
    )
    for index, (info, _) in enumerate(coins):
        leaf = bytes.fromhex(info["leaf_b"])
        signature = PrivateKey.from_hex(private_key).sign_schnorr(script_path_sighash(tx, index, spent, leaf))
        tx.vin[index].witness = Witness([signature, leaf, bytes.fromhex(info["control_block_b"])])
    return tx.serialize().hex()


@pytest.fixture
def escrows(sandbox, buyer, seller):
    """Two matured escrows."""
    infos = [buyer.get_escrow_info(request_id=buyer.hire(seller)["id"]) for _ in range(2)]
    sandbox.advance(144)
    return infos


@pytest.fixture
def take_back(sandbox, buyer):
    def broadcast(infos, fee):
        coins = [(info, coin) for info in infos for coin in sandbox.coins(info["escrow_address"])]
        return sandbox.broadcast(refund(buyer.keys["privateKey"], coins, fee))

    return broadcast


def status(buyer, info):
    return buyer.get_escrow_info(request_id=info["requestId"])["status"]


def test_one_refund_takes_every_coin_of_several_escrows(sandbox, buyer, escrows, take_back):
    sandbox.pay(buyer.id, escrows[0]["escrow_address"], 200)
    txid = take_back(escrows, 500)
    coins = sandbox.coins(escrows[0]["escrow_address"])
    assert [(coin["amount"], coin["confirmations"], coin["spent_by"]) for coin in coins] == [
        (40_000, 145, txid),
        (200, 1, txid),
    ]
    assert [status(buyer, info) for info in escrows] == ["refunded"] * 2


def test_a_coin_cannot_be_spent_twice_in_one_refund(sandbox, escrows, take_back):
    with refused("already spent"):
        take_back(escrows[:1] * 2, 500)


def test_a_held_refund_waits_for_a_block_and_can_be_replaced(sandbox, buyer, escrows, take_back):
    sandbox.hold_broadcasts()
    first = take_back(escrows[:1], 200)
    [coin] = sandbox.coins(escrows[0]["escrow_address"])
    assert (sandbox.confirmations(first), coin["spent_by"], coin["spent_confirmations"]) == (0, first, 0)
    with refused("insufficient fee"):
        take_back(escrows[:1], 300)
    second = take_back(escrows[:1], 400)
    assert (sandbox.mempool(), sandbox.confirmations(first)) == ([second], None)
    assert status(buyer, escrows[0]) == "locked"
    sandbox.advance(3)
    assert (sandbox.mempool(), sandbox.confirmations(second)) == ([], 3)
    assert (status(buyer, escrows[0]), sandbox.balance("miners")) == ("refunded", 400)


def test_a_refund_under_the_going_rate_is_passed_over(sandbox, escrows, take_back):
    sandbox.set_fee_rate(20)
    cheap = take_back(escrows[:1], 1000)
    sandbox.advance(5)
    assert (sandbox.status()["fee_rate"], sandbox.confirmations(cheap)) == (20, 0)
    sandbox.evict(cheap)
    assert not sandbox.coins(escrows[0]["escrow_address"])[0]["spent"]
    assert sandbox.confirmations(take_back(escrows[:1], 3000)) == 1


def test_a_payout_evicts_the_refund_that_it_beat(sandbox, buyer, seller, escrows, take_back):
    sandbox.hold_broadcasts()
    txid = take_back(escrows, 500)
    seller.deliver({"id": escrows[0]["requestId"]})
    buyer.release_escrow(request_id=escrows[0]["requestId"])
    sandbox.advance(1)
    assert (sandbox.confirmations(txid), status(buyer, escrows[1])) == (None, "locked")


def test_a_history_lists_what_changed_a_wallet(sandbox, buyer, escrows):
    amounts = [row["amount"] for row in sandbox.history(buyer.id) if row["chain"] == "bitcoin"]
    assert amounts == [WELCOME, -40_000, -1000, -40_000, -1000]


def test_format_1_opens_whole(tmp_path):
    """The file holds a buyer with this key, one job that was paid out and one that is still locked."""
    key, stored = "11" * 32, Path(__file__).with_name("format1.db.gz")
    (tmp_path / "marketplace.db").write_bytes(gzip.decompress(stored.read_bytes()))
    with Sandbox(tmp_path) as sandbox:
        found = [send(sandbox.url, "search_requests", query=text)["requests"] for text in ("paid", "locked")]
        paid, locked = [send(sandbox.url, "get_escrow_info", request_id=request["id"]) for [request] in found]
        assert (paid["status"], locked["status"]) == ("released", "locked")
        assert sandbox.coins(paid["escrow_address"])[0]["spent"]
        history = [row["amount"] for row in sandbox.history(public_key_of(key)) if row["chain"] == "bitcoin"]
        assert history == [WELCOME, -82_000]
    with sandbox:
        sandbox.advance(144)
        sandbox.broadcast(refund(key, [(locked, *sandbox.coins(locked["escrow_address"]))], 200))
        assert send(sandbox.url, "get_escrow_info", request_id=locked["requestId"])["status"] == "refunded"
        assert all(total["held"] == total["minted"] for total in sandbox.totals().values())
