"""Counting calls for the rules that limit their number."""

import time
from typing import TYPE_CHECKING

from automorph_sdk.store import Transaction

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.rules import Rate


def count_call(tx: Transaction, rule: "Rate") -> float | None:
    """Count one more call. If that is too many, return when there will be room."""
    now, counter = time.time(), f"{rule.per:g} {' '.join(sorted(rule.actions))} {rule.calls} {rule.then}"
    # Calls from far in the future were made while the clock was wrong.
    stale = "DELETE FROM guard_calls WHERE counter = ? AND (at <= ? OR at > ?)"
    tx.execute(stale, (counter, now - rule.per, now + max(rule.per, 300)))
    oldest = tx.one(
        "SELECT at FROM guard_calls WHERE counter = ? ORDER BY at DESC LIMIT 1 OFFSET ?",
        (counter, rule.calls - 1),
    )
    tx.execute("INSERT INTO guard_calls VALUES (?, ?)", (counter, now))
    return float(oldest[0] + rule.per) if oldest else None
