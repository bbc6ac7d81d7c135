"""Brings the wallet's records up to date with a chain server."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

from automorph_sdk.money.chains.blocks import read_transaction
from automorph_sdk.money.chains.server import ChainServer, chain_error
from automorph_sdk.money.chains.source import History
from automorph_sdk.money.wallets.bitcoin.keys import CHANGE, RECEIVE, KeyPath, PublicKeys
from automorph_sdk.money.wallets.bitcoin.state import (
    DROP_DEPTH,
    SETTLED_DEPTH,
    WalletState,
    WalletTransaction,
)
from automorph_sdk.money.wallets.bitcoin.storage import WalletStorage

#: Unused addresses in a row after which no more are looked at, as in other wallets.
GAP = 20
_RESTORE_GAP = 50
_MAX_ADDRESSES = 200_000
_RECENT_ADDRESSES = 5
_RECENT_CHANGE = 1000
#: Servers behind one name differ by a block or two, and a reorganisation can shorten the chain.
_LAG_BLOCKS = 2


def known_paths(state: WalletState) -> Iterator[KeyPath]:
    """The addresses at which a new transaction could pay the wallet."""
    yield from (KeyPath(RECEIVE, number) for number in range(state.unused[RECEIVE] + GAP))
    changes = range(max(0, state.unused[CHANGE] - _RECENT_CHANGE), state.unused[CHANGE] + GAP)
    yield from (KeyPath(CHANGE, number) for number in changes)


def sync(storage: WalletStorage, keys: PublicKeys, chain: ChainServer, *, wide: bool) -> None:
    """Look at the addresses in use or, if `wide`, at every receiving address and a gap beyond."""
    start = storage.state()
    scanned = _scan(start, keys, chain, wide=wide or start.synced_at is None)
    heights = {txid: height for history in scanned.values() for txid, height in history.items()}
    tip = chain.tip().height
    _check(chain, start, heights, tip)

    closed = storage.closed(heights.keys() - start.records.keys())
    unknown = {t: h for t, h in heights.items() if t not in start.records and closed.get(t) != "settled"}
    raws = chain.transactions(unknown)
    scripts = keys.by_script([*known_paths(start), *scanned]) if raws else {}

    def changes(state: WalletState) -> list[WalletTransaction]:
        # What another process has saved since the start was not asked about.
        moved = [
            replace(record, height=heights.get(txid))
            for txid, record in state.records.items()
            if txid in start.records and record.height != heights.get(txid)
        ]
        settled = {txid for txid, status in storage.closed(raws).items() if status == "settled"}
        new = {txid: raw for txid, raw in raws.items() if txid not in state.records and txid not in settled}
        return [*moved, *_new_records(state, new, heights, scripts, storage.next_number())]

    expected = WalletState(tip, (start.records | {r.txid: r for r in changes(start)}).values(), start.unused)
    proved = _prove_rivals(chain, expected)
    old = {txid: height for txid, height in unknown.items() if 0 < height <= tip - DROP_DEPTH}
    block_times = {height: min(time.time(), chain.block_time(height)) for height in set(old.values())}
    with storage.locked() as state:
        times = {txid: block_times[height] for txid, height in old.items()}
        storage.save(state, changes(state), tip=tip, proved=proved, times=times)


def _scan(state: WalletState, keys: PublicKeys, chain: ChainServer, *, wide: bool) -> dict[KeyPath, History]:
    gap = _RESTORE_GAP if state.synced_at is None else GAP
    gaps = (gap, gap) if wide else (1, 0)
    oldest = 0 if wide else max(0, state.unused[RECEIVE] - _RECENT_ADDRESSES)
    wanted = {path for record in state.records.values() for path in record.owned.values()}
    wanted |= {KeyPath(RECEIVE, number) for number in range(oldest, state.unused[RECEIVE])}
    unused, scanned = list(state.unused), dict[KeyPath, History]()
    while True:
        for keychain in (RECEIVE, CHANGE):
            wanted |= {KeyPath(keychain, unused[keychain] + step) for step in range(gaps[keychain])}
        if not (paths := sorted(wanted - scanned.keys())):
            return scanned
        scanned |= zip(paths, chain.histories([keys.script(path) for path in paths]), strict=True)
        if len(scanned) > _MAX_ADDRESSES:
            raise chain.untrusted(f"it says that over {_MAX_ADDRESSES:,} addresses are in use")
        for path in reversed(paths):
            if path.number >= unused[path.keychain] and _is_paid(chain, keys.script(path), scanned[path]):
                unused[path.keychain] = path.number + 1


def _is_paid(chain: ChainServer, script: bytes, history: History) -> bool:
    found = chain.transactions(history).values()
    if found and not any(paid == script for raw in found for paid, _ in read_transaction(raw).outputs):
        raise chain.untrusted("it lists transactions for an address that none of them pays")
    return bool(found)


def _check(chain: ChainServer, state: WalletState, heights: History, tip: int) -> None:
    if tip < state.tip - _LAG_BLOCKS:
        message = f"the chain server {chain.name} is behind: it is at block {tip}, and was at {state.tip}"
        raise chain_error(message, "chain_behind")
    if max(heights.values(), default=0) > tip:
        raise chain.untrusted(f"it has a transaction in a block after its newest, {tip}")
    for record in state.records.values():
        if state.depth(record) > SETTLED_DEPTH and not heights.get(record.txid):
            raise chain.untrusted(f"it no longer has {record.txid}, which was confirmed long ago")


def _prove_rivals(chain: ChainServer, state: WalletState) -> set[str]:
    """A dropped payment is made again, so the server's word is not enough for that."""
    for record in state.live.values():
        if record.height and any(rival.height for rival in state.rivals(record)):
            raise chain.untrusted(f"it says that {record.txid} and a rival are both confirmed")
    dropped = filter(state.is_dropped, state.records.values())
    rivals = {state.barred_by[one.txid].txid: state.barred_by[one.txid].height or 0 for one in dropped}
    for txid, height in rivals.items():
        chain.require_proof(txid, height, DROP_DEPTH)
    return set(rivals)


