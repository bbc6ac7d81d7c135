"""Whatever happens, a wallet's books equal the chain, and no payment is stuck without a reason."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from click.testing import CliRunner

from automorph_sdk.cli.money.transfers import send
from automorph_sdk.client import Profile
from automorph_sdk.ledger.rows import rows_where
from automorph_sdk.money import BitcoinWallet, NotPaidError, WalletAdapter
from automorph_sdk.money.wallets.bitcoin import planning
from automorph_sdk.money.wallets.bitcoin.keys import CHANGE, RECEIVE
from automorph_sdk.ptlc.destinations import read_destination
from tests.bitcoin.others import Depositor, OtherWallet, address_at
from tests.bitcoin.support import assert_accounts_match_the_chain, drop_broadcasts, payment, progress, rows
from tests.bitcoin.test_wallet import refused
from tests.support.bitcoin import new_address
from tests.support.cli import automorph, automorph_json


def wallets(node, *amounts, url=None):
    """Return our wallet, BDK's on the same words, and the coins, which are at one address each."""
    wallet, words = BitcoinWallet.create(network="regtest", node=url or node.esplora_url, encrypt=False)
    deposits = [(address_at(wallet, RECEIVE, number), sats) for number, sats in enumerate(amounts)]
    txid = Depositor(node).send(*deposits) if deposits else None
    node.mine()
    assert wallet.balance() == (sum(amounts), 0)
    return wallet, OtherWallet(node, words), [(txid, vout) for vout in range(len(amounts))]


@pytest.mark.parametrize("keychain, number", [(RECEIVE, 1), (RECEIVE, 0), (CHANGE, 7)])
def test_a_send_to_our_own_address_costs_only_its_fee(node, keychain, number):
    wallet, *_ = wallets(node, 200_000)
    to_ourselves = replace(payment(150_000), address=address_at(wallet, keychain, number), purpose="send")
    wallet.pay(to_ourselves)
    assert wallet.balance(sync=False) == (0, 200_000 - 308)
    node.mine(3, only=[])
    assert wallet.bump(to_ourselves, 1000) == 154
    node.mine()
    assert_accounts_match_the_chain(node, wallet)
    assert [(row.kind, row.amount) for row in rows()] == [("deposit", 200_000), ("miner_fee", -462)]


def test_change_beyond_the_gap_is_found_however_late_its_address_is(node):
    wallet, other, (small, large) = wallets(node, 100_000, 5_000_000)
    for index in range(24):
        small = other.change_of(other.pay([small], new_address(), 1000, change=index))
    node.mine()
    other.pay([large], new_address(), 100_000, change=24)
    node.mine()
    wallet.pay(payment(400_000))
    node.mine()
    wallet.refresh()
    assert wallet.balance(sync=False) == (node.held(*wallet.descriptors), 0)
    assert_accounts_match_the_chain(node, wallet)
    assert len(wallet.unknown_spends()) == 25


def test_routine_looks_notice_that_another_wallet_took_everything(node):
    wallet, other, coins = wallets(node, 100_000)
    unseen = Depositor(node).send((address_at(wallet, RECEIVE, 3), 300_000))
    node.mine()
    other.pay([*coins, (unseen, 0)], new_address())
    for _ in range(13):
        node.mine(1, only=node.mempool())
        wallet.refresh()
    assert wallet.balance(sync=False) == wallet.balance() == (0, 0)
    refused("insufficient_funds", wallet.pay, payment())
    assert_accounts_match_the_chain(node, wallet)


def test_a_coin_that_another_wallet_has_spent_is_never_picked(node):
    wallet, other, (first, _) = wallets(node, 50_000, 60_000)
    theirs = other.pay([first], new_address(), rate=1)
    ours = wallet.pay(payment(), fee_rate=20)
    assert sorted(node.mempool()) == sorted([theirs, ours])


def spend_a_fresh_deposit(node, url):
    wallet, *_ = wallets(node, url=url)
    depositor = Depositor(node)
    deposit = depositor.send((wallet.address(), 50_000))
    node.mine()
    wallet.balance()
    payments = [payment(40_000), payment(5000)]
    return wallet, depositor.rival_of(deposit), payments, [wallet.pay(one) for one in payments]


