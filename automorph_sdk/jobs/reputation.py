"""Our own record of each seller. The marketplace's ratings are unsigned, and easy to inflate.

Every method blocks.
"""

import builtins
import os
import time
from itertools import takewhile
from typing import Literal, NamedTuple

from automorph_sdk.jobs.records import PurchaseRecord
from automorph_sdk.jobs.tables import searchable
from automorph_sdk.store import Store

#: `late` is a job that ran out of time or that the seller reported as failed. `excused` is a rejection for
#: which the check is the likelier fault.
Outcome = Literal["accepted", "rejected", "late", "excused"]

#: A seller keeps failing if, of our latest jobs with it, this many failed and fewer were accepted.
_FAILURES, _LATEST, _REMEMBERED_SECONDS = 3, 10, 30 * 86_400
_LONGEST_RUN = 1000
_TABLES = """
CREATE TABLE seller_outcomes (
    job TEXT PRIMARY KEY, agent TEXT NOT NULL, seller TEXT NOT NULL, outcome TEXT NOT NULL, at REAL NOT NULL,
    judge TEXT);
CREATE INDEX seller_outcomes_by_seller ON seller_outcomes (agent, seller, at);
CREATE INDEX seller_outcomes_by_judge ON seller_outcomes (judge, at) WHERE judge IS NOT NULL;
CREATE TABLE seller_totals (
    agent TEXT NOT NULL, seller TEXT NOT NULL, chain TEXT NOT NULL, name TEXT NOT NULL,
    accepted INTEGER NOT NULL, rejected INTEGER NOT NULL, late INTEGER NOT NULL, paid TEXT NOT NULL,
    last_at REAL NOT NULL, PRIMARY KEY (agent, seller, chain))
"""


class SellerRecord(NamedTuple):
    """How our jobs with one seller on one chain have ended. `paid` is the sum of the accepted prices."""

    agent: str
    seller: str
    chain: str
    name: str = ""
    accepted: int = 0
    rejected: int = 0
    late: int = 0
    paid: int = 0
    last_at: float = 0
    #: Whether it keeps failing us, so that its bids are passed over by default.
    failing: bool = False

    @property
    def mean_price(self) -> int | None:
        return self.paid // self.accepted if self.accepted else None

    def __str__(self) -> str:
        counts = {"accepted": self.accepted, "rejected": self.rejected, "late": self.late}
        return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "new to us"


class SellerRecords:
    """How this store's jobs with each seller have ended. Every method blocks."""

    def __init__(self, store: Store | str | os.PathLike[str]) -> None:
        self._store = store if isinstance(store, Store) else Store(store)
        self._store.declare("sellers", _TABLES)

    def list(
        self, limit: int = 100, *, offset: int = 0, agent: str | None = None
    ) -> builtins.list[SellerRecord]:
        """Return the sellers that we have hired, the latest first."""
        page = f"ORDER BY last_at DESC LIMIT {max(0, int(limit))} OFFSET {max(0, int(offset))}"
        return self._select(f"WHERE agent = ? {page}", agent) if agent else self._select(page)

    def get(self, agent: str, seller: str, chain: str) -> SellerRecord:
        found = self._select("WHERE agent = ? AND seller = ? AND chain = ?", agent, searchable(seller), chain)
        return found[0] if found else SellerRecord(agent, searchable(seller), chain)

    def _select(self, clauses: str, *params: object) -> builtins.list[SellerRecord]:
        rows = [
            SellerRecord(*row) for row in self._store.query(f"SELECT * FROM seller_totals {clauses}", params)
        ]
        return [row._replace(paid=int(row.paid), failing=self._is_failing(row)) for row in rows]

    def _is_failing(self, record: SellerRecord) -> bool:
        if record.rejected + record.late < _FAILURES:
            return False
        latest = self._store.query(
            "SELECT outcome FROM seller_outcomes WHERE agent = ? AND seller = ? AND at > ? "
            f"AND outcome != 'excused' ORDER BY at DESC LIMIT {_LATEST}",
            (record.agent, record.seller, time.time() - _REMEMBERED_SECONDS),
        )
        accepted = latest.count(("accepted",))
        return len(latest) - accepted >= max(_FAILURES, accepted + 1)

    def outcome(self, job_id: str) -> Outcome | None:
        row = self._store.one("SELECT outcome FROM seller_outcomes WHERE job = ?", (job_id,))
        return row[0] if row else None

    def note(self, job: PurchaseRecord, outcome: Outcome, judge: str | None = None) -> None:
        """Record how a job went, in place of what was recorded for it. `judge` names the check that ruled."""
        seller, now = searchable(job.provider or ""), time.time()
        with self._store.transaction() as tx:
            earlier = self.outcome(job.id)
            if earlier == outcome or (earlier and outcome == "late"):
                return
            # A result that is rejected again after a person has looked into the check is the seller's fault.
            judge = None if earlier == "excused" and outcome == "rejected" else judge
            tx.execute("DELETE FROM seller_outcomes WHERE job = ?", (job.id,))
            row = (job.id, job.agent, seller, outcome, now, judge)
            tx.execute("INSERT INTO seller_outcomes VALUES (?, ?, ?, ?, ?, ?)", row)
            before = self.get(job.agent, seller, job.chain)
            counts = [
                getattr(before, name) + (outcome == name) - (earlier == name)
                for name in ("accepted", "rejected", "late")
            ]
            paid = before.paid + (job.price or 0) * (outcome == "accepted")
            name = (job.provider_name or "").replace("\0", " ").encode(errors="replace").decode()
            tx.execute("DELETE FROM seller_totals WHERE agent = ? AND seller = ? AND chain = ?", before[:3])
            totals = (*before[:3], name, *counts, str(paid), now)
            tx.execute("INSERT INTO seller_totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", totals)

    def rejected_in_a_row(self, judge: str) -> dict[str, str]:
        """Return the jobs that this check has rejected since it last accepted one, each with its seller."""
        latest = self._store.query(
            "SELECT job, seller, outcome FROM seller_outcomes WHERE judge = ? ORDER BY at DESC LIMIT ?",
            (judge, _LONGEST_RUN),
        )
        return {job: seller for job, seller, _ in takewhile(lambda row: row[2] == "rejected", latest)}
