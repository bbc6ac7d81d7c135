"""Jobs in the store, and the leases that give each to one worker at a time. Every method blocks."""

import builtins
import json
import os
import socket
import time
from typing import Any

from automorph_sdk.errors import JobError
from automorph_sdk.jobs.records import JobRecord, Role
from automorph_sdk.store import Store

LEASE_SECONDS = 30.0

_TABLES = """
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, agent TEXT NOT NULL, role TEXT NOT NULL, request_id TEXT, bid_end TEXT,
    finished INTEGER NOT NULL, created REAL NOT NULL, holder TEXT, held_until REAL, doc TEXT NOT NULL);
CREATE INDEX jobs_by_age ON jobs (created);
CREATE INDEX jobs_by_request ON jobs (request_id);
CREATE INDEX jobs_by_bid_end ON jobs (bid_end);
CREATE INDEX jobs_unfinished ON jobs (created) WHERE finished = 0;
CREATE TABLE job_results (id TEXT PRIMARY KEY, doc TEXT NOT NULL)
"""
_SHORTEST_PREFIX = 4


def new_holder() -> str:
    return f"{os.urandom(8).hex()} {os.getpid()} {socket.gethostname()}"


def _has_died(holder: str) -> bool:
    """Whether the holder was a process of this host that is gone. A wrong yes only costs it the lease."""
    _, pid, host = holder.split(" ", 2)
    if host != socket.gethostname() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class JobStore:
    def __init__(self, store: Store | str | os.PathLike[str]) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self.store.declare("jobs", _TABLES)

    def list(
        self,
        limit: int | None = 50,
        *,
        before: float | None = None,
        role: Role | None = None,
        agent: str | None = None,
        unfinished: bool = False,
    ) -> builtins.list[JobRecord]:
        """Return jobs, newest first. `before` is the `created` of the last job of the previous page."""
        filters = {"created < ?": before, "role = ?": role, "agent = ?": agent}
        given = {condition: value for condition, value in filters.items() if value is not None}
        where = " AND ".join(["finished = 0" if unfinished else "1 = 1", *given])
        most = "" if limit is None else f"LIMIT {max(0, int(limit))}"
        return self._select(f"{where} ORDER BY created DESC {most}", *given.values())

    def get(self, name: str, *, agent: str | None = None) -> JobRecord:
        """Return the job with this id, this start of an id, or this request id."""
        name = name.strip()
        found = []
        if len(name) >= _SHORTEST_PREFIX and name.isprintable():
            where = "id BETWEEN ? AND ? OR request_id IN (?, ?) LIMIT 20"
            found = self._select(where, name.lower(), name.lower().ljust(64, "f"), name, name.lower())
        found = [record for record in found if agent in (None, record.agent)]
        if len(found) != 1:
            raise JobError(
                f"{'several jobs match' if found else 'there is no job'} {name!r:.80}",
                code="no_job",
                hint="`automorph jobs` lists the ids.",
            )
        return found[0]

    def find(self, job_id: str) -> JobRecord | None:
        return next(iter(self._select("id = ?", job_id)), None)

    def result(self, job_id: str) -> Any:
        """Return the job's result, or None while it has none."""
        row = self.store.one("SELECT doc FROM job_results WHERE id = ?", (job_id,))
        return json.loads(row[0]) if row else None

    def _select(self, where: str, *params: object) -> builtins.list[JobRecord]:
        rows = self.store.query(f"SELECT doc FROM jobs WHERE {where}", params)
        return [JobRecord.from_json(doc) for (doc,) in rows]

    def add(self, record: JobRecord) -> bool:
        """Save a new job, unless one has its id."""
        row = (record.id, record.agent, record.role, record.request_id, record.created, record.to_json())
        with self.store.transaction() as tx:
            columns = "id, agent, role, request_id, created, doc, finished"
            insert = f"INSERT INTO jobs ({columns}) VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO NOTHING"
            return bool(tx.execute(insert, row))

    def claim_bid_end(self, job_id: str, moment: str) -> bool:
        """Make this end of bidding the job's own, unless another job has it."""
        with self.store.transaction() as tx:
            if tx.one("SELECT 1 FROM jobs WHERE bid_end = ?", (moment,)):
                return False
            return bool(tx.execute("UPDATE jobs SET bid_end = ? WHERE id = ?", (moment, job_id)))

    def acquire(self, job_id: str, holder: str) -> JobRecord:
        """Take the job's lease, and return the job as it is now."""
        with self.store.transaction() as tx:
            row = tx.one("SELECT holder, held_until, doc FROM jobs WHERE id = ?", (job_id,))
            if row is None:
                raise JobError(f"there is no job {job_id}", code="no_job")
            earlier, until, doc = row
            if earlier and until > time.time() and not _has_died(earlier):
                raise JobError(
                    f"job {job_id} is in the hands of process {' on '.join(earlier.split(' ', 2)[1:])}",
                    code="job_busy",
                    hint=f"Let it finish. If it has died, the job is free within {LEASE_SECONDS:g} s.",
                )
            tx.execute(
                "UPDATE jobs SET holder = ?, held_until = ? WHERE id = ?",
                (holder, time.time() + LEASE_SECONDS, job_id),
            )
        return JobRecord.from_json(doc)

    def renew(self, job_id: str, holder: str) -> None:
        """Extend the lease, or raise if another worker has taken the job since."""
        with self.store.transaction() as tx:
            extend = "UPDATE jobs SET held_until = ? WHERE id = ? AND holder = ?"
            if not tx.execute(extend, (time.time() + LEASE_SECONDS, job_id, holder)):
                raise JobError(f"another worker has taken over job {job_id}", code="lease_lost")

    def release(self, job_id: str, holder: str) -> None:
        with self.store.transaction() as tx:
            tx.execute("UPDATE jobs SET holder = NULL WHERE id = ? AND holder = ?", (job_id, holder))

    def save(self, record: JobRecord, holder: str, result: str | None, durable: bool) -> None:
        """Replace the job and, if given, the JSON text of its result."""
        with self.store.transaction(durable=durable) as tx:
            self.renew(record.id, holder)
            tx.execute(
                "UPDATE jobs SET request_id = ?, finished = ?, doc = ? WHERE id = ?",
                (record.request_id, int(record.finished), record.to_json(), record.id),
            )
            if result is not None:
                tx.execute(
                    "INSERT INTO job_results VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET doc = excluded.doc",
                    (record.id, result),
                )

    def remove(self, job_id: str, holder: str) -> None:
        with self.store.transaction() as tx:
            tx.execute("DELETE FROM jobs WHERE id = ? AND holder = ?", (job_id, holder))