def test_payments_from_a_deposit_that_was_replaced_are_made_again_from_other_coins(node, node_url):
    wallet, rival, payments, txids = spend_a_fresh_deposit(node, node_url)
    node.reorganise(1, only=[rival])
    waiting = progress(wallet, payments[0])
    assert waiting.txid == txids[0] and "replaced the deposit" in waiting.problem
    assert wallet.balance() == (0, 0) and wallet.pay(payments[0]) == txids[0]
    node.send(wallet.address(), 500_000)
    node.mine(4)
    for one, txid in zip(payments, txids, strict=True):
        assert progress(wallet, one).txid is None and wallet.pay(one) != txid
    node.mine()
    assert [node.received(one.address) for one in payments] == [[40_000], [5000]]
    assert_accounts_match_the_chain(node, wallet)


def test_a_person_can_abandon_a_payment_whose_deposit_vanished_without_proof(node):
    wallet, rival, payments, txids = spend_a_fresh_deposit(node, None)
    refused("wrong_state", wallet.abandon, txids[0])
    node.reorganise(1, only=[rival])
    node.esplora.tamper = lambda path, _, answer: (200, {"spent": False}) if "outspend" in path else answer()
    node.mine(10)
    assert f"wallet abandon {txids[1]}" in progress(wallet, payments[1]).problem
    assert [row["state"] for row in automorph_json("wallet", "abandon", txids[1])] == ["failed"] * 2
    assert [wallet.find(one) for one in payments] == [None, None]


def test_a_send_that_can_never_confirm_is_reported_and_no_longer_counted(node, home):
    wallet, other, coins = wallets(node, 100_000)
    (home / "profiles/default/policy.toml").write_text('[[budget]]\nunit = "bitcoin"\ntotal = 70_000\n')
    drop_broadcasts(node)
    lost = replace(payment(50_000), purpose="send")
    wallet.pay(lost)
    theirs = other.pay(coins, new_address(), 1000)
    node.esplora.reset()
    node.mine(6)
    said = automorph("wallet", "bump").stderr
    assert f"to {lost.address} failed, and the payee got nothing" in said and theirs in said
    wallet.pay(replace(lost, key="again"))
    node.mine()
    assert "Every payment is confirmed." in automorph("wallet", "bump").stderr


@pytest.mark.parametrize("second_pays", [True, False])
def test_two_callers_of_one_send_leave_it_counted_only_if_it_was_made(node, second_pays, monkeypatch):
    (first, _, _), second, wanted = wallets(node, 100_000), BitcoinWallet.from_profile(), payment(50_000)
    has_begun, first_is_refused, pay = threading.Event(), threading.Event(), second._pay

    def pay_later(*arguments):
        has_begun.set()
        first_is_refused.wait(30)
        if not second_pays:
            raise NotPaidError("busy", code="wallet_busy")
        return pay(*arguments)

    with ThreadPoolExecutor() as pool:
        paying = []

        def refuse(*_):
            paying.append(pool.submit(second.pay, wanted))
            has_begun.wait(30)
            raise NotPaidError("busy", code="wallet_busy")

        monkeypatch.setattr(first, "_pay", refuse)
        monkeypatch.setattr(second, "_pay", pay_later)
        refused("wallet_busy", first.pay, wanted)
        first_is_refused.set()
    assert (paying[0].exception() is None) == second_pays == bool(first.find(wanted))
    with Profile().open_guard() as guard:
        counted = [(row.amount, row.state) for row in rows_where(guard.store, "id = ?", wanted.key)]
    assert counted == ([(50_000, "posted")] if second_pays else [])


@pytest.mark.parametrize(
    "cause",
    ["cap of 2", "no confirmed coin left", "only the wallet that made", "spends a coin that it needs"],
)
def test_a_stuck_payment_that_cannot_be_bumped_says_why(node, cause):
    wallet, other, coins = wallets(node, 100_000)
    paid = payment(wallet.largest_payment(new_address(), 2) if "no confirmed" in cause else 10_000)
    txid = wallet.pay(paid)
    if "cap" in cause:
        wallet.configure(max_fee_rate=2)
    elif "only" in cause:
        other.pay([(txid, 1)], new_address(), 1000, change=1)
    elif "spends" in cause:
        other.pay(coins, new_address(), 1000, rate=10)
    node.mine(3, only=[])
    stuck = progress(wallet, paid)
    assert (stuck.txid, stuck.bump_cost) == (txid, 0) and cause in stuck.problem


