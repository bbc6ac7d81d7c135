"""The play chain's mempool: refunds that were broadcast and are not mined yet."""

from automorph_sdk.ptlc.transaction import parse_transaction
from automorph_sdk.sandbox.chain.ledger import MINERS
from automorph_sdk.sandbox.chain.refunds import checked_refund
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Unconfirmed


def broadcast(market: Market, tx_hex: str) -> str:
    """Return the transaction's id. Sending the same one again changes nothing."""
    tx = parse_transaction(tx_hex)
    txid: str = tx.txid().hex()
    if market.chain.confirmations(txid) is not None:
        return txid
    refund = checked_refund(market, tx)
    rivals = {rival.id: rival for coin in refund.inputs if (rival := market.chain.waiting_spend(*coin))}
    # BIP 125: a replacement pays a higher rate, and for its own relay on top of all that it evicts.
    require(
        not rivals
        or (
            refund.fee >= sum(rival.fee for rival in rivals.values()) + refund.vsize
            and all(refund.fee_rate > rival.fee_rate for rival in rivals.values())
        ),
        f"insufficient fee, rejecting replacement {txid}",
    )
    for replaced in rivals:
        market.chain.evict(replaced)
    market.db.mempool.add(refund)
    for coin in refund.inputs:
        market.db.execute("INSERT INTO mempool_input VALUES (?, ?, ?)", (*coin, txid))
    if not market.db.world.broadcasts_held:
        _confirm_if_paid_for(market, refund)
    return txid


def mine(market: Market, blocks: int) -> None:
    """Add blocks, the first of which takes what pays the going fee rate."""
    if blocks:
        _add_height(market, 1)
        for refund in list(market.db.mempool.select()):
            _confirm_if_paid_for(market, refund)
        _add_height(market, blocks - 1)


def _add_height(market: Market, blocks: int) -> None:
    with market.db.changing_world() as world:
        world.height += blocks


def _confirm_if_paid_for(market: Market, refund: Unconfirmed) -> None:
    if refund.fee_rate < market.db.world.least_fee_rate:
        return
    for txid, vout in refund.inputs:
        market.chain.spend(txid, vout, refund.id)
        for escrow in market.db.escrows.where(funding_txid=txid):
            if escrow.funding_vout == vout:
                market.mark_refunded(escrow)
    market.chain.adjust("bitcoin", MINERS, refund.fee)
    market.chain.record("bitcoin", refund.outputs, txid=refund.id)
