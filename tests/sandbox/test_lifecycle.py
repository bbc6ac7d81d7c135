import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from automorph_sdk.cli.app import automorph
from automorph_sdk.common.sandbox_launcher import running_sandbox, sandbox_url, stop_sandbox
from automorph_sdk.errors import ConnectionFailedError, StoreError, ToolError
from automorph_sdk.sandbox import Sandbox, SandboxControls, Settings
from automorph_sdk.sandbox.server import serve
from automorph_sdk.version import __version__
from tests.sandbox.wire import Agent
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def folder(home):
    yield home / "sandbox"
    shutil.rmtree(home / "sandbox", ignore_errors=True)  # which ends a sandbox that a failed test left


def announce(folder, url, version=1):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "server.json").write_text(json.dumps({"version": version, "url": url, "pid": os.getpid()}))


def run(*words):
    result = CliRunner().invoke(automorph, [*words, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_many_launchers_share_one_sandbox_which_survives_a_kill(folder):
    script = "from automorph_sdk.common.sandbox_launcher import sandbox_url; print(sandbox_url())"
    launchers = [subprocess.Popen([sys.executable, "-c", script], stdout=-1, text=True) for _ in range(5)]
    (url,) = {launcher.communicate()[0].strip() for launcher in launchers}
    controls = SandboxControls()
    buyer, pid = Agent(controls), controls.status()["pid"]
    assert json.loads((folder / "server.json").read_text()) == {
        "version": 1,
        "url": url,
        "pid": pid,
        "release": __version__,
        "on_node": False,
    }
    request = buyer.ask()
    txid = controls.pay(buyer.id, request["escrowAddress"], 7, key="k")

    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not running_sandbox(folder))
    assert (controls.find_payment("k"), controls.balance(request["escrowAddress"])) == (txid, 7)
    assert controls.status()["pid"] != pid
    assert stop_sandbox() and not stop_sandbox()
    assert not (folder / "server.json").exists()


def test_the_port_is_kept_unless_another_sandbox_has_it(folder):
    with Sandbox(folder) as first:
        url = sandbox_url()
        assert url == first.url
    with first:
        assert first.url == url
    with Sandbox(port=int((folder / "port").read_text())):
        announce(folder, url)
        assert running_sandbox(folder) is None
        with first:
            assert sandbox_url() == first.url != url


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"version": 1, "url": 5}'])
def test_a_damaged_announcement_counts_as_none(folder, text):
    folder.mkdir(parents=True)
    (folder / "server.json").write_text(text)
    assert running_sandbox(folder) is None


def test_a_newer_announcement_is_refused(folder):
    announce(folder, "", version=2)
    with pytest.raises(StoreError, match="newer"):
        sandbox_url()


def test_a_failed_start_gives_its_reason(folder):
    folder.mkdir(parents=True)
    (folder / "marketplace.db").write_text("not a database" * 100)
    with pytest.raises(ConnectionFailedError, match=r"did not start.*not a database"):
        sandbox_url()


def test_it_stops_when_its_folder_is_deleted(folder):
    with Sandbox(folder) as sandbox:
        shutil.rmtree(folder)
        sandbox._thread.join(60)
        assert not sandbox._thread.is_alive() and not folder.exists()


async def test_only_an_outside_websocket_keeps_it_from_idling(folder):
    sockets = []

    async def subscribe(url):
        socket = await asyncio.to_thread(lambda: Agent(SandboxControls(url)).subscribed())
        await asyncio.to_thread(socket.__enter__)
        sockets.append(socket)

    @asynccontextmanager
    async def companion(url):
        await subscribe(url)
        assert not (folder / "server.json").exists()
        yield

    ready = asyncio.Future()
    server = asyncio.create_task(
        serve(Settings(folder, idle_seconds=2), asyncio.Event(), ready.set_result, companion)
    )
    await subscribe(await ready)
    assert not (await asyncio.wait([server], timeout=2.5))[0]
    await asyncio.to_thread(sockets[1].__exit__, None, None, None)
    await asyncio.wait_for(server, 60)
    sockets[0].__exit__(None, None, None)
    assert not (folder / "server.json").exists()


def test_the_foreground_command_stops_on_ctrl_c(folder):
    words = [sys.executable, "-m", "automorph_sdk", "sandbox", "--registration-fee", "9"]
    with subprocess.Popen(words, stderr=-1, text=True) as process:
        try:
            greeting = process.stderr.readline()
            assert run("sandbox", "status")["url"] in greeting
            assert run("sandbox", "status")["registration_fee"] == 9
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    with pytest.raises(ConnectionFailedError, match="not running"):
        run("sandbox", "status")


def test_the_chain_commands(folder):
    with Sandbox(folder) as sandbox:
        other = Agent(sandbox)
        assert run("sandbox", "start") == {"url": sandbox.url}
        run("register", "me")
        run("sandbox", "faucet", "50")
        pay = ("sandbox", "pay", "20", "--to", other.id, "--key", "once")
        assert run(*pay) == run(*pay)
        assert run("sandbox", "balance")["balance"] == 100_000_030
        assert run("sandbox", "balance", other.id, "--chain", "PI")["balance"] == 10**10
        assert run("sandbox", "mine", "5") == {"height": 106}
        before = sandbox.status()["time"]
        assert run("sandbox", "advance", "1000")["time"] >= before + 1000
        with pytest.raises(ToolError, match="transaction"):
            run("sandbox", "broadcast", "00")