def test_a_payment_is_bumped_even_when_a_reorganisation_has_unconfirmed_its_deposit(node):
    wallet, _, payments, _ = spend_a_fresh_deposit(node, None)
    node.reorganise(1)
    node.mine(2, only=[])
    assert wallet.bump(payments[0], 10_000)
    assert wallet.find(payments[1]) in node.mempool()


def test_coins_that_cost_more_than_they_hold_do_not_count_as_funds(node):
    wallet, *_ = wallets(node)
    Depositor(node).send(*[(wallet.address(), 600)] * 100, (wallet.address(), 6000))
    node.mine()
    node.esplora.fee_rate = 12
    assert "60,000 are in coins too small" in str(refused("insufficient_funds", wallet.require_funds, 21_000))
    bill = [payment(1000), payment(20_000)]
    refused("insufficient_funds", wallet.reserve, bill, wallet.estimate_fee(bill))
    node.esplora.fee_rate = 1
    wallet.require_funds(21_000)
    wallet.reserve(bill, quoted := wallet.estimate_fee(bill))
    assert sum(wallet.fee_of(wallet.pay(one)) for one in bill) == quoted and len(node.mempool()) == 2


def test_sending_all_says_what_stays_behind(node, monkeypatch):
    monkeypatch.setattr(planning, "_MAX_INPUTS", 3)
    wallet, *_ = wallets(node, *[10_000] * 5)
    arguments = ["all", "--to", new_address(), "--yes"]
    assert "20,000 sats stay behind" in CliRunner().invoke(send, arguments).stderr
    assert "stay behind" not in CliRunner().invoke(send, arguments).stderr
    assert wallet.balance() == (0, 0) and len(node.mempool()) == 2


@pytest.mark.parametrize("after", [0, 1])
def test_a_block_in_mid_scan_gives_one_view(node, after):
    wallet, *_ = wallets(node, 5_000_000)
    payments = [payment() for _ in range(5)]
    for one in payments:
        wallet.pay(one)
    node.mine(3, only=[])
    asked = iter(range(1000))

    def interrupt(path, _body, answer):
        honest = answer()
        if "scripthash" in path and next(asked) == after:
            node.rpc("generatetoaddress", 1, node.burn)
        return honest

    node.esplora.tamper = interrupt
    wallet.pending_payments()
    assert len({one.confirmed for one in wallet.movements()[1:]}) == 1
    assert [wallet.progress(one)[1::2] for one in payments] == [(1, 0)] * 5


def test_a_running_wallet_follows_its_settings(node):
    wallet, *_ = wallets(node, 50_000)
    adapter, node.esplora.fee_rate = WalletAdapter(wallet), 80
    refused("fee_rate_too_high", wallet.pay, payment())
    BitcoinWallet.from_profile().configure(max_fee_rate=90, confirmations=4)
    assert [wallet.pay(payment())] == node.mempool() and (adapter.max_fee_rate, adapter.chain.depth) == (
        90,
        4,
    )
    BitcoinWallet.from_profile().configure(node=node.electrum_url)
    node.esplora.tamper = lambda *_: (503, "down")
    node.mine()
    assert_accounts_match_the_chain(node, wallet)


def test_an_outage_is_logged_once_and_so_is_its_end(node, caplog):
    wallet, *_ = wallets(node, 50_000)
    node.esplora.tamper = lambda *_: (503, "down")
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            refused("chain_unavailable", wallet.refresh)
        node.esplora.reset()
        wallet.refresh()
    down, up = caplog.messages
    assert "503" in down and "answers again" in up


def test_a_link_is_paid_only_what_it_asks_for(node):
    (wallet, *_), to = wallets(node, 900_000), new_address()
    refused("mismatch", wallet.pay, replace(payment(), address=f"bitcoin:{to}?amount=0.005"))
    run = automorph("wallet", "send", "50000", "--to", f"bitcoin:{to}?amount=0.005", code=2)
    assert "asks for 500,000 sats" in run.stderr and not node.mempool()
    for query, sats in [
        ("", None),
        ("?label=a%20b", None),
        ("?label=x&AMOUNT=.0005", 50_000),
        ("?amount=1.", 10**8),
    ]:
        assert read_destination(f" BITCOIN:{to.upper()}{query}\n", "regtest") == (to, sats)
    for query in (
        "amount=1,5",
        "amount=",
        "amount=1e3",
        "amount=-1",
        "amount=1&amount=2",
        "amount=.000000001",
        "req-x=1",
    ):
        refused("invalid_address", read_destination, f"bitcoin:{to}?{query}", "regtest")
