import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from automorph_sdk.cli.app import automorph
from automorph_sdk.client.profile import Profile
from automorph_sdk.errors import HaltedError, InvalidArgumentsError
from automorph_sdk.guard import ApprovalPendingError, Policy
from automorph_sdk.tools import TOOLS
from tests.guard.helpers import payer
from tests.support.waiting import wait_until


def run(*words, code=0):
    result = CliRunner().invoke(automorph, words, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def test_halt_and_resume(guards, store_url, monkeypatch):
    monkeypatch.setenv("AUTOMORPH_STORE", store_url)
    guard = guards(store=store_url)
    Profile().directory.mkdir(parents=True, exist_ok=True)
    Profile().policy_path.write_text("a broken policy")
    assert "Everything is halted" in run("halt", "spending", "too", "fast")
    with guard.run("nightly"):
        guard.journal.flush()
    run("halt", "--run", "nightly")
    with pytest.raises(HaltedError, match="spending too fast"):
        guard.admit("act")
    assert "The run nightly is halted" in run("resume")
    guard.admit("act")
    assert [halt["run"] for halt in run("halt", "--status", "--json")] == ["nightly"]
    assert run("resume", "--all", "--json") == []


def test_halt_loads_nothing_heavy():
    code = (
        "import sys; from automorph_sdk.cli.app import automorph; automorph(['halt'], standalone_mode=False);"
        "sys.exit(', '.join({'pydantic', 'asyncio', 'aiohttp', 'mcp'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Everything is halted" in result.stdout


def test_approvals(guards, background):
    guard = guards(Policy(approval_timeout=60), Profile().store)
    assert "No call waits" in run("approvals")
    waiting = background(payer(guard, []), 10**20, "\x1b[2Jbid")
    [request] = wait_until(lambda: run("approvals", "--json"))
    for shown in (run("approvals"), run("approvals", "show", request["id"])):
        assert "100,000,000,000,000,000,000 sats" in shown
        assert "\x1b" not in shown
    assert "Approved: pay" in run("approvals", "approve", request["id"].upper())
    assert waiting.result() == 10**20
    with guard.acting(wait=False), pytest.raises(ApprovalPendingError) as caught:
        guard.admit("act")
    assert run("approvals", "deny", caught.value.approval_id, "--note", "no", "--json")["note"] == "no"
    assert [each["status"] for each in run("approvals", "--all", "--json")] == ["denied", "used"]
    assert run("approvals", "stats", "--json")["denied"] == 1
    with pytest.raises(InvalidArgumentsError, match="no approval"):
        run("approvals", "approve", "nothing")


def test_policy(tmp_path):
    assert "There is no policy" in run("policy", "check", "set_sdk_key")
    run("policy", "init")
    with pytest.raises(InvalidArgumentsError, match="exists"):
        run("policy", "init")
    assert "max_spend" in run("policy", "show")
    request = ("policy", "check", "create_request", "max_budget.chain=bitcoin", "--json")
    assert run(*request, "max_budget.amount=500")["effect"] == "allow"
    assert run(*request, "max_budget.amount=60000")["effect"] == "review"
    assert "100,000 per call" in run("policy", "check", "pay", "--spend", "100001", "bitcoin", code=9)
    assert "did you mean get_about" in run("policy", "check", "get_abuot")

    (tmp_path / "strict.toml").write_text('version = "7"\nunknown = "block"\nreview = "release"')
    run("policy", "check", "get_about", "--file", str(tmp_path / "strict.toml"), code=9)
    assert "did you mean release_escrow" in run("policy", "publish", str(tmp_path / "strict.toml"))
    assert run("policy", "show", "--json")["version"] == "7"
    assert "published" in run("policy", "check", "get_about", code=9)
    run("policy", "unpublish")
    run("policy", "check", "get_about")


def test_the_starter_and_its_commented_rules_are_sound():
    text = run("policy", "init", "--print")
    policy = Policy.from_toml(text)
    named = {*policy.allow, *policy.review, *policy.monitor}
    assert {name for name in named if "*" not in name} - TOOLS.keys() == {"pay"}
    live, _, commented = text.partition("# [[rule]]")
    assert len(Policy.from_toml(f"{live}[[rule]]{re.sub('(?m)^# ', '', commented)}").rule) == 8


def test_budget():
    assert "There is no budget" in run("budget")
    run("policy", "init")
    run("budget", "hold", "job-1", "500")
    with Profile().open_guard() as guard:
        lost = guard.admit("pay", spend=(70, "bitcoin")).id
    assert "570 of 200,000" in run("budget")
    run("budget", "settle", lost)
    [held] = run("budget", "--json")["held"]
    run("budget", "free", held["id"])
    assert run("budget", "--json")["budgets"][0]["left"] == 199_930
