import json
import signal
import subprocess

import pytest

from automorph_sdk.cli.app import COMMANDS, automorph as group
from automorph_sdk.client.profile import Profile
from tests.support.cli import AUTOMORPH, automorph, automorph_json
from tests.support.js_server import js_server  # noqa: F401

REQUEST = {
    "description": "Build\x1b[2J it",
    "type": "auction",
    "max_budget": {"amount": 50000, "chain": "bitcoin"},
}


def test_a_newcomer_posts_a_request_and_reads_it_back():
    first = automorph("call", "create_request", "-", "--json", stdin=json.dumps(REQUEST))
    assert first.stderr.count("\n") == 2
    assert "sandbox" in first.stderr
    shown = automorph("call", "get_request", f"request_id={json.loads(first.stdout)['id']}")
    assert "Build\\u001b[2J it" in shown.stdout
    assert "Not verified" in shown.stderr
    assert all(finding["ok"] for finding in automorph_json("doctor"))


def test_a_home_whose_name_is_not_utf_8_works(tmp_path):
    home = {"AUTOMORPH_HOME": str(tmp_path / "caf\udce9")}
    assert automorph_json("call", "get_about", **home)["bitcoinNetwork"] == "regtest"
    automorph("sandbox", "stop", **home)


def test_each_failure_has_its_exit_code(js_server, dead_url):  # noqa: F811
    agent = automorph_json("register", "me", "--server", js_server.origin)
    assert agent == automorph_json("whoami")
    assert Profile().load().identity.private_key not in json.dumps(agent)
    assert "already has an agent" in automorph("register", "again", code=2).stderr
    bid = ("call", "create_bid", "request_id=r", "amount=900")
    assert "Verified" in automorph(*bid).stderr
    js_server.fault("forge", "create_bid")
    assert automorph(*bid, code=4).stdout == ""
    js_server.control("change-key")
    assert "pinned" in automorph(*bid, code=5).stderr
    assert "FAILED  server" in automorph("doctor", code=5).stdout
    automorph(*bid, code=6, AUTOMORPH_SERVER=dead_url)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cal"], "did you mean call?"),
        (["call", "create_requests"], "did you mean create_request?"),
        (["call", "get_request", "requestId=1"], "did you mean request_id?"),
        (["call", "get_about", "--server", "http://market.test"], "not encrypted"),
        (["whoami", "--profile", "../x"], "profile name"),
        (["--profile", "../x", "whoami"], "profile name"),
        (["hire", "x", "--budget", "50,000"], "digits alone, such as 50000"),
        (["hire", "x"], "hint: `automorph hire --help`"),
    ],
)
def test_a_mistake_gets_a_message_and_starts_nothing(words, message, home):
    assert message in automorph(*words, code=2).stderr
    assert not (home / "sandbox").exists()


def test_a_bare_halt_reaches_another_profiles_doctor(js_server):  # noqa: F811
    automorph("--server", js_server.origin, "register", "me", "--profile", "real")
    automorph("halt")
    assert "everything is halted" in automorph("doctor", "--profile", "real").stdout


def test_the_short_id_of_a_job_names_its_run():
    job = automorph_json("hire", "Owls hunt.", "--budget", 5000, "--yes", "--window", 0)["id"]
    assert [halt["run"] for halt in automorph_json("halt", "--run", job[:8])] == [job]
    assert automorph_json("resume", "--run", job[:8]) == []
    assert job in automorph("journal", "export", "--run", job[:8]).stdout


def test_amounts_are_shown_in_base_units(home):
    (home / "profiles/list").mkdir(parents=True)
    assert "5,000 sats" in automorph("budget", "--profile", "list", "hold", "job", "5000").stderr
    assert "5,000 sats" in automorph("budget", "--profile", "list").stdout


def test_ctrl_c_exits_with_130():
    automorph("halt")
    with subprocess.Popen([AUTOMORPH, "journal", "show", "--follow"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_tools_need_no_server():
    assert len(automorph_json("tools")) == 56
    assert "auction / direct" in automorph("tools", "create_request").stdout


@pytest.mark.parametrize(
    ("typed", "completion"),
    [("who", "whoami"), ("call create_b", "create_bid"), ("call create_bid am", "amount=")],
)
def test_shell_completion(typed, completion):
    words = {"COMP_WORDS": f"automorph {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert automorph(_AUTOMORPH_COMPLETE="bash_complete", **words).stdout == f"plain,{completion}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_has_help(name, capsys):
    assert group.main([name, "--help"], prog_name="automorph", standalone_mode=False) == 0
    assert f"Usage: automorph {name}" in capsys.readouterr().out
