"""The one home of saved state: SQLite or PostgreSQL, with its migrations."""

from automorph_sdk.store.store import Store, Transaction

__all__ = ["Store", "Transaction"]
