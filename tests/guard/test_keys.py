"""An action with a key runs at most once."""

import asyncio
import os

import pytest

from automorph_sdk.errors import InvalidArgumentsError, PolicyBlockError
from automorph_sdk.guard import Guard, Policy, RepeatedCallError
from tests.guard.helpers import FORK, allow_all, spent
from tests.support.cli import automorph


def keyed(guard, body):
    @guard.action("pay", key=lambda invoice: invoice, spend=lambda amount: (amount, "bitcoin"))
    def pay(invoice, amount=10, connection=None):
        return body(invoice)

    return pay


def code_of(call, *arguments):
    with pytest.raises(RepeatedCallError) as caught:
        call(*arguments)
    return caught.value.code


def test_a_repeat_gets_the_first_result_over_restarts_and_is_not_counted(guards, store_url):
    sent = []

    def send(invoice):
        sent.append(invoice)
        return {"receipt": len(sent)}

    assert [keyed(guards(store=store_url), send)("A", connection=object()) for _ in range(3)] == [
        {"receipt": 1}
    ] * 3
    strict = guards(Policy(review="pay"), store_url)
    assert keyed(strict, send)("A", connection=object()) == {"receipt": 1}
    assert code_of(keyed(strict, send), "A", 11) == "key_reused"
    assert (sent, spent(strict)) == (["A"], 10)


async def test_of_many_calls_at_once_one_runs(guards, store_url):
    guard, sent = guards(store=store_url), []

    @guard.action("pay", key=lambda invoice: invoice)
    async def pay(invoice):
        sent.append(invoice)
        await asyncio.sleep(0)
        return "paid"

    answers = await asyncio.gather(*(pay(7) for _ in range(47)), return_exceptions=True)
    assert (sent, await pay(7)) == ([7], "paid")
    assert {getattr(answer, "code", answer) for answer in answers} <= {"paid", "in_doubt"}


@pytest.mark.parametrize(("verb", "runs_again"), [("free", True), ("settle", False)])
def test_a_call_that_crashed_is_in_doubt_until_a_person_says(guards, profile, verb, runs_again):
    crash = FORK.Process(target=lambda: keyed(Guard(store=profile.store), lambda _: os._exit(3))("A"))
    crash.start()
    crash.join()
    guard, sent = guards(store=profile.store), []
    pay = keyed(guard, sent.append)
    assert code_of(pay, "A") == "in_doubt"
    [call] = guard.budgets.in_doubt()
    assert call.id in automorph("budget").stdout
    automorph("budget", verb, call.id[:6])
    if runs_again:
        pay("A")
    else:
        assert code_of(pay, "A") == "already_ran"
    assert (sent, spent(guard)) == (["A"] * runs_again, 10)


def test_a_function_that_raised_is_in_doubt_and_a_refused_one_keeps_its_key(guards):
    guard = guards(allow_all(total=10))
    pay = keyed(guard, lambda invoice: 1 / 0)
    with pytest.raises(PolicyBlockError):
        pay("A", 11)
    with pytest.raises(ZeroDivisionError):
        pay("A")
    assert code_of(pay, "A") == "in_doubt"
    guard.admit("send", key="A").cancel()
    guard.admit("send", key="A").succeeded()


def test_a_result_that_json_would_change_is_not_made_up(guards):
    pay = keyed(guards(), lambda invoice: (1, 2))
    assert pay("A") == (1, 2)
    assert code_of(pay, "A") == "already_ran"


@pytest.mark.parametrize("key", [None, "", object()])
def test_a_key_that_tells_no_calls_apart_is_refused(guards, key):
    with pytest.raises(InvalidArgumentsError, match="the key of pay"):
        keyed(guards(), print)(key)
