"""Reading transactions and signing Tapscript spends. Transactions are embit's."""

from collections.abc import Sequence

from coincurve import PublicKeyXOnly
from embit.base import EmbitError
from embit.script import Script
from embit.transaction import SIGHASH, Transaction

from automorph_sdk.errors import EscrowError

#: The most that nodes relay.
MAX_TRANSACTION_BYTES = 400_000
#: What embit's readers raise on bad bytes.
EMBIT_FAILURES = (EmbitError, OverflowError, RuntimeError, TypeError, ValueError)


def parse_transaction(raw: str | bytes) -> Transaction:
    """Read a transaction from hex or bytes."""
    try:
        data = bytes.fromhex(raw) if isinstance(raw, str) else raw
        if len(data) > MAX_TRANSACTION_BYTES:
            raise ValueError(f"it has over {MAX_TRANSACTION_BYTES} bytes")
        transaction = Transaction.parse(data)
        if transaction.serialize() != data:  # embit reads a cut-off field as a short one
            raise ValueError("it is cut off, or not in its one valid encoding")
    except EMBIT_FAILURES as error:
        raise EscrowError(f"the transaction cannot be read: {error}", code="invalid_transaction") from error
    return transaction


def script_path_sighashes(
    transaction: Transaction,
    spent: Sequence[tuple[int, bytes]],
    leaves: Sequence[bytes],
    hash_type: int = SIGHASH.DEFAULT,
    first: int = 0,
) -> list[bytes]:
    """Return what the inputs from `first` on sign to spend `leaves`. `spent` has each amount and script."""
    transaction.clear_cache()  # embit would reuse the amounts of an earlier call
    scripts, amounts = [Script(script) for _, script in spent], [amount for amount, _ in spent]
    return [
        transaction.sighash_taproot(
            index, scripts, amounts, sighash=hash_type, ext_flag=1, script=Script(leaf)
        )
        for index, leaf in enumerate(leaves, first)
    ]


def script_path_sighash(
    transaction: Transaction,
    index: int,
    spent: Sequence[tuple[int, bytes]],
    leaf: bytes,
    hash_type: int = SIGHASH.DEFAULT,
) -> bytes:
    """The same for input `index` alone."""
    return script_path_sighashes(transaction, spent, [leaf], hash_type, index)[0]


def signs_script_path(
    signature: bytes,
    key: bytes,
    transaction: Transaction,
    index: int,
    spent: Sequence[tuple[int, bytes]],
    leaf: bytes,
) -> bool:
    """Tell whether the x-only `key` signed the whole transaction, with SIGHASH_DEFAULT or SIGHASH_ALL."""
    if len(key) != 32 or len(signature) < 64 or signature[64:] not in (b"", bytes([SIGHASH.ALL])):
        return False
    digest = script_path_sighash(transaction, index, spent, leaf, int.from_bytes(signature[64:]))
    try:
        return PublicKeyXOnly(key).verify(signature[:64], digest)
    except ValueError:
        return False
