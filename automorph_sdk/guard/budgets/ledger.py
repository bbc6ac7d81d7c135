"""The accounts behind budgets. A `Ledger` lives for one transaction.

A scope is the policy's budgets (`MAIN`) or one extra budget, and each keeps its own rows. A job counts as
its payments plus what is left of its hold. Paying moves money from the hold to a row with today's date, so
old holds cannot be saved up and all paid in one day.
"""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from automorph_sdk.errors import PolicyBlockError
from automorph_sdk.guard.call import Spend, Stage
from automorph_sdk.guard.context import Limits
from automorph_sdk.store import Store, Transaction

MAIN = ""
DAY = 86_400


class Row(NamedTuple):
    id: str
    scope: str
    unit: str
    at: float
    amount: int
    stage: Stage
    job: str | None
    #: The part of `amount` that came out of the job's hold.
    drawn: int
    #: The part of the job's cost that a refund gives back.
    escrow: int
    #: 1 while the call's outcome is unknown, and for a hold that is not used up.
    is_open: int
    action: str
    run: str | None


class Account:
    """Running sums, so that checking a budget costs the same however many spends are stored."""

    def __init__(self, source: Store | Transaction, scope: str, unit: str, now: float) -> None:
        found = source.query(
            "SELECT total, day, day_after FROM guard_accounts WHERE scope = ? AND unit = ?", (scope, unit)
        )
        total, day, after = found[0] if found else (0, 0, now - DAY)
        self.total, self.day = int(total), int(day)
        #: Rows later than this are in `day`. It never moves back, even if the clock does.
        self.day_after: float = max(after, now - DAY)
        aged = "SELECT amount FROM guard_spends WHERE scope = ? AND unit = ? AND at > ? AND at <= ?"
        self.day -= sum(int(amount) for (amount,) in source.query(aged, (scope, unit, after, self.day_after)))


def rows_where(source: Store | Transaction, condition: str, *params: object) -> list[Row]:
    found = source.query(
        f"SELECT {', '.join(Row._fields)} FROM guard_spends WHERE {condition} ORDER BY at", params
    )
    rows = map(Row._make, found)
    return [
        row._replace(amount=int(row.amount), drawn=int(row.drawn), escrow=int(row.escrow)) for row in rows
    ]


def with_known_amount(store: Store, spend: Spend) -> Spend:
    """Fill in what a job is worth: what was paid for it or, before any payment, its hold."""
    rows = rows_where(store, "job = ? AND scope = ?", spend.job, MAIN)
    if not rows:
        return spend
    unit = max(rows, key=lambda row: (row.amount > 0, row.stage != "request")).unit
    rows = [row for row in rows if row.unit == unit]
    return spend._replace(amount=_paid(rows) or sum(row.amount for row in rows), unit=unit)


def _paid(rows: Iterable[Row]) -> int:
    return sum(row.amount for row in rows if row.stage != "request")


