"""Whole jobs: hire in one call, sell with one function, resume after a crash. Names load on first use."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "bids": ["Bid"],
    "blocking": ["SyncJob", "hire_sync"],
    "house": ["house_sellers"],
    "job": ["Job", "hire"],
    "offers": ["Task"],
    "records": ["JobRecord"],
    "seller": ["Seller"],
    "store": ["JobStore"],
    ".client.wallet": [
        "ManualWallet",
        "NotPaidError",
        "Payment",
        "SandboxWallet",
        "Wallet",
        "sandbox_wallet",
    ],
}

if TYPE_CHECKING:
    from automorph_sdk.client.wallet import (
        ManualWallet as ManualWallet,
        NotPaidError as NotPaidError,
        Payment as Payment,
        SandboxWallet as SandboxWallet,
        Wallet as Wallet,
        sandbox_wallet as sandbox_wallet,
    )
    from automorph_sdk.jobs.bids import Bid as Bid
    from automorph_sdk.jobs.blocking import SyncJob as SyncJob, hire_sync as hire_sync
    from automorph_sdk.jobs.house import house_sellers as house_sellers
    from automorph_sdk.jobs.job import Job as Job, hire as hire
    from automorph_sdk.jobs.offers import Task as Task
    from automorph_sdk.jobs.records import JobRecord as JobRecord
    from automorph_sdk.jobs.seller import Seller as Seller
    from automorph_sdk.jobs.store import JobStore as JobStore
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
