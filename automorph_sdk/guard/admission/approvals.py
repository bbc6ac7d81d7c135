"""The queue of calls that wait for a person."""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from automorph_sdk.actions.own import HIRE
from automorph_sdk.common.commands import command_line
from automorph_sdk.errors import ApprovalDeniedError, ErrorCode, InvalidArgumentsError, StoreError
from automorph_sdk.guard.admission import previews
from automorph_sdk.guard.call import full_id, new_id
from automorph_sdk.guard.policy.review import ApprovedHire
from automorph_sdk.guard.recorder import Recorder
from automorph_sdk.journal.redaction import MAX_DATA
from automorph_sdk.store import Store

MAX_PENDING = 10_000
#: How often a call that waits says so.
HEARTBEAT_SECONDS = 5
_NO_LIMIT = 2**62

Status = Literal["pending", "approved", "used", "denied", "expired", "withdrawn"]
_LIVE = ("pending", "approved")


class ApprovalPendingError(ApprovalDeniedError):
    """The call needs approval, and was told not to wait. Repeat it once a person has approved it."""

    code: ErrorCode = "approval_pending"
    approval_id: str


class Approval(NamedTuple):
    """A request for approval. Its `arguments` are redacted as in the journal. Times are Unix seconds."""

    id: str
    status: Status
    action: str
    arguments: dict[str, Any]
    spend: dict[str, Any] | None
    reasons: list[str]
    risk: int
    risk_reasons: list[str]
    details: dict[str, Any]
    run: str | None
    requested: float
    expires: float
    decided: float | None
    decided_by: str | None
    note: str | None
    #: What a job may pay in fees, on top of its `spend`.
    fees: int = 0
    #: Whether some process has lately been waiting for the answer, and so would act on it.
    is_awaited: bool = False

    def denial(self) -> ApprovalDeniedError:
        """The error for a call whose request was denied, or lapsed."""
        if self.status == "denied":
            return ApprovalDeniedError(
                f"{self.decided_by} denied {self.action}{f': {self.note}' if self.note else ''}"
            )
        seconds = self.expires - self.requested
        return ApprovalDeniedError(
            f"nobody approved {self.action} within {seconds:.6g} s", code="approval_timeout"
        )


class Statistics(NamedTuple):
    """Counts of requests by status. `approved` is those not used yet. A wait runs from request to answer."""

    pending: int
    approved: int
    used: int
    denied: int
    expired: int
    withdrawn: int
    mean_wait_seconds: float | None


class Approvals:
    """The requests for approval. With `show_previews`, an open one has its private text filled in."""

    def __init__(self, store: Store, recorder: Recorder, *, show_previews: bool = True) -> None:
        self._show_previews = show_previews
        self._store = store
        self._recorder = recorder

    def pending(self, limit: int | None = None) -> list[Approval]:
        """The calls that wait for an answer, oldest first."""
        waiting = "WHERE status = 'pending' AND expires > ? ORDER BY requested LIMIT ?"
        return self._select(waiting, time.time(), _NO_LIMIT if limit is None else max(0, limit))

    def count_pending(self) -> int:
        waiting = "SELECT COUNT(*) FROM guard_approvals WHERE status = 'pending' AND expires > ?"
        return int(self._store.query(waiting, (time.time(),))[0][0])

    def recent(
        self, limit: int = 50, *, before: float | None = None, run: str | None = None
    ) -> list[Approval]:
        """Requests in any state, newest first. `before` is the `requested` of the last of a previous page."""
        filters = {"requested < ?": before, "run = ?": run}
        given = {condition: value for condition, value in filters.items() if value is not None}
        where = " AND ".join(["1 = 1", *given])
        return self._select(f"WHERE {where} ORDER BY requested DESC LIMIT ?", *given.values(), max(0, limit))

    def get(self, approval_id: str) -> Approval:
        """Return the request with this id, or this start of an id."""
        start = approval_id.strip().lower()
        rows = self._select("WHERE id >= ? ORDER BY id LIMIT 2", start) if start.isalnum() else []
        found = {approval.id: approval for approval in rows}
        return found[full_id(approval_id, found, "approval", f"`{self.command()}` lists them.")]

    def status_of(self, approval_id: str) -> Status:
        """Cheaper than `get`, which reads the arguments. A request that was pruned has expired."""
        found = self._store.one("SELECT status, expires FROM guard_approvals WHERE id = ?", (approval_id,))
        return _as_of_now(*found) if found else "expired"

    def mark_awaited(self, approval_ids: Iterable[str]) -> None:
        """Say that this process would act on these answers. It holds for 15 seconds."""
        if ids := sorted(approval_ids):
            with suppress(StoreError), self._store.time_limit(1), self._store.transaction() as tx:
                for approval_id in ids:
                    tx.execute(
                        "UPDATE guard_approvals SET awaited = ? WHERE id = ?", (time.time(), approval_id)
                    )

    def command(self, *words: str) -> str:
        """Return `automorph approvals WORDS`, as a person must type it to reach this store."""
        return command_line("approvals", *words, store=self._store.location)

    def prune(self, before: float) -> int:
        """Delete the requests that lapsed before that Unix time, and return how many."""
        with self._store.transaction() as tx:
            return tx.execute("DELETE FROM guard_approvals WHERE expires < ?", (min(before, time.time()),))

    def approve(self, approval_id: str, *, by: str | None = None, note: str | None = None) -> Approval:
        """Let that one call through, once."""
        return self._answer(approval_id, "approved", by, note)

    def deny(self, approval_id: str, *, by: str | None = None, note: str | None = None) -> Approval:
        """Refuse a pending call, or take back an approval that has not been used."""
        return self._answer(approval_id, "denied", by, note)

    def statistics(self) -> Statistics:
        counts = dict.fromkeys(Statistics._fields[:-1], 0)
        answered, waited = 0, 0.0
        for status, count, lapsed, answers, wait in self._store.query(
            "SELECT status, COUNT(*), SUM(CASE WHEN expires <= ? THEN 1 ELSE 0 END), COUNT(decided), "
            "SUM(decided - requested) FROM guard_approvals GROUP BY status",
            (time.time(),),
        ):
            expired = lapsed if status in _LIVE else 0
            counts[status] += count - expired
            counts["expired"] += expired
            answered, waited = answered + answers, waited + (wait or 0)
        return Statistics(**counts, mean_wait_seconds=waited / answered if answered else None)

    def _answer(self, approval_id: str, answer: Status, by: str | None, note: str | None) -> Approval:
        with self._store.transaction(durable=True) as tx:
            approval, now = self.get(approval_id), time.time()
            if approval.status == answer or approval.status not in _LIVE:
                raise InvalidArgumentsError(
                    f"the request {approval.id} is {approval.status} already",
                    code="not_pending",
                    hint=f"`{self.command()}` lists the requests that wait for an answer.",
                )
            # An answer given at the last moment lasts as long as the request did.
            expires = now + approval.expires - (approval.decided or approval.requested)
            by = by or user_name()
            tx.execute(
                "UPDATE guard_approvals SET status = ?, expires = ?, decided = ?, decided_by = ?, note = ? "
                "WHERE id = ?",
                (answer, expires, now, by, note, approval.id),
            )
            facts = {
                "approval": approval.id,
                "action": approval.action,
                "status": answer,
                "by": by,
                "note": note,
            }
            self._recorder.write("approval", facts, approval.run)
            self._store.notify("approvals", approval.id)
            return self.get(approval.id)

    def _select(self, clauses: str, *params: object) -> list[Approval]:
        columns = "id, status, request, awaited, requested, expires, decided, decided_by, note"
        found, lately = [], time.time() - 3 * HEARTBEAT_SECONDS
        for approval_id, status, text, awaited, *times in self._store.query(
            f"SELECT {columns} FROM guard_approvals {clauses}", params
        ):
            request, status = json.loads(text), _as_of_now(status, times[1])
            if self._show_previews and status in _LIVE:
                request["details"] = previews.filled_in(self._store, request["details"])
            shown = [request.get(name) for name in Approval._fields[2:10]]
            is_awaited = status in _LIVE and (awaited or 0) > lately
            found.append(
                Approval._make([approval_id, status, *shown, *times, request.get("fees", 0), is_awaited])
            )
        return found


