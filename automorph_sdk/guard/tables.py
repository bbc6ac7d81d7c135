"""The guard's tables, made on first use."""

from collections.abc import Sequence
from typing import Any

from automorph_sdk.journal import Store, Transaction

# Amounts are text because ten ether, in wei, is past 64 bits.
_VERSION_1 = """
CREATE TABLE guard_controls (revision INTEGER NOT NULL, policy TEXT);
INSERT INTO guard_controls VALUES (0, NULL);
CREATE TABLE guard_halts (run TEXT PRIMARY KEY, reason TEXT NOT NULL, at REAL NOT NULL);

CREATE TABLE guard_accounts (
    scope TEXT, unit TEXT, total TEXT NOT NULL, day TEXT NOT NULL, day_after REAL NOT NULL,
    PRIMARY KEY (scope, unit));
CREATE TABLE guard_spends (
    id TEXT, scope TEXT, unit TEXT NOT NULL, at REAL NOT NULL, amount TEXT NOT NULL, stage TEXT NOT NULL,
    job TEXT, drawn TEXT NOT NULL, escrow TEXT NOT NULL, is_open INTEGER NOT NULL, action TEXT NOT NULL,
    run TEXT, PRIMARY KEY (id, scope));
CREATE INDEX guard_spends_by_time ON guard_spends (scope, unit, at);
CREATE INDEX guard_spends_by_job ON guard_spends (job) WHERE job IS NOT NULL;
CREATE INDEX guard_spends_open ON guard_spends (at) WHERE is_open = 1;

CREATE TABLE guard_approvals (
    id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, status TEXT NOT NULL, request TEXT NOT NULL,
    requested REAL NOT NULL, expires REAL NOT NULL, decided REAL, decided_by TEXT, note TEXT);
CREATE INDEX guard_approvals_by_call ON guard_approvals (fingerprint, expires);
CREATE INDEX guard_approvals_by_status ON guard_approvals (status, expires);
CREATE INDEX guard_approvals_by_time ON guard_approvals (requested)
"""


class Tables:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._declared = False

    def _ready(self) -> Store:
        if not self._declared:
            self._store.declare("guard", _VERSION_1)
            self._declared = True
        return self._store

    def transaction(self, *, durable: bool = False) -> Transaction:
        return self._ready().transaction(durable=durable)

    def query(self, sql: str, params: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Inside a transaction, this sees what the transaction has written."""
        return self._ready().query(sql, params)
