import asyncio
import os
from contextlib import suppress
from decimal import Decimal

import pytest

from automorph_sdk.errors import (
    ConnectionFailedError,
    InvalidArgumentsError,
    InvalidBlobError,
    OutcomeUnknownError,
    PolicyBlockError,
    ServerKeyError,
    ToolError,
)
from automorph_sdk.guard import Budget, Guard, Policy
from tests.guard.helpers import FORK, allow_all, payer, spent

HOUR = 3600


def test_ten_calls_of_30_from_two_processes_under_a_cap_of_100(guards, store_url, tmp_path):
    start = FORK.Barrier(2)

    def work():
        with Guard(allow_all(total=100), store_url) as guard:
            sent = os.open(tmp_path / "sent", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            start.wait()
            for _ in range(5):
                with suppress(PolicyBlockError), guard.admit("pay", spend=(30, "bitcoin")):
                    os.write(sent, b"x")

    processes = [FORK.Process(target=work) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert (tmp_path / "sent").read_text() == "xxx"
    assert spent(guards(store=store_url)) == 90


async def test_threads_and_tasks_share_a_budget(guards, store_url):
    guard, sent = guards(allow_all(per_day=100), store_url), []

    @guard.action("pay", spend=lambda amount: (amount, "bitcoin"))
    async def pay(amount):
        sent.append(amount)

    calls = [call for _ in range(15) for call in (pay(7), asyncio.to_thread(payer(guard, sent), 7))]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert len(sent) == 14
    assert [result.code for result in results if isinstance(result, Exception)] == ["over_budget"] * 16


@pytest.mark.parametrize(
    "amount", [-1, float("nan"), True, float("inf"), 0.5, "5", None, Decimal("nan"), 1j, 2**256]
)
def test_a_bad_amount_is_refused(guards, store_url, amount):
    sent = []
    with pytest.raises(InvalidArgumentsError, match="whole number"):
        payer(guards(store=store_url), sent)(amount)
    assert not sent


def test_a_lost_answer_stays_held_over_a_restart(guards, store_url):
    def die_while_sending():
        Guard(allow_all(total=100), store_url).admit("pay", {"to": "bob"}, spend=(80, "bitcoin"))
        os._exit(0)

    process = FORK.Process(target=die_while_sending)
    process.start()
    process.join()
    guard, sent = guards(allow_all(total=100), store_url), []
    with pytest.raises(PolicyBlockError, match="100 in total, of which 20 is left"):
        payer(guard, sent)(80)
    assert not sent
    [held] = guard.budgets.reservations()
    [intent] = guard.journal.entries(kind="intent")
    assert (intent.data["call"], intent.data["spend"]["amount"]) == (held.id, 80)

    guard.budgets.free(held.id)
    assert payer(guard, sent)(80) == 80
    with pytest.raises(InvalidArgumentsError, match="no open reservation"):
        guard.budgets.free(held.id)


@pytest.mark.parametrize(
    ("error", "held"),
    [
        *(
            (kind("x"), 0)
            for kind in (ConnectionFailedError, InvalidArgumentsError, ServerKeyError, ToolError)
        ),
        *(
            (kind("x"), 30)
            for kind in (OutcomeUnknownError, InvalidBlobError, KeyError, asyncio.CancelledError)
        ),
    ],
)
def test_only_a_call_that_did_not_run_is_freed(guards, error, held):
    guard = guards()
    ticket = guard.admit("pay", spend=(30, "bitcoin"))
    ticket.failed(error)
    ticket.cancel()  # The first report counts.
    assert spent(guard) == held


def test_a_function_that_raises_may_have_paid(guards):
    guard = guards()
    with pytest.raises(ConnectionFailedError), guard.admit("pay", spend=(30, "bitcoin")):
        raise ConnectionFailedError("a read after the payment")
    assert spent(guard) == 30


def test_each_limit_and_the_rolling_day(guards, store_url, clock):
    guard = guards(allow_all(per_call=60, per_day=100, total=190), store_url)
    pay = payer(guard, [])
    with pytest.raises(PolicyBlockError, match="60 per call"):
        pay(61)
    pay(60)
    clock(23 * HOUR)
    pay(40.0)
    with pytest.raises(PolicyBlockError, match="100 per day"):
        pay(1)
    clock(2 * HOUR)
    assert [line[:7] for line in guard.budgets.status()] == [("bitcoin", 60, 100, 190, 40, 100, 60)]
    assert [amount for _, amount in guard.budgets.history("Bitcoin", hours=30, buckets=3)] == [60, 0, 40]
    pay(60)
    clock(48 * HOUR)
    with pytest.raises(PolicyBlockError, match="190 in total"):
        pay(31)
    pay(30)


def test_a_clock_that_goes_back_frees_nothing(guards, clock):
    pay = payer(guards(allow_all(per_day=100)), [])
    pay(50)
    clock(-72 * HOUR)
    pay(50)
    clock(72 * HOUR)
    with pytest.raises(PolicyBlockError):
        pay(1)


def test_amounts_past_64_bits(guards, store_url):
    guard = guards(store=store_url)
    guard.publish(Policy(allow="*", budget={"unit": "ethereum", "total": 10**20 + 1}))
    guard.admit("pay", spend=(10**20, "Ethereum"))
    guard.admit("pay", spend=(1, "ethereum"))
    with pytest.raises(PolicyBlockError):
        guard.admit("pay", spend=(1, "ethereum"))


def test_once_there_is_a_budget_a_unit_with_none_is_closed(guards):
    guard = guards(allow_all(total=1))
    with pytest.raises(PolicyBlockError, match="none for ethereum"):
        guard.admit("pay", spend=(9 * 10**18, "ethereum"))
    guard.admit("pay", spend=(0, "ethereum"))
    guards(allow_all()).admit("pay", spend=(9 * 10**18, "ethereum"))


def test_extra_budgets_add_to_the_policy_and_to_each_other(guards, store_url):
    guard = guards(allow_all(total=100), store_url)
    pay, small, large = (
        payer(guard, []),
        [Budget(unit="bitcoin", total=30)],
        [Budget(unit="bitcoin", total=500)],
    )
    with guard.acting(budgets={"parent": small}), guard.acting(budgets={"child": large, "parent": large}):
        pay(30)
        with pytest.raises(PolicyBlockError, match="'parent' allows 30"):
            pay(1)
        with pytest.raises(PolicyBlockError, match="allows no pi"):
            guards().admit("pay", spend=(1, "pi"))
    with (
        guard.acting(budgets={"child": large}),
        pytest.raises(PolicyBlockError, match="the budget allows 100"),
    ):
        pay(71)
    assert guard.budgets.status("child", large)[0].left == 470
    assert spent(guard) == 30


@pytest.mark.parametrize("unit", ["sats", "Satoshis"])
def test_a_budget_in_base_units_limits_their_chain(unit):
    with Guard(Policy(allow=["*"], budget=[Budget(unit=unit, total=100)]), store=":memory:") as guard:
        payer(guard, [])(60)
        assert guard.check("pay", spend=(60, "bitcoin")).code == "over_budget"
        assert guard.check("pay", spend=(60, unit)).code == "over_budget"