class Queue(Approvals):
    """The approval queue as the guard uses it, to add, find and end requests."""

    def find(self, fingerprint: str) -> Approval | None:
        unspent = "fingerprint = ? AND expires > ? AND status IN ('pending', 'approved', 'denied')"
        return next(
            iter(self._select(f"WHERE {unspent} ORDER BY requested DESC", fingerprint, time.time())), None
        )

    def request(
        self,
        fingerprint: str,
        facts: Mapping[str, Any],
        run: str | None,
        timeout: float,
        secret: tuple[str, ...],
        *,
        anew: bool = False,
    ) -> Approval:
        """Ask a person, unless the call has been asked about. With `anew`, a denial does not count."""
        approval_id, now = new_id(), time.time()
        with self._store.transaction() as tx:
            if (existing := self.find(fingerprint)) and not (anew and existing.status == "denied"):
                return existing
            if (waiting := self.count_pending()) >= MAX_PENDING:
                raise ApprovalDeniedError(f"{waiting:,} calls wait for approval already", code="queue_full")
            self._recorder.write("approval_requested", {"approval": approval_id, **facts}, run, secret)
            [entry] = self._recorder.journal.newest(limit=1)  # The queue shows no more than the journal does.
            if "omitted" in entry.data:
                raise ApprovalDeniedError(
                    f"the call is over {MAX_DATA >> 20} MiB, which is too large for a person to review",
                    code="too_large",
                    hint="Nothing was run. Send less at a time.",
                )
            redacted = {name: entry.data.get(name, {}) for name in ("arguments", "details")}
            request = json.dumps({**facts, **redacted, "run": run})
            tx.execute(
                "INSERT INTO guard_approvals VALUES (?, ?, 'pending', ?, ?, ?, NULL, NULL, NULL, ?, ?)",
                (approval_id, fingerprint, request, now, now + timeout, run, now),
            )
            approval = self.get(approval_id)
        self._recorder.notify("approval_requested", approval._asdict() | redacted)
        return approval

    def hire(self, approval_id: str) -> ApprovedHire | None:
        """Return what the approval covers, if it let a hire through."""
        found = self._store.one(
            "SELECT request FROM guard_approvals WHERE id = ? AND status = 'used'", (approval_id,)
        )
        request = json.loads(found[0]) if found else {}
        if request.get("action") != HIRE.name or not (spend := request.get("spend")):
            return None
        return ApprovedHire(
            spend["amount"] + request.get("fees", 0), spend["unit"], request.get("grounds", ())
        )

    def end(self, approval_id: str, status: Status) -> None:
        with self._store.transaction() as tx:
            live = "id = ? AND status IN ('pending', 'approved')"
            lapsed = status == "withdrawn" and self.status_of(approval_id) == "expired"
            tx.execute(
                f"UPDATE guard_approvals SET status = ? WHERE {live}",
                ("expired" if lapsed else status, approval_id),
            )


def _as_of_now(status: Status, expires: float) -> Status:
    return "expired" if status in _LIVE and expires <= time.time() else status


def user_name() -> str:
    """Who runs this process, for the record of an answer."""
    import getpass

    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return "unknown"