class Ledger:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._now = time.time()
        self._accounts: dict[tuple[str, str], Account] = {}

    def reserve(
        self, spend_id: str, action: str, run: str | None, spend: Spend, scopes: Mapping[str, Limits]
    ) -> None:
        """Count `spend` in every scope. Past a limit, raise; the transaction must then be undone."""
        if spend.amount is None or spend.unit is None:
            if any(limits or scope != MAIN for scope, limits in scopes.items()):
                raise PolicyBlockError(
                    f"{action} was not run: no budget can count job {spend.job}, whose cost is unknown",
                    code="unknown_amount",
                    hint="Nothing was sent. State the cost with `automorph budget hold JOB AMOUNT`.",
                )
            return
        job_rows = rows_where(self._tx, "job = ? AND unit = ?", spend.job, spend.unit) if spend.job else []
        for scope, limits in scopes.items():
            rows = [row for row in job_rows if row.scope == scope]
            amount = spend.amount if spend.is_new_money else max(0, spend.amount - _paid(rows))
            account = self._account(scope, spend.unit)
            day, total, drawn = account.day, account.total, 0
            if hold := next((row for row in rows if row.stage == "request"), None):
                drawn = min(amount, hold.amount)
                self._set(hold, hold.amount - drawn)
            unit, stage, job = spend.unit, spend.stage, spend.job
            self._add(Row(spend_id, scope, unit, self._now, amount, stage, job, drawn, 0, 1, action, run))

            owner = "the budget" if scope == MAIN else f"the budget {scope!r}"
            if budget := limits.get(spend.unit):
                single = amount if spend.is_new_money else amount - drawn
                for name, limit, before, after in (
                    ("per call", budget.per_call, 0, single),
                    ("per day", budget.per_day, day, account.day),
                    ("in total", budget.total, total, account.total),
                ):
                    if limit is not None and after > max(limit, before):
                        left = f", of which {max(0, limit - before):,} is left" if before else ""
                        raise _over_budget(
                            f"{action} needs {spend}, and {owner} allows {limit:,} {name}{left}"
                        )
            elif scope != MAIN and amount:
                raise _over_budget(f"{action} needs {spend}, and {owner} allows no {spend.unit}")

    def settle(self, spend_id: str, job: str | None = None, fee: int = 0) -> None:
        """The call ran. A request learns its `job`, and stays open as that job's hold."""
        for row in rows_where(self._tx, "id = ?", spend_id):
            if fee:
                self._set(row, row.amount + fee)
            self._tx.execute(
                "UPDATE guard_spends SET job = ?, is_open = ? WHERE id = ? AND scope = ?",
                (row.job or job, int(row.stage == "request" and row.amount > 0), spend_id, row.scope),
            )

    def free(self, spend_id: str) -> None:
        """The call did not run: what it drew goes back to the hold, and the rest to the budget."""
        for row in rows_where(self._tx, "id = ?", spend_id):
            self._remove(row)
            if row.drawn:
                held = "job = ? AND scope = ? AND unit = ? AND stage = 'request'"
                for hold in rows_where(self._tx, held, row.job, row.scope, row.unit)[:1]:
                    self._set(hold, hold.amount + row.drawn)

    def fund(self, spend_id: str, job: str, unit: str, escrow: int, fee: int, scopes: Iterable[str]) -> None:
        """The job's real cost is known. It replaces the hold and every estimate, but no payment."""
        rows = rows_where(self._tx, "job = ?", job)
        if any(row.stage == "refund" for row in rows):
            return
        for row in rows:
            if row.stage != "payment":
                self._remove(row)
        for scope in {*scopes, *(row.scope for row in rows)}:
            paid = _paid(row for row in rows if (row.scope, row.unit, row.stage) == (scope, unit, "payment"))
            unpaid = max(0, escrow + fee - paid)
            self._add(
                Row(spend_id, scope, unit, self._now, unpaid, "funding", job, 0, escrow, 0, "funding", None)
            )

    def close(self, job: str) -> None:
        for row in rows_where(self._tx, "job = ? AND stage = 'request'", job):
            self._remove(row)

    def refund(self, spend_id: str, job: str, amount: int | None = None) -> None:
        """Give back `amount`, or else the job's escrow, once. Fees stay spent."""
        self.close(job)
        rows = rows_where(self._tx, "job = ?", job)
        if any(row.stage == "refund" for row in rows):
            return
        for scope, unit in {(row.scope, row.unit) for row in rows if row.unit == rows[-1].unit}:
            paid = [row for row in rows if (row.scope, row.unit) == (scope, unit)]
            due = max(row.escrow for row in paid) if amount is None else amount
            if due:
                self._add(Row(spend_id, scope, unit, self._now, 0, "refund", job, 0, 0, 0, "refund", None))
            for row in paid:
                back = min(due, row.amount)
                self._set(row, row.amount - back)
                due -= back

    def _account(self, scope: str, unit: str) -> Account:
        if (scope, unit) not in self._accounts:
            self._accounts[scope, unit] = Account(self._tx, scope, unit, self._now)
        return self._accounts[scope, unit]

    def _count(self, row: Row, change: int) -> None:
        """Call this before changing the row, which the account may have yet to age out."""
        account = self._account(row.scope, row.unit)
        account.total += change
        account.day += change if row.at > account.day_after else 0
        self._tx.execute(
            "INSERT INTO guard_accounts VALUES (?, ?, ?, ?, ?) ON CONFLICT (scope, unit) "
            "DO UPDATE SET total = excluded.total, day = excluded.day, day_after = excluded.day_after",
            (row.scope, row.unit, str(account.total), str(account.day), account.day_after),
        )

    def _add(self, row: Row) -> None:
        # A host whose clock is far behind must not date its spends before the current day.
        row = row._replace(at=max(row.at, self._account(row.scope, row.unit).day_after + DAY))
        self._count(row, row.amount)
        stored = row._asdict() | {
            "amount": str(row.amount),
            "drawn": str(row.drawn),
            "escrow": str(row.escrow),
        }
        self._tx.execute(
            f"INSERT INTO guard_spends VALUES ({', '.join('?' * len(row))})", tuple(stored.values())
        )

    def _set(self, row: Row, amount: int) -> None:
        self._count(row, amount - row.amount)
        is_open = int(amount > 0) if row.stage == "request" else row.is_open
        self._tx.execute(
            "UPDATE guard_spends SET amount = ?, is_open = ? WHERE id = ? AND scope = ?",
            (str(amount), is_open, row.id, row.scope),
        )

    def _remove(self, row: Row) -> None:
        self._count(row, -row.amount)
        self._tx.execute("DELETE FROM guard_spends WHERE id = ? AND scope = ?", (row.id, row.scope))


def _over_budget(message: str) -> PolicyBlockError:
    return PolicyBlockError(
        message, code="over_budget", hint="Nothing was sent. `automorph budget` shows what is left."
    )
