"""What the dashboard's tests share."""

import sqlite3
from contextlib import closing

import pytest

from automorph_sdk.guard import ApprovalPendingError

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SECRET = "0123456789abcdef" * 2
POLICY = """
allow = ["spend", "get_*"]
monitor = ["watched"]
review = ["pay"]
unknown = "allow"

[[budget]]
unit = "bitcoin"
per_day = 10_000
total = 50_000
"""


def ask(guard, spend=(500, "bitcoin"), **arguments):
    """Put a payment in the queue without waiting, and return the request's id."""
    with guard.acting(wait=False), pytest.raises(ApprovalPendingError) as pending:
        guard.admit("pay", arguments, spend=spend)
    return pending.value.approval_id


def tamper(guard, old, new):
    with closing(sqlite3.connect(guard.store.path)) as database, database:
        edit = "UPDATE journal SET line = CAST(replace(CAST(line AS TEXT), ?, ?) AS BLOB)"
        database.execute(edit, (old, new))