def _new_records(
    state: WalletState,
    raws: Mapping[str, bytes],
    heights: History,
    scripts: Mapping[bytes, KeyPath],
    first: int,
) -> list[WalletTransaction]:
    parsed = {txid: read_transaction(raw) for txid, raw in raws.items()}
    parents = {txid: {parent for parent, _ in one.inputs if parent in parsed} for txid, one in parsed.items()}
    known, new = dict(state.records), []
    for number, txid in enumerate(TopologicalSorter(parents).static_order(), first):
        inputs, outputs = parsed[txid].inputs, parsed[txid].outputs
        owned = {vout: scripts[script] for vout, (script, _) in enumerate(outputs) if script in scripts}
        spent = [
            known[parent].parsed.outputs[vout][1]
            for parent, vout in inputs
            if parent in known and vout in known[parent].owned
        ]
        if owned or spent:
            gain = sum(outputs[vout][1] for vout in owned) - sum(spent)
            known[txid] = _adopted(
                state, WalletTransaction(txid, raws[txid], number, heights[txid], owned, gain)
            )
            new.append(known[txid])
    return new


def _adopted(state: WalletState, record: WalletTransaction) -> WalletTransaction:
    """Another wallet with the same seed may have bumped a payment, which is then not to be made again."""
    for rival in state.rivals(record):
        if rival.payment and rival.recipient in record.parsed.outputs:
            fee = rival.amount - record.amount
            return replace(
                record,
                amount=rival.amount,
                fee=fee,
                raised=fee - rival.fee + rival.raised,
                payment=rival.payment,
                purpose=rival.purpose,
                job=rival.job,
            )
    return record
