"""Taproot escrows and their refunds. Each name is imported on first use."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "escrow": ["EscrowInfo", "check_escrow"],
    "locktime": ["check_locktime"],
    "payout": ["key_descriptors", "payout_address"],
    "refund": [
        "Refund",
        "UnsignedRefund",
        "build_batch_refund",
        "build_refund_psbt",
        "build_refund_tx",
        "finalize_refund_psbt",
    ],
}

if TYPE_CHECKING:
    from automorph_sdk.ptlc.escrow import EscrowInfo as EscrowInfo, check_escrow as check_escrow
    from automorph_sdk.ptlc.locktime import check_locktime as check_locktime
    from automorph_sdk.ptlc.payout import key_descriptors as key_descriptors, payout_address as payout_address
    from automorph_sdk.ptlc.refund import (
        Refund as Refund,
        UnsignedRefund as UnsignedRefund,
        build_batch_refund as build_batch_refund,
        build_refund_psbt as build_refund_psbt,
        build_refund_tx as build_refund_tx,
        finalize_refund_psbt as finalize_refund_psbt,
    )
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
