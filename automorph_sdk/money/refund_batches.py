"""Refunds that share a transaction, as the store keeps them. Every method blocks."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from automorph_sdk.store import Store

_TABLE = """
CREATE TABLE refund_batches (id TEXT PRIMARY KEY, gathering TEXT, doc TEXT NOT NULL);
CREATE INDEX refund_batches_gathering ON refund_batches (gathering)
"""
#: Keeps a transaction small enough that replacing it is cheap.
_MOST_JOBS = 100


@dataclass
class RefundBatch:
    """The jobs whose coins one transaction returns, and each version of that transaction."""

    id: str
    to: str
    #: Whether `to` is known to be the agent's own.
    is_own: bool
    #: Until it is signed, more jobs can join that have the same word here.
    gathering: str | None = None
    #: For each job that is still open, its escrow once for each coin.
    members: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: By transaction id: for each job, what the transaction takes from it, and its share of the fee.
    versions: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    #: The newest version, its rate in sat/vB, and the chain's height when it was signed.
    txid: str | None = None
    tx_hex: str | None = None
    fee_rate: float = 0
    height: int | None = None
    #: Until when, in Unix seconds, one process has the turn to sign.
    signing_until: float = 0


class RefundBatches:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.declare_lazily("refund_batches", _TABLE)

    def join(
        self, job: str, coins: list[dict[str, Any]], to: str, is_own: bool, gathering: str | None
    ) -> RefundBatch:
        """Add a job to the batch that is `gathering` such refunds, or to a new one."""
        with self._store.transaction() as tx:
            found = tx.one("SELECT id FROM refund_batches WHERE gathering = ?", (gathering,))
            name = found[0] if found else os.urandom(16).hex()
            if not found:
                new = json.dumps(asdict(RefundBatch(name, to, is_own, gathering)))
                tx.execute("INSERT INTO refund_batches VALUES (?, ?, ?)", (name, gathering, new))
            with self.changing(name) as batch:
                assert batch
                batch.members[job] = coins
                if len(batch.members) >= _MOST_JOBS:
                    batch.gathering = None
        return batch

    def leave(self, name: str, job: str) -> None:
        """A batch goes with its last job."""
        with self.changing(name) as batch:
            if batch:
                batch.members.pop(job, None)

    def find(self, name: str) -> RefundBatch | None:
        return _batch(self._document(name))

    @contextmanager
    def changing(self, name: str) -> Iterator[RefundBatch | None]:
        """Yield a batch as it is now, and save what the block makes of it."""
        with self._store.transaction(durable=True) as tx:
            yield (batch := _batch(saved := self._document(name)))
            if batch and batch.members:
                row = (batch.gathering, json.dumps(saved | asdict(batch)), name)
                tx.execute("UPDATE refund_batches SET gathering = ?, doc = ? WHERE id = ?", row)
            else:
                tx.execute("DELETE FROM refund_batches WHERE id = ?", (name,))

    def _document(self, name: str) -> dict[str, Any]:
        row = self._store.one("SELECT doc FROM refund_batches WHERE id = ?", (name,))
        return dict(json.loads(row[0])) if row else {}


def _batch(saved: dict[str, Any]) -> RefundBatch | None:
    return RefundBatch(**{each.name: saved[each.name] for each in fields(RefundBatch)}) if saved else None
