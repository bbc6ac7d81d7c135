"""Keeping the accounts small, and their time right."""

import time
from collections import defaultdict

from automorph_sdk.guard.budgets.accounts import MONTH, BudgetAccount
from automorph_sdk.guard.budgets.rows import Exact, SpendRow, insert, rows_in_order
from automorph_sdk.guard.call import new_id
from automorph_sdk.store import Store, Transaction

_FOLDABLE = (
    "scope = ? AND unit = ? AND at < ? AND is_open = 0 AND (job IS NULL OR job = '' OR EXISTS ("
    "SELECT 1 FROM guard_spends ending WHERE ending.job = guard_spends.job"
    " AND ending.stage IN ('release', 'refund') AND ending.is_open = 0))"
)


def accounts_in(source: Store | Transaction) -> list[tuple[str, str]]:
    """Each scope and unit that has been spent in."""
    return [
        (scope, unit) for scope, unit in source.query("SELECT scope, unit FROM guard_sums WHERE run = ''")
    ]


def note_clock(store: Store, scopes: list[str], unit: str) -> None:
    """Save that the clock was set back, which a refused spend cannot do, so that the account's time runs."""
    for scope in scopes:
        if BudgetAccount(store, scope, unit).clock_was_set_back:
            with store.transaction() as tx:
                BudgetAccount(tx, scope, unit).save(tx)


def fold(tx: Transaction, before: float) -> int:
    """Replace old, settled spends by one row for each action. Return how many rows that saves."""
    doomed: list[SpendRow] = []
    summaries: list[SpendRow] = []
    for scope, unit in accounts_in(tx):
        account = BudgetAccount(tx, scope, unit)
        cutoff = min(before + account.lead, account.now - MONTH)
        sums: defaultdict[tuple[str, bool], Exact] = defaultdict(int)
        for row in rows_in_order(tx, _FOLDABLE, scope, unit, cutoff):
            sums[row.action, row.is_for_job] += row.amount
            doomed.append(row)
        summaries += [
            SpendRow(
                new_id(), scope, unit, 0, amount, "payment", "" if job else None, 0, 0, 0, action, None, None
            )
            for (action, job), amount in sums.items()
        ]
        account.forget_sums_from_before(cutoff)
        account.save(tx)
    tx.execute("DELETE FROM guard_calls WHERE at < ?", (time.time() - 2 * MONTH,))  # Their rules are gone.
    for row in doomed:
        tx.execute("DELETE FROM guard_spends WHERE id = ? AND scope = ?", (row.id, row.scope))
    for row in summaries:
        insert(tx, row)
    return len(doomed) - len(summaries)
