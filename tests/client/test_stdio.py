"""The server as a child process."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from automorph_sdk import ConnectionFailedError
from automorph_sdk.client import AutomorphClient
from automorph_sdk.client.transport.stdio import StdioSession
from tests.client.calls import BID
from tests.support.waiting import until, wait_until


def in_shell(script, *arguments):
    return ["sh", "-c", script, *map(str, arguments)]


def stubborn(js_server, pid_file):
    """A server that ignores end of input and SIGTERM, and has a child that does too."""
    script = 'trap "" TERM INT; sleep 120 & echo $$ $! > "$0"; "$@"; wait'
    return in_shell(script, pid_file, *js_server.stdio)


def survivors(pid_file):
    running = []
    for pid in pid_file.read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                running.append(pid)
    return running


async def test_a_server_gets_none_of_our_secrets(js_server, tmp_path, monkeypatch):
    for name in ("STORE", "JOURNAL_KEY", "GATEWAY_TOKEN", "NOTIFY_SECRET", "TOKEN"):
        monkeypatch.setenv(f"AUTOMORPH_{name}", "hunter2")
    async with AutomorphClient(in_shell('env > "$0"; exec "$@"', tmp_path / "env", *js_server.stdio)):
        given = [
            line for line in (tmp_path / "env").read_text().splitlines() if line.startswith("AUTOMORPH_")
        ]
    assert [line.partition("=")[0] for line in given] == ["AUTOMORPH_HOME"]


async def test_closing_ends_a_server_that_ignores_end_of_input(js_server, tmp_path):
    async with AutomorphClient(stubborn(js_server, tmp_path / "pids")):
        assert len(survivors(tmp_path / "pids")) == 2
    await until(lambda: not survivors(tmp_path / "pids"))


@pytest.mark.parametrize("ending", ["exit", "ctrl-c"])
@pytest.mark.parametrize(
    "body",
    [
        "client = SyncAutomorphClient(command).connect(); print(flush=True); sys.stdin.read()",
        "async def main():\n"
        "    await AutomorphClient(command).connect(); print(flush=True)\n"
        "    asyncio.get_running_loop().add_reader(0, (input_ended := asyncio.Event()).set)\n"
        "    await input_ended.wait()\n"
        "asyncio.run(main())",
    ],
    ids=["sync", "async"],
)
def test_a_program_that_ends_without_closing_leaves_no_server(js_server, tmp_path, body, ending):
    script = (
        "import asyncio, json, sys\n"
        "from automorph_sdk.client import AutomorphClient, SyncAutomorphClient\n"
        f"command = json.loads(sys.argv[1])\n{body}"
    )
    command = [sys.executable, "-c", script, json.dumps(stubborn(js_server, tmp_path / "pids"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as program:
        program.stdout.readline()
        assert len(survivors(tmp_path / "pids")) == 2
        if ending == "ctrl-c":
            program.send_signal(signal.SIGINT)
            program.wait(30)
        _, errors = program.communicate(timeout=30)
    assert errors.endswith(b"KeyboardInterrupt\n") if ending == "ctrl-c" else errors == b""
    wait_until(lambda: not survivors(tmp_path / "pids"))


@pytest.mark.parametrize("stream", [2, 1], ids=["stderr", "stdout"])
@pytest.mark.parametrize("exits_first", [False, True], ids=["once asked", "before it is asked"])
async def test_the_reason_for_exiting_at_start_is_in_the_error(tmp_path, monkeypatch, stream, exits_first):
    async def connect_slowly(self, connect=StdioSession.connect):
        await connect(self)
        await until(lambda: self._server.failure or not exits_first)

    monkeypatch.setattr(StdioSession, "connect", connect_slowly)
    command = in_shell(f'echo >> "$0"; echo DATABASE_URL is not set >&{stream}; exit 3', tmp_path / "starts")
    with pytest.raises(ConnectionFailedError, match=r"code 3.*DATABASE_URL is not set"):
        await AutomorphClient(command).connect()
    assert (tmp_path / "starts").read_text() == "\n"


async def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(ConnectionFailedError, match="no-such-server"):
        await AutomorphClient([tmp_path / "no-such-server"]).connect()


async def test_logging_on_either_stream_does_no_harm(js_server, identity):
    script = 'printf "Listening...\\r\\n\\n42\\n\\377\\n"; head -c 1000000 /dev/zero >&2; exec "$@"'
    async with AutomorphClient(in_shell(script, "noisy", *js_server.stdio), identity) as client:
        assert (await client.call_tool("create_bid", BID)).verified


async def test_a_server_that_died_between_calls_is_started_again(js_server, identity, tmp_path):
    command = in_shell('echo $$ > "$0"; exec "$@"', tmp_path / "pids", *js_server.stdio)
    async with AutomorphClient(command, identity) as client:
        server = psutil.Process(int((tmp_path / "pids").read_text()))
        server.kill()
        await until(lambda: not server.is_running())
        assert (await client.call_tool("get_wallets")).verified
        assert (await client.call_tool("create_bid", BID)).verified
    assert len(js_server.ran("create_bid")) == 1


@pytest.mark.parametrize("turns", range(1, 7))
async def test_cancelling_as_the_server_starts_leaves_none_of_its_children(turns, tmp_path):
    noted = tmp_path / "pid"
    noted.touch()
    client = AutomorphClient(["sh", "-c", 'sleep 20 & echo $! > "$0"; cat > /dev/null', noted])
    connecting = asyncio.create_task(client.connect())
    for _ in range(turns):
        await asyncio.sleep(0)
    time.sleep(0.1)  # the loop stands still while the server starts its child
    connecting.cancel()
    await asyncio.wait([connecting], timeout=10)
    assert connecting.cancelled()
    await until(lambda: not survivors(noted), 5)
