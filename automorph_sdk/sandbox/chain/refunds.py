"""Judges a Bitcoin transaction that spends refund leaves, as a node would."""

from typing import Any

from automorph_sdk.errors import ToolError
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.ptlc.taproot import FIRST_TIMESTAMP, committed_script, parse_refund_leaf
from automorph_sdk.ptlc.transaction import signs_script_path
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Output, Unconfirmed
from automorph_sdk.sandbox.settings import PLAY_NETWORK

_FINAL_SEQUENCE = 0xFFFFFFFF
_NO_RELATIVE_LOCK = 1 << 31


def checked_refund(market: Market, tx: Any) -> Unconfirmed:
    inputs = [(spend.txid.hex(), spend.vout) for spend in tx.vin]
    require(len(set(inputs)) == len(inputs), "an output is already spent by another of the inputs")
    require(tx.vin and tx.vout, "a transaction needs an input and an output")
    coins = [_unspent(market, *coin) for coin in inputs]
    spent = [(coin.amount, parse_address(coin.address, PLAY_NETWORK).script) for coin in coins]
    for index in range(len(spent)):
        _check_input(tx, index, spent)
    by_time = tx.locktime >= FIRST_TIMESTAMP
    now = market.chain.time if by_time else market.chain.height
    unit = "time" if by_time else "height"
    require(
        tx.locktime <= now, f"non-final: it is locked until {unit} {tx.locktime}, and the chain is at {now}"
    )

    outputs = [Output(script_to_address(out.script_pubkey.data, PLAY_NETWORK), out.value) for out in tx.vout]
    fee = sum(coin.amount for coin in coins) - sum(output.amount for output in outputs)
    require(fee >= 0, "the outputs are worth more than the inputs")
    witness_bytes = 2 + sum(len(spend.witness.serialize()) for spend in tx.vin)
    vsize = len(tx.serialize()) - witness_bytes * 3 // 4
    return Unconfirmed(id=tx.txid().hex(), inputs=inputs, outputs=outputs, fee=fee, vsize=vsize)


def _unspent(market: Market, txid: str, index: int) -> Output:
    source = market.db.transactions.find(id=txid)
    if not source or source.chain != "bitcoin" or index >= len(source.outputs):
        raise ToolError(f"missing input: the chain has no output {txid}:{index}")
    require(not source.outputs[index].spent, f"output {txid}:{index} is already spent")
    return source.outputs[index]


def _check_input(tx: Any, index: int, spent: list[tuple[int, bytes]]) -> None:
    spend = tx.vin[index]
    require(
        len(spend.witness.items) == 3 and not spend.script_sig.data,
        "the sandbox takes only refunds, whose witness is a signature, a leaf and a control block",
    )
    signature, leaf, control_block = spend.witness.items
    require(
        committed_script(leaf, control_block) == spent[index][1], "the leaf is not part of the spent output"
    )
    locktime, key = parse_refund_leaf(leaf)
    same_unit = (locktime >= FIRST_TIMESTAMP) == (tx.locktime >= FIRST_TIMESTAMP)
    require(
        same_unit and tx.locktime >= locktime and spend.sequence != _FINAL_SEQUENCE,
        f"the transaction does not satisfy the leaf's locktime of {locktime}",
    )
    require(
        spend.sequence & _NO_RELATIVE_LOCK or not spend.sequence, "the sandbox takes no relative locktimes"
    )
    require(signs_script_path(signature, key, tx, index, spent, leaf), "the signature is not valid")
