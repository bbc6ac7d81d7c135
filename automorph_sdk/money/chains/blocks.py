"""Transactions, headers and proofs as the chain encodes them. Nothing here does I/O."""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from embit.transaction import Transaction

from automorph_sdk.ptlc.transaction import EMBIT_FAILURES

#: A transaction's id and the index of one of its outputs.
Outpoint = tuple[str, int]

#: The sequence number that lets a transaction be replaced (BIP 125).
REPLACEABLE = 0xFFFFFFFD
#: The work of difficulty 2**43, a level that mainnet has stayed above since 2020.
_MAINNET_TARGET = 0xFFFF << (208 - 43)


class ParsedTransaction(NamedTuple):
    txid: str
    inputs: tuple[Outpoint, ...]
    #: The script and the amount of each.
    outputs: tuple[tuple[bytes, int], ...]

    @property
    def is_coinbase(self) -> bool:
        return self.inputs[0][0] == "0" * 64


@lru_cache(maxsize=4096)
def read_transaction(raw: bytes) -> ParsedTransaction:
    """Parse a transaction, or raise `ValueError`."""
    try:
        transaction = Transaction.parse(raw)
    except EMBIT_FAILURES as error:
        raise ValueError(f"a transaction cannot be read: {error}") from error
    if not transaction.vin:
        raise ValueError("a transaction has no input")
    return ParsedTransaction(
        transaction.txid().hex(),
        tuple((spend.txid.hex(), spend.vout) for spend in transaction.vin),
        tuple((output.script_pubkey.data, output.value) for output in transaction.vout),
    )


def double_sha256(data: bytes) -> bytes:
    return sha256(sha256(data).digest()).digest()


def block_hash(header: bytes) -> str:
    return double_sha256(header)[::-1].hex()


def block_time(header: bytes) -> int:
    return int.from_bytes(header[68:72], "little")


def proves_inclusion(
    txid: str, position: int, branch: Sequence[str], headers: Sequence[bytes], network: str
) -> bool:
    """Tell whether a Merkle branch puts `txid` in the first of `headers`, and each builds on the last.

    On mainnet each header must also carry real work. Elsewhere work costs next to nothing.
    """
    node = bytes.fromhex(txid)[::-1]
    for level, sibling_hex in enumerate(branch):
        sibling = bytes.fromhex(sibling_hex)[::-1]
        node = double_sha256(sibling + node if position >> level & 1 else node + sibling)
    hashes = [double_sha256(header) for header in headers]
    return (
        node == headers[0][36:68]
        and all(header[4:36] == before for header, before in zip(headers[1:], hashes, strict=False))
        and (network != "mainnet" or all(int.from_bytes(one, "little") <= _MAINNET_TARGET for one in hashes))
    )
