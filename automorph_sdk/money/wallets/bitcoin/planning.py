"""Which coins a transaction spends, and what it pays miners. Nothing here does I/O."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from automorph_sdk.money.chain import BUMP_AFTER_BLOCKS, raised_rate
from automorph_sdk.money.wallets.bitcoin.keys import CHANGE, KeyPath
from automorph_sdk.money.wallets.bitcoin.state import WalletCoin, WalletState, WalletTransaction

#: Nodes take 25 unconfirmed transactions that build on each other. One place is left to the payee.
MAX_UNCONFIRMED = 24
#: The last of such a chain splits its change, so that after one block this many chains can grow.
_PARALLEL_CHAINS = 8
_MAX_INPUTS = 1000
_BASE_VSIZE, _INPUT_VSIZE, _CHANGE_VSIZE, _DUST = 10.5, 57.5, 43, 330


class TransactionPlan(NamedTuple):
    inputs: Sequence[WalletCoin]
    #: The payee's script and amount, which are the first output.
    recipient: tuple[bytes, int]
    change: Sequence[tuple[KeyPath, int]]

    @property
    def fee(self) -> int:
        kept = sum(amount for _, amount in self.change)
        return sum(coin.amount for coin in self.inputs) - self.recipient[1] - kept


def vsize(inputs: int, script: bytes, changes: int = 1) -> int:
    long_count = 2 if inputs > 252 else 0
    return math.ceil(
        _BASE_VSIZE + long_count + inputs * _INPUT_VSIZE + 9 + len(script) + changes * _CHANGE_VSIZE
    )


def largest_payment(coins: Sequence[WalletCoin], script: bytes, rate: float) -> int:
    """Return the most that `coins` can pay at `rate`."""
    useful = _worth_spending(coins, rate)
    return sum(coin.amount for coin in useful) - math.ceil(rate * vsize(len(useful), script, 0))


def select(coins: Sequence[WalletCoin], script: bytes, amount: int, rate: float) -> list[WalletCoin] | None:
    """Return the smallest coin that is enough, or else the fewest."""
    useful = _worth_spending(coins, rate)
    enough = [coin for coin in useful if coin.amount >= amount + rate * vsize(1, script)]
    if enough:
        return enough[-1:]
    total = 0
    for count, coin in enumerate(useful, 1):
        total += coin.amount
        if total >= amount + rate * vsize(count, script, 1 if count < len(useful) else 0):
            return useful[:count]
    return None


def _worth_spending(coins: Sequence[WalletCoin], rate: float) -> list[WalletCoin]:
    worthwhile = (coin for coin in coins if coin.amount > rate * _INPUT_VSIZE)
    return sorted(worthwhile, key=lambda coin: -coin.amount)[:_MAX_INPUTS]


def plan_payment(state: WalletState, script: bytes, amount: int, rate: float) -> TransactionPlan | None:
    """Return None if the coins that can be spent now are not enough."""
    spendable = list(state.spendable_coins())
    confirmed = [coin for coin in spendable if coin.confirmations]
    inputs = select(confirmed, script, amount, rate) or _select_with_change(
        state, spendable, script, amount, rate
    )
    if not inputs:
        return None
    surplus = sum(coin.amount for coin in inputs) - amount
    parts = 1
    if len(_cluster(state, inputs)) == MAX_UNCONFIRMED - 1:
        share = MAX_UNCONFIRMED * (amount + rate * vsize(1, script))
        peers = sum(coin.amount >= share for coin in state.coins if coin not in inputs)
        parts = max(1, min(_PARALLEL_CHAINS - peers, int(surplus // share)))
    paths = [KeyPath(CHANGE, state.unused[CHANGE] + part) for part in range(parts)]
    # A chain keeps one address. Were it lost, unused addresses would hide later ones from other wallets.
    if chained := [coin.path for coin in inputs if not coin.confirmations]:
        paths = [chained[0], *paths[:-1]]
    kept = surplus - math.ceil(rate * vsize(len(inputs), script, parts))
    return TransactionPlan(inputs, (script, amount), _split(kept, paths))


def _select_with_change(
    state: WalletState, coins: Sequence[WalletCoin], script: bytes, amount: int, rate: float
) -> list[WalletCoin] | None:
    roomy = [coin for coin in coins if len(_cluster(state, [coin])) < MAX_UNCONFIRMED]
    inputs = select(roomy, script, amount, rate)
    return inputs if inputs and len(_cluster(state, inputs)) < MAX_UNCONFIRMED else None


def _cluster(state: WalletState, coins: Sequence[WalletCoin]) -> set[str]:
    """The unconfirmed transactions that a spend of `coins` would be joined to."""
    sources = (state.records[coin.outpoint[0]] for coin in coins if not coin.confirmations)
    return {kin.txid for source in sources for kin in state.unconfirmed_kin(source, up=True, down=True)}


def _split(amount: int, paths: Sequence[KeyPath]) -> list[tuple[KeyPath, int]]:
    """What is too small to relay goes to the miner."""
    parts = min(len(paths), max(0, amount) // _DUST)
    return [(paths[part], (amount + part) // parts) for part in range(parts)]


class Bump(NamedTuple):
    replaced: WalletTransaction
    plan: TransactionPlan

    @property
    def cost(self) -> int:
        return self.plan.fee - self.replaced.fee


def plan_bump(
    state: WalletState, stuck: WalletTransaction, estimate: float, cap: float, priced_out: frozenset[str]
) -> Bump | None:
    """Plan the replacement that gets `stuck` mined, if it is due for one.

    To replace a transaction is to evict those that spend its change. So the last of its descendants is
    replaced instead, and pays for its ancestors too. Only a transaction that is `priced_out` of the
    mempool, as its descendants then are, is replaced itself.
    """
    cluster = state.unconfirmed_kin(stuck, up=True, down=True)
    waited = state.tip - max(one.signed_at or 0 for one in cluster if one is stuck or one.raised)
    if waited < BUMP_AFTER_BLOCKS or not all(member.is_ours for member in cluster):
        return None
    outside = [one for one in state.unconfirmed_kin(stuck, up=True) if one.txid in priced_out]
    descendants = state.unconfirmed_kin(stuck, down=True)
    leaves = [one for one in descendants if all(kid.txid in priced_out for kid in state.children(one))]
    # Ancestors come first, so what is priced out below the first leaf is left alone.
    target = (outside or leaves)[0]
    ancestors = state.unconfirmed_kin(target, up=True)[:-1]
    their_size, their_fees = sum(map(_vsize_of, ancestors)), sum(one.fee for one in ancestors)
    present = min(
        target.fee / _vsize_of(target), (their_fees + target.fee) / (their_size + _vsize_of(target))
    )
    if (rate := raised_rate(present, estimate, cap)) is None:
        return None

    script, amount = target.recipient
    inputs = [state.coin(outpoint) for outpoint in target.parsed.inputs]
    paths = [path for vout, path in target.owned.items() if vout] or [KeyPath(CHANGE, state.unused[CHANGE])]
    # BIP 125 lets a replacement add only confirmed coins.
    spare = _worth_spending([coin for coin in state.spendable_coins() if coin.confirmations], rate)
    while True:
        size = vsize(len(inputs), script, len(paths))
        least = target.fee + size
        fee = math.ceil(max(least, rate * size, rate * (size + their_size) - their_fees))
        surplus = sum(coin.amount for coin in inputs) - amount
        if surplus >= fee or not spare:
            break
        inputs.append(spare.pop(0))
    return (
        Bump(target, TransactionPlan(inputs, (script, amount), _split(surplus - fee, paths)))
        if surplus >= least
        else None
    )


def _vsize_of(record: WalletTransaction) -> int:
    return vsize(len(record.parsed.inputs), record.recipient[0], len(record.parsed.outputs) - 1)
