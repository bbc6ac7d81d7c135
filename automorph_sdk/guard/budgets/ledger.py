"""The accounts behind budgets. A `Ledger` lives for one transaction.

A job counts as its payments plus what is left of its hold. Paying moves money from the hold to a row with
today's date, so old holds cannot be saved up and all paid in one day.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from automorph_sdk.common.commands import command_line
from automorph_sdk.errors import PolicyBlockError
from automorph_sdk.guard.budgets.accounts import BudgetAccount
from automorph_sdk.guard.budgets.limits import Charge, LowBudget, Shortfall, Tally, over_budget, tallies
from automorph_sdk.guard.budgets.rows import MAIN, Exact, SpendRow, exact, insert, quantity, rows_where, text
from automorph_sdk.guard.call import Spend
from automorph_sdk.guard.context import Limits
from automorph_sdk.store import Store, Transaction


class Spender(NamedTuple):
    """The call that a spend belongs to."""

    id: str
    action: str
    run: str | None = None
    root: str | None = None


def with_known_amount(store: Store, spend: Spend) -> Spend:
    """Fill in what a job is worth: its escrow, or else what was paid for it, or else its hold."""
    rows = rows_where(store, "job = ? AND scope = ?", spend.job, MAIN)
    if not rows:
        return spend
    unit = max(rows, key=lambda row: (row.amount > 0, row.stage != "request")).unit
    rows = [row for row in rows if row.unit == unit]
    worth = (
        min(max(row.escrow for row in rows), _paid(rows)) or _paid(rows) or sum(row.amount for row in rows)
    )
    return spend._replace(amount=quantity(worth), unit=unit)


def _paid(rows: Iterable[SpendRow]) -> Exact:
    return sum(row.amount for row in rows if row.stage != "request")


class Ledger:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._accounts: dict[tuple[str, str, str], BudgetAccount] = {}

    def reserve(
        self, spender: Spender, spend: Spend, scopes: Mapping[str, Limits], fees: Exact = 0
    ) -> list[LowBudget]:
        """Count `spend` in every scope, or raise. Return warnings of the budgets that it brings low."""
        charges, counts = self.judge(spender, spend, scopes, fees)
        for row, _, hold in charges:
            if hold:
                self._set(hold, hold.amount - row.drawn)
            self._add(row)
        return [warning for tally in counts if (warning := tally.warning())]

    def judge(
        self, spender: Spender, spend: Spend, scopes: Mapping[str, Limits], fees: Exact = 0
    ) -> tuple[list[Charge], list[Tally]]:
        """Raise unless `spend` fits. `fees` are held on top of it, unless only the spend itself can fit."""
        if spend.amount is None or spend.unit is None:
            if any(limits or scope != MAIN for scope, limits in scopes.items()):
                hold = command_line("budget", "hold", spend.job, "AMOUNT")
                raise PolicyBlockError(
                    f"{spender.action} was not run: no budget can count job {spend.job}, of unknown cost",
                    code="unknown_amount",
                    hint=f"Nothing was sent. State the cost with `{hold}`.",
                )
            return [], []
        job_rows = rows_where(self._tx, "job = ? AND unit = ?", spend.job, spend.unit) if spend.job else []
        charges, counts, shortfalls = [], [], []
        for scope, limits in scopes.items():
            charge = self._charge(
                spender, spend, scope, [row for row in job_rows if row.scope == scope], fees
            )
            charges.append(charge)
            in_unit = [budget for budget in limits if budget.unit == spend.unit]
            covering = [budget for budget in in_unit if charge.row.is_among(tuple(budget.actions))]
            counts += [tally for budget in covering for tally in tallies(charge, budget, self._account)]
            if charge.row.amount and scope != MAIN and not covering:
                shortfalls.append(Shortfall(f"the budget {scope!r} allows no {spend.unit}"))
            elif charge.single and limits and not in_unit:
                shortfalls.append(Shortfall(f"the policy has budgets, but none for {spend.unit}"))
        shortfalls += [shortfall for tally in counts if (shortfall := tally.shortfall())]
        if not shortfalls:
            return charges, counts
        if fees and not all(each.may_clear for each in shortfalls):
            return self.judge(spender, spend, scopes)
        with_fees = f" and {quantity(fees):,} for fees" if fees else ""
        raise over_budget(f"{spender.action} needs {spend}{with_fees}", shortfalls)

    def _charge(
        self, spender: Spender, spend: Spend, scope: str, rows: list[SpendRow], fees: Exact
    ) -> Charge:
        stated, unit = exact(spend.amount or 0), str(spend.unit)
        amount = stated if spend.is_new_money else max(0, stated - _paid(rows))
        hold = next((row for row in rows if row.stage == "request"), None)
        drawn = min(amount, hold.amount) if hold else 0
        # A job stays in the run that posted it, whoever takes its later steps.
        root, now = rows[0].root if rows else spender.root, self._account(scope, unit).now
        row = SpendRow(
            spender.id, scope, unit, now, amount + fees, spend.stage, spend.job, drawn, 0, 1,
            spender.action, spender.run, root,
        )  # fmt: skip
        return Charge(row, amount if spend.is_new_money else amount - drawn, hold)

    def settle(self, spend_id: str, job: str | None = None, cost: Exact | None = None) -> None:
        """The call ran, and took `cost` if given. A request learns its `job`, and becomes its hold."""
        for row in rows_where(self._tx, "id = ?", spend_id):
            if cost not in (None, row.amount):
                self._set(row, cost)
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

    def fund(
        self, spend_id: str, job: str, unit: str, escrow: Exact, fee: Exact, scopes: Iterable[str]
    ) -> None:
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
            self._add(self._entry(spend_id, scope, unit, job, rows)._replace(amount=unpaid, escrow=escrow))

    def correct(self, spend_id: str, job: str, unit: str, cost: Exact) -> None:
        """Make what was paid for a job come to `cost`, unless it has been refunded."""
        rows = rows_where(self._tx, "job = ? AND unit = ?", job, unit)
        if any(row.stage == "refund" for row in rows):
            return
        for scope in {MAIN, *(row.scope for row in rows)}:
            paid = [row for row in rows if row.scope == scope and row.stage != "request"]
            if (more := cost - _paid(paid)) > 0:
                entry = self._entry(spend_id, scope, unit, job, rows)
                self._add(entry._replace(amount=more, stage="payment", action="pay"))
            else:
                self._give_back(reversed(paid), -more)

    def close(self, job: str) -> None:
        for row in rows_where(self._tx, "job = ? AND stage = 'request'", job):
            self._remove(row)

    def refund(self, spend_id: str, job: str, amount: Exact | None = None) -> None:
        """Give back `amount`, or else the job's escrow, once. Fees stay spent."""
        self.close(job)
        rows = rows_where(self._tx, "job = ?", job)
        if any(row.stage == "refund" for row in rows):
            return
        for scope, unit in {(row.scope, row.unit) for row in rows if row.unit == rows[-1].unit}:
            paid = [row for row in rows if (row.scope, row.unit) == (scope, unit)]
            if due := max(row.escrow for row in paid) if amount is None else amount:
                self._add(
                    self._entry(spend_id, scope, unit, job, rows)._replace(stage="refund", action="refund")
                )
                self._give_back(paid, due)

    def _give_back(self, rows: Iterable[SpendRow], due: Exact) -> None:
        for row in rows:
            if back := min(due, row.amount):
                self._set(row, row.amount - back)
                due -= back

    def _entry(self, spend_id: str, scope: str, unit: str, job: str, rows: list[SpendRow]) -> SpendRow:
        """An empty, settled row for the job that has these `rows`."""
        now, root = self._account(scope, unit).now, rows[0].root if rows else None
        return SpendRow(spend_id, scope, unit, now, 0, "funding", job, 0, 0, 0, "funding", None, root)

    def _account(self, scope: str, unit: str, run: str = "") -> BudgetAccount:
        if (scope, unit, run) not in self._accounts:
            self._accounts[scope, unit, run] = BudgetAccount(self._tx, scope, unit, run)
        return self._accounts[scope, unit, run]

    def _count(self, row: SpendRow, change: Exact) -> None:
        for run in {"", row.root or ""}:
            self._account(row.scope, row.unit, run).count(self._tx, row, change)

    def _add(self, row: SpendRow) -> None:
        self._count(row, row.amount)
        insert(self._tx, row)

    def _set(self, row: SpendRow, amount: Exact) -> None:
        self._count(row, amount - row.amount)
        is_open = int(amount > 0) if row.stage == "request" else row.is_open
        self._tx.execute(
            "UPDATE guard_spends SET amount = ?, is_open = ? WHERE id = ? AND scope = ?",
            (text(amount), is_open, row.id, row.scope),
        )

    def _remove(self, row: SpendRow) -> None:
        self._count(row, -row.amount)
        self._tx.execute("DELETE FROM guard_spends WHERE id = ? AND scope = ?", (row.id, row.scope))
