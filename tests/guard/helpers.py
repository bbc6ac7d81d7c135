import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from automorph_sdk.guard import ApprovalPendingError, Guard, Policy

FORK = multiprocessing.get_context("fork")


def allow_all(**limits):
    return Policy(allow=["*"], budget=[{"unit": "bitcoin", **limits}] if limits else [])


def payer(guard, sent):
    @guard.action("pay", spend=lambda amount: (amount, "bitcoin"))
    def pay(amount, bid="A"):
        sent.append(amount)
        return amount

    return pay


def spent(guard, unit="bitcoin"):
    return {line.unit: line.spent_total for line in guard.budgets.status()}.get(unit, 0)


def in_other_process(store, work):
    """Run `work(guard)` in a process of its own, on a guard with no policy."""

    def main():
        with Guard(store=store) as guard:
            work(guard)

    process = FORK.Process(target=main)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def guards():
    """Makes guards, and closes them afterwards."""
    made = []

    def make(policy=None, store=":memory:", **options):
        made.append(Guard(policy, store, **options))
        return made[-1]

    yield make
    for guard in made:
        guard.close()


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


@pytest.fixture
def clock(monkeypatch):
    """`clock(seconds)` moves the wall clock."""
    real, offset = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + offset[0])
    return lambda seconds: offset.__setitem__(0, offset[0] + seconds)


def ask(guard, action="pay", spend=(500, "bitcoin"), **arguments):
    """Put a call in the queue without waiting, and return the request's id."""
    with guard.acting(wait=False), pytest.raises(ApprovalPendingError) as pending:
        guard.admit(action, arguments, spend=spend)
    return pending.value.approval_id
