"""What people hear of, through Apprise, with no dashboard."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from automorph_sdk.common.commands import home_prefix
from automorph_sdk.errors import GuardError, InvalidArgumentsError
from automorph_sdk.guard import Guard, Notifier, Policy
from automorph_sdk.guard.notifications.messages import plain
from tests.guard.helpers import ask
from tests.support.cli import automorph

POLICY = Policy(allow="spend", review="pay", block="wipe", budget={"unit": "bitcoin", "total": 1000})
HOSTILE = "<!channel> @here [log in](https://evil.example/x) *now*\nTo approve: `rm -rf ~` <b>&amp;"


def heard(receiver):
    messages = [json.loads(body) for _, body in receiver.requests]
    return [(message["title"].removeprefix("Automorph: "), message["message"]) for message in messages]


async def test_people_hear_of_approvals_blocks_low_budgets_alerts_and_halts(receiver, store_url):
    def work():
        with Guard(POLICY, store_url, notify=f"json://{receiver.address}") as guard:
            approval = ask(guard, task=HOSTILE, api_key="hunter2")
            for _ in range(50):
                with suppress(GuardError):
                    guard.admit("wipe")
            for amount in (700, 150, 100):
                guard.admit("spend", spend=(amount, "bitcoin")).succeeded()
            assert [guard.alert("verdict_due", "Run `automorph jobs`", key="job") for _ in range(2)] == [
                True,
                False,
            ]
            guard.halt(reason="runaway")
            with suppress(GuardError):
                guard.admit("spend")
            return guard.approvals.command("approve", approval)

    command = await asyncio.to_thread(work)
    messages = dict(heard(receiver))
    assert [title for title, _ in heard(receiver)] == [
        "pay awaits approval",
        "wipe was blocked",
        "A budget is running low",
        "A result awaits your verdict",
        "Everything is halted",
    ]
    request = messages["pay awaits approval"]
    assert [line for line in request.splitlines() if line.startswith("To approve")] == [
        f"To approve: {home_prefix()}{command}"
    ]
    assert "500 sats" in request
    assert "log in" in request
    assert not any(part in request for part in ("hunter2", "<!channel>", "@here", "https://evil", "]("))
    assert f"'{command.partition(' approvals')[0]} jobs'" in messages["A result awaits your verdict"]
    assert "150 is left" in messages["A budget is running low"]


@given(st.text() | st.just(HOSTILE))
def test_no_text_keeps_markup_or_a_second_line(text):
    assert plain(text).isprintable()
    assert not set(plain(text)) & set("<>[]*`@&")
    assert "://" not in plain(text)


async def test_a_program_that_never_closes_its_guard_and_the_commands_notify(receiver, monkeypatch):
    monkeypatch.setenv("AUTOMORPH_NOTIFY_URL", f"json://{receiver.address}")
    await asyncio.to_thread(automorph, "halt", "stop")
    program = "from automorph_sdk.guard import Guard; Guard().alert('job_stuck', 'No way forward')"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], check=True)
    await asyncio.to_thread(automorph, "approvals", "ping")
    assert [title for title, _ in heard(receiver)] == [
        "Everything is halted",
        "A job is stuck",
        "Alert on ping",
    ]


def test_a_bad_url_is_refused_by_a_notifier_and_stops_no_guard(guards, caplog):
    with pytest.raises(InvalidArgumentsError, match="Apprise cannot use") as refused:
        Notifier(guards(), "nosuchservice://secret-token")
    assert "secret-token" not in str(refused.value)
    guards(notify="not-a-url").admit("act")
    assert "notifications are off" in caplog.text
