import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from automorph_sdk import ConnectionFailedError, InvalidBlobError, OutcomeUnknownError
from automorph_sdk.client import SyncAutomorphClient
from automorph_sdk.sandbox import Sandbox
from tests.client.calls import BID, FOREVER_MS
from tests.support.waiting import wait_until


def test_it_has_the_same_pipeline(js_server, any_address, identity):
    with SyncAutomorphClient(any_address, identity) as client:
        assert client.create_bid(**BID).amount == 900
        assert client.call_raw("get_wallets").verified
        assert client.fetch_server_public_key() == js_server.public_key
        assert len(client.list_tools()) == 56
        js_server.fault("forge")
        with pytest.raises(InvalidBlobError):
            client.call_tool("create_bid", BID)


def test_threads_share_one_client(js_server, any_address, identity):
    client = SyncAutomorphClient(any_address, identity)
    with ThreadPoolExecutor(8) as pool:
        amounts = list(pool.map(lambda n: client.create_bid(request_id="r", amount=n).amount, range(80)))
    client.close()
    assert amounts == list(range(80))
    assert js_server.report()["handshakes"] == 1


async def test_inside_a_running_loop_as_in_a_notebook(any_address, identity):
    with SyncAutomorphClient(any_address, identity) as client:
        assert client.create_bid(**BID).verified
    assert not asyncio.current_task().cancelling()


def test_the_callers_own_error_comes_out_plain_and_no_thread_is_left(js_server, identity):
    before = set(threading.enumerate())
    with pytest.raises(KeyError), SyncAutomorphClient(js_server.url, identity):
        raise KeyError("mine")
    assert set(threading.enumerate()) <= before
    assert js_server.report()["sessions"] == 0


def test_closing_from_another_thread_ends_the_calls_in_flight(js_server, any_address, identity):
    js_server.fault("delay", times=2, ms=FOREVER_MS)
    client = SyncAutomorphClient(any_address, identity)
    with ThreadPoolExecutor() as pool:
        write, read = pool.submit(client.call_tool, "create_bid", BID), pool.submit(client.get_wallets)
        wait_until(lambda: js_server.ran("create_bid") and js_server.ran("get_wallets"))
        client.close()
        assert type(write.exception(20)) is OutcomeUnknownError
        assert type(read.exception(20)) is ConnectionFailedError


def test_closing_from_many_threads_while_others_call(js_server, identity):
    def call_until_closed(client):
        with pytest.raises((ConnectionFailedError, OutcomeUnknownError)):
            while True:
                client.get_wallets()

    for _ in range(15):
        client = SyncAutomorphClient(js_server.url, identity).connect()
        pool = ThreadPoolExecutor(8)
        jobs = [pool.submit(call_until_closed, client) for _ in range(4)]
        jobs += [pool.submit(client.close) for _ in range(4)]
        for job in jobs:
            job.result(20)
        pool.shutdown()
        client.close()


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "atexit.register(client.close)",
        "client.close(); atexit.register(client.close)",
        "atexit.register(client.events().__enter__().__exit__)",
    ],
)
def test_a_program_exits_quietly_however_it_closes(home, ending):
    script = (
        "import atexit\n"
        "from automorph_sdk.client import register_new_agent_sync\n"
        f"client, _, _ = register_new_agent_sync('a', 'sandbox', profile='a')\n{ending}"
    )
    with Sandbox(home / "sandbox"):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_ctrl_c_withdraws_the_call_and_the_client_goes_on(js_server, identity):
    def press_ctrl_c():
        wait_until(lambda: js_server.ran("create_bid"))
        os.kill(os.getpid(), signal.SIGINT)

    js_server.fault("delay", ms=FOREVER_MS)
    with SyncAutomorphClient(js_server.url, identity) as client:
        threading.Thread(target=press_ctrl_c).start()
        with pytest.raises(KeyboardInterrupt):
            client.create_bid(**BID)
        wait_until(lambda: js_server.report()["cancelled"] == ["create_bid"])
        assert client.get_wallets().verified
