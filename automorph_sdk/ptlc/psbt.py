"""The BIP 371 PSBT of a refund. embit's reader accepts invalid Taproot fields, so this one is strict."""

from base64 import b64decode, b64encode
from collections.abc import Container, Sequence
from io import BytesIO
from typing import NamedTuple

from embit import compact
from embit.script import Witness
from embit.transaction import Transaction

from automorph_sdk.errors import EscrowError
from automorph_sdk.ptlc.escrow import CheckedEscrow
from automorph_sdk.ptlc.taproot import LEAF_VERSION, leaf_hash, merkle_root
from automorph_sdk.ptlc.transaction import EMBIT_FAILURES, parse_transaction

MAX_PSBT_BYTES = 1_000_000
_MAGIC = b"psbt\xff"
_UNSIGNED_TX, _VERSION = b"\x00", b"\xfb"
_WITNESS_UTXO, _SIGHASH_TYPE, _FINAL_WITNESS = b"\x01", b"\x03", b"\x08"
_KEY_SIG, _SCRIPT_SIG, _LEAF_SCRIPT = b"\x13", b"\x14", b"\x15"
_DERIVATION, _INTERNAL_KEY, _MERKLE_ROOT = b"\x16", b"\x17", b"\x18"

Fields = dict[bytes, bytes]
#: For each type of field, the lengths that its key data and its value may have.
Sizes = dict[bytes, tuple[Container[int], Container[int]]]
_NOT_EMPTY = range(1, MAX_PSBT_BYTES)
_GLOBAL_SIZES: Sizes = {_UNSIGNED_TX: ([0], _NOT_EMPTY), _VERSION: ([0], [4])}
_INPUT_SIZES: Sizes = {
    _SIGHASH_TYPE: ([0], [4]),
    _FINAL_WITNESS: ([0], _NOT_EMPTY),
    _KEY_SIG: ([0], [64, 65]),
    _SCRIPT_SIG: ([64], [64, 65]),
    _LEAF_SCRIPT: (range(33, 34 + 128 * 32, 32), _NOT_EMPTY),
    _DERIVATION: ([32], _NOT_EMPTY),
    _INTERNAL_KEY: ([0], [32]),
    _MERKLE_ROOT: ([0], [32]),
}
# An output's internal key, tree and derivation.
_OUTPUT_SIZES: Sizes = {b"\x05": ([0], [32]), b"\x06": ([0], _NOT_EMPTY), b"\x07": ([32], _NOT_EMPTY)}


class Psbt(NamedTuple):
    transaction: Transaction
    inputs: list[Fields]


def _sized(data: bytes) -> bytes:
    return bytes(compact.to_bytes(len(data)) + data)


def write_psbt(unsigned_tx: bytes, inputs: Sequence[tuple[CheckedEscrow, bytes | None]]) -> str:
    """Return, in base64, the PSBT of a transaction with one output. Each input has a signature or None."""
    header = _MAGIC + _sized(_UNSIGNED_TX) + _sized(unsigned_tx)
    spends = [_write_input(escrow, signature) for escrow, signature in inputs]
    return b64encode(b"\0".join([header, *spends, b"\0"])).decode()


def _write_input(escrow: CheckedEscrow, signature: bytes | None) -> bytes:
    leaf_id = leaf_hash(escrow.leaf)
    fields = {
        _WITNESS_UTXO: escrow.amount.to_bytes(8, "little") + _sized(escrow.address.script),
        _SCRIPT_SIG + escrow.key + leaf_id: signature,
        _LEAF_SCRIPT + escrow.control_block: escrow.leaf + bytes([LEAF_VERSION]),
        # Signers find their key here. An identity key has no parent, hence no fingerprint or path.
        _DERIVATION + escrow.key: b"\x01" + leaf_id + bytes(4),
        _INTERNAL_KEY: escrow.control_block[1:33],
        _MERKLE_ROOT: merkle_root(escrow.leaf, escrow.control_block),
    }
    return b"".join([_sized(key) + _sized(value) for key, value in fields.items() if value])


def _read_sized(stream: BytesIO) -> bytes:
    size = compact.read_from(stream)
    data = stream.read(size)
    if len(data) != size:
        raise ValueError("it is cut off")
    return data


def _read_fields(stream: BytesIO, sizes: Sizes) -> Fields:
    fields: Fields = {}
    while key := _read_sized(stream):
        if key in fields:
            raise ValueError(f"field {key[0]:#04x} is there twice")
        fields[key] = _read_sized(stream)
        allowed = sizes.get(key[:1])
        if allowed and not (len(key) - 1 in allowed[0] and len(fields[key]) in allowed[1]):
            raise ValueError(f"field {key[0]:#04x} has the wrong length")
    return fields


def read_psbt(psbt: str | bytes) -> Psbt:
    """Read a version 0 PSBT, given as base64 or as the bytes of a binary or base64 file."""
    try:
        if len(psbt) > MAX_PSBT_BYTES:
            raise ValueError(f"it has over {MAX_PSBT_BYTES} bytes")
        data = psbt.encode() if isinstance(psbt, str) else psbt
        if data[:5] != _MAGIC:
            data = b64decode("".join(str(data, "utf-8-sig").split()), validate=True)
        stream = BytesIO(data)
        if stream.read(5) != _MAGIC:
            raise ValueError("it does not start as a PSBT does")
        header = _read_fields(stream, _GLOBAL_SIZES)
        if _UNSIGNED_TX not in header or any(header.get(_VERSION, b"")):
            raise ValueError("it is not of version 0; save it as PSBT version 0")
        transaction = parse_transaction(header[_UNSIGNED_TX])
        inputs = [_read_fields(stream, _INPUT_SIZES) for _ in transaction.vin]
        for _ in transaction.vout:
            _read_fields(stream, _OUTPUT_SIZES)
        if stream.read(1):
            raise ValueError("there is data after its end")
    except EMBIT_FAILURES as error:
        raise EscrowError(
            f"the PSBT cannot be read: {error}",
            code="invalid_psbt",
            hint="Give the signer's PSBT whole, as a binary file or as base64 in UTF-8.",
        ) from error
    return Psbt(transaction, inputs)


def find_signature(fields: Fields, escrow: CheckedEscrow) -> bytes | None:
    """Return the buyer's signature from an input, whether or not the signer also finalised it."""
    if _FINAL_WITNESS not in fields:
        signature = fields.get(_SCRIPT_SIG + escrow.key + leaf_hash(escrow.leaf))
        if signature and _SIGHASH_TYPE in fields and fields[_SIGHASH_TYPE] != signature[64:].ljust(4, b"\0"):
            raise EscrowError(
                "the PSBT's signature is not of the sighash type it states", code="invalid_psbt"
            )
        return signature
    try:
        return next(iter(Witness.parse(fields[_FINAL_WITNESS]).items), None)
    except EMBIT_FAILURES as error:
        raise EscrowError("the PSBT's final witness cannot be read", code="invalid_psbt") from error
