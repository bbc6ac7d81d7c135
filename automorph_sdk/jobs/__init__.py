"""Whole jobs: hire in one call, sell with one function, resume after a crash. Names load on first use."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "buyer.bids": ["Bid"],
    "buyer.blocking": ["SyncJob", "hire_sync"],
    "samples.sellers": ["house_sellers"],
    "buyer.job": ["Job", "hire"],
    "seller.offers": ["Task"],
    "records": ["JobRecord"],
    "seller.seller": ["Seller"],
    "store": ["JobStore"],
    ".money.wallet": [
        "ManualWallet",
        "NotPaidError",
        "Payment",
        "SandboxWallet",
        "Wallet",
        "sandbox_wallet",
    ],
}

if TYPE_CHECKING:
    from automorph_sdk.jobs.buyer.bids import Bid as Bid
    from automorph_sdk.jobs.buyer.blocking import SyncJob as SyncJob, hire_sync as hire_sync
    from automorph_sdk.jobs.buyer.job import Job as Job, hire as hire
    from automorph_sdk.jobs.records import JobRecord as JobRecord
    from automorph_sdk.jobs.samples.sellers import house_sellers as house_sellers
    from automorph_sdk.jobs.seller.offers import Task as Task
    from automorph_sdk.jobs.seller.seller import Seller as Seller
    from automorph_sdk.jobs.store import JobStore as JobStore
    from automorph_sdk.money.wallet import (
        ManualWallet as ManualWallet,
        NotPaidError as NotPaidError,
        Payment as Payment,
        SandboxWallet as SandboxWallet,
        Wallet as Wallet,
        sandbox_wallet as sandbox_wallet,
    )
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
