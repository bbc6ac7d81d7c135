"""The signed record of what an agent did."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "entries": ["Entry", "Receipt"],
    "journal": ["Journal"],
    "reading": ["Run"],
    "runproof_check": ["verify_runproof"],
    "statements": ["Checkpoint"],
    ".store.store": ["Store", "Transaction"],
    "verify": ["Verification", "verify_export"],
}

if TYPE_CHECKING:
    from automorph_sdk.journal.entries import Entry as Entry, Receipt as Receipt
    from automorph_sdk.journal.journal import Journal as Journal
    from automorph_sdk.journal.reading import Run as Run
    from automorph_sdk.journal.runproof_check import verify_runproof as verify_runproof
    from automorph_sdk.journal.statements import Checkpoint as Checkpoint
    from automorph_sdk.journal.verify import Verification as Verification, verify_export as verify_export
    from automorph_sdk.store.store import Store as Store, Transaction as Transaction
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
