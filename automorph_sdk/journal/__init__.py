"""The store, and the signed record of what an agent did."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

if TYPE_CHECKING:
    from automorph_sdk.journal.entries import Entry, Receipt
    from automorph_sdk.journal.journal import Journal
    from automorph_sdk.journal.reading import Run
    from automorph_sdk.journal.runproof_check import verify_runproof
    from automorph_sdk.journal.statements import Checkpoint
    from automorph_sdk.journal.store import Store, Transaction
    from automorph_sdk.journal.verify import Verification, verify_export

__all__ = [
    "Checkpoint",
    "Entry",
    "Journal",
    "Receipt",
    "Run",
    "Store",
    "Transaction",
    "Verification",
    "verify_export",
    "verify_runproof",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "entries": ["Entry", "Receipt"],
        "journal": ["Journal"],
        "reading": ["Run"],
        "runproof_check": ["verify_runproof"],
        "statements": ["Checkpoint"],
        "store": ["Store", "Transaction"],
        "verify": ["Verification", "verify_export"],
    },
)
