"""Budgets as their owner sees them: what is left, what is held, and corrections."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import context
from automorph_sdk.guard.budgets.ledger import MAIN, Account, Ledger, rows_where
from automorph_sdk.guard.call import Stage, job_id, new_id, payment, whole_amount
from automorph_sdk.guard.controls import Controls
from automorph_sdk.guard.recorder import Recorder
from automorph_sdk.store import Store

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Budget


class BudgetStatus(NamedTuple):
    """Spending includes reservations. `left` is the room under `per_day` and `total`; None is no limit."""

    unit: str
    per_call: int | None
    per_day: int | None
    total: int | None
    spent_day: int
    spent_total: int
    left: int | None


class Reservation(NamedTuple):
    """A spend whose outcome is not known, or the unspent hold of a job."""

    id: str
    action: str
    stage: Stage
    amount: int
    unit: str
    job: str | None
    run: str | None
    at: float


class Budgets:
    def __init__(self, store: Store, recorder: Recorder, controls: Controls) -> None:
        self._store = store
        self._recorder = recorder
        self._controls = controls

    def status(self, scope: str = MAIN, limits: Iterable["Budget"] = ()) -> list[BudgetStatus]:
        """A line per unit with a budget or any spending.

        `limits` are those of the extra budget called `scope`, or stand in where no policy is in force.
        """
        self._controls.refresh()
        rulebook = self._controls.rulebook
        budgets = rulebook.budgets if scope == MAIN and rulebook.policy else {b.unit: b for b in limits}
        lines = []
        with self._store.transaction() as tx:  # An account and its rows must be read at one moment.
            used = tx.query("SELECT unit FROM guard_accounts WHERE scope = ?", (scope,))
            for unit in sorted({*budgets, *(unit for (unit,) in used)}):
                account, budget = Account(tx, scope, unit, time.time()), budgets.get(unit)
                caps = (budget.per_call, budget.per_day, budget.total) if budget else (None, None, None)
                spent = (account.day, account.total)
                room = [
                    max(0, cap - used) for cap, used in zip(caps[1:], spent, strict=True) if cap is not None
                ]
                lines.append(BudgetStatus(unit, *caps, *spent, min(room, default=None)))
        return lines

    def history(
        self, unit: str, *, hours: float = 24, buckets: int = 24, scope: str = MAIN
    ) -> list[tuple[float, int]]:
        """Spending over the last `hours`, oldest first, as (start in Unix seconds, amount)."""
        if not (hours > 0 and 0 < buckets <= 10_000):
            raise InvalidArgumentsError("a history needs hours above 0, and 1 to 10,000 buckets")
        start, width = time.time() - hours * 3600, hours * 3600 / buckets
        sums = [0] * buckets
        recent = "SELECT at, amount FROM guard_spends WHERE scope = ? AND unit = ? AND at > ?"
        for at, amount in self._store.query(recent, (scope, payment((0, unit)).unit, start)):
            sums[min(int((at - start) / width), buckets - 1)] += int(amount)
        return [(start + index * width, amount) for index, amount in enumerate(sums)]

    def reservations(self, run: str | None = None) -> list[Reservation]:
        return [
            Reservation(row.id, row.action, row.stage, row.amount, row.unit, row.job, row.run, row.at)
            for row in rows_where(self._store, "is_open = 1")
            if row.scope == MAIN and run in (None, row.run)
        ]

    def settle(self, reservation: str, job: str | None = None) -> None:
        """State that a call with an unknown outcome ran. For a request, `job` is the id that it was given."""
        with self._correcting("settle", reservation=reservation, job=job) as ledger:
            ledger.settle(self._open(reservation), job_id(job))

    def free(self, reservation: str) -> None:
        """State that a call with an unknown outcome did not run."""
        with self._correcting("free", reservation=reservation) as ledger:
            ledger.free(self._open(reservation))

    def hold(self, job: str, amount: int, unit: str) -> None:
        """Count a job that was posted without this store, so that it can be funded and released."""
        spend = payment((amount, unit), job)._replace(stage="request")
        self._controls.refresh()
        with self._correcting("hold", **spend._asdict()) as ledger:
            if rows_where(self._store, "job = ?", spend.job):
                raise InvalidArgumentsError(f"the job {job} is counted already", code="job_known")
            scopes = {MAIN: self._controls.rulebook.budgets, **context.current.get().budgets}
            ledger.reserve(new_id(), "hold", context.current.get().run, spend, scopes)

    def funded(self, job: str, amount: int, unit: str, fee: int = 0) -> None:
        """State what a job's escrow holds, as the answer to its funding does."""
        spend, fee = payment((amount, unit), job), whole_amount(fee)
        with self._correcting("funded", job=job, amount=spend.amount, unit=unit, fee=fee) as ledger:
            scopes = (MAIN, *context.current.get().budgets)
            ledger.fund(new_id(), str(spend.job), str(spend.unit), whole_amount(amount), fee, scopes)

    def close_job(self, job: str, refunded: int | None = None) -> None:
        """Free what is left of the hold of a job that has ended, and give back what was `refunded`."""
        with self._correcting("close", job=job, refunded=refunded) as ledger:
            ledger.close(str(job_id(job)))
            if refunded is not None:
                ledger.refund(new_id(), str(job_id(job)), whole_amount(refunded))

    def _open(self, reservation: str) -> str:
        if not (rows := rows_where(self._store, "id = ? AND is_open = 1", reservation.strip().lower())):
            raise InvalidArgumentsError(
                f"there is no open reservation {reservation!r}",
                code="not_found",
                hint="`automorph budget` lists them.",
            )
        return rows[0].id

    @contextmanager
    def _correcting(self, change: str, **facts: object) -> Iterator[Ledger]:
        with self._store.transaction(durable=True) as tx:
            yield Ledger(tx)
            self._recorder.write("budget", {"change": change, **facts}, context.current.get().run)
