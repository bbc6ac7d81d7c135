"""Random histories of payments, bumps and blocks, with no node: the wallet's own rules must hold."""

from dataclasses import replace

from embit.script import Script
from embit.transaction import Transaction, TransactionInput, TransactionOutput
from hypothesis import given, settings, strategies as st

from automorph_sdk.money.chains.blocks import read_transaction
from automorph_sdk.money.wallets.bitcoin import planning
from automorph_sdk.money.wallets.bitcoin.keys import KeyPath
from automorph_sdk.money.wallets.bitcoin.state import WalletState, WalletTransaction
from automorph_sdk.money.wallets.bitcoin.storage import WalletStorage
from automorph_sdk.store import Store

SCRIPT = bytes(34)


def record_of(outpoints, amounts, number, owned, **fields):
    inputs = [TransactionInput(bytes.fromhex(txid), vout) for txid, vout in outpoints]
    raw = Transaction(
        2, inputs, [TransactionOutput(amount, Script(SCRIPT)) for amount in amounts]
    ).serialize()
    return WalletTransaction(read_transaction(raw).txid, raw, number, owned=owned, **fields)


def signed(state, plan, **fields):
    amounts = [plan.recipient[1], *(amount for _, amount in plan.change)]
    assert min(amounts) >= 330 and plan.fee >= planning.vsize(len(plan.inputs), SCRIPT, len(plan.change))
    owned = {vout: path for vout, (path, _) in enumerate(plan.change, 1)}
    terms = {"height": 0, "amount": -amounts[0], "fee": plan.fee, "signed_at": state.tip}
    return record_of(
        [coin.outpoint for coin in plan.inputs], amounts, len(state.records), owned, **terms, **fields
    )


STEPS = st.one_of(
    st.tuples(st.just("pay"), st.integers(330, 60_000)),
    st.tuples(st.sampled_from(["bump", "mine", "skip"]), st.integers(0, 1000)),
)


@settings(max_examples=150)
@given(st.lists(st.integers(330, 500_000), min_size=1, max_size=4), st.lists(STEPS, max_size=40))
def test_money_is_conserved_and_no_payment_has_two_live_versions(deposits, steps):
    records = [
        record_of([(f"{number + 1:064x}", 0)], [amount], number, {0: KeyPath(0, 0)}, height=1, amount=amount)
        for number, amount in enumerate(deposits)
    ]
    tip = 1
    for step, (kind, number) in enumerate(steps):
        state = WalletState(tip, records, (1, step * 8))
        waiting = [record for record in state.live.values() if not record.height]
        if kind == "pay" and (plan := planning.plan_payment(state, SCRIPT, number, 3)):
            records.append(signed(state, plan, payment=str(step)))
        elif kind == "bump" and waiting:
            if bump := planning.plan_bump(
                state, waiting[number % len(waiting)], number % 90, 60, frozenset()
            ):
                assert not state.children(bump.replaced) and bump.cost > 0
                records.append(signed(state, bump.plan, payment=bump.replaced.payment, raised=bump.cost))
        elif kind == "mine" and (possible := [r for r in records if r.txid not in state.barred_by]):
            # Any version may be the one that a miner has.
            chosen = state.unconfirmed_kin(possible[number % len(possible)], up=True)
            tip += 1
            records = [replace(r, height=tip) if r in chosen and not r.height else r for r in records]
        else:
            tip += 3
        live = (state := WalletState(tip, records, (1, 0))).live.values()
        assert sum(state.balance()) == sum(record.amount - record.fee for record in live)
        payments = [record.payment for record in live if record.payment]
        assert len(payments) == len(set(payments))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), st.sampled_from([1, 20])), max_size=12))
def test_a_coin_stays_spent_once_its_spender_is_settled(steps):
    """Each step spends one coin, with up to three of change, and then lets some blocks pass."""
    storage, tip = WalletStorage(Store(":memory:"), "wallet"), 1
    paths = {vout: KeyPath(0, vout) for vout in range(2)}
    record = record_of([("01" * 32, 0)], [10**6] * 2, 0, paths, height=tip, amount=2 * 10**6)
    unspent = {(record.txid, vout): 10**6 for vout in paths}
    storage.save(storage.state(), [record], tip=tip)
    for number, (choice, changes, blocks) in enumerate(steps, 1):
        if not unspent:
            break
        amount = unspent.pop(outpoint := list(unspent)[choice % len(unspent)])
        owned = {vout: KeyPath(1, 4 * number + vout) for vout in range(1, changes + 1)}
        amounts = [paid := amount - changes * (amount // 4), *[amount // 4] * changes]
        record = record_of([outpoint], amounts, number, owned, height=tip + 1, amount=-paid)
        unspent |= {(record.txid, vout): amounts[vout] for vout in owned}
        storage.save(storage.state(), [record], tip=(tip := tip + blocks))
        assert {coin.outpoint: coin.amount for coin in storage.state().coins} == unspent
