import asyncio
import json
import subprocess
import sys
import threading
import time

import pytest

from automorph_sdk import InvalidArgumentsError, PubSubConfig, ServerKeyError, connect_pubsub
from automorph_sdk.pubsub import EVENT_TYPES
from tests.pubsub.support import AGENT, IDENTITY, blob, frame
from tests.support.waiting import wait_until


def test_each_type_reaches_its_callback_and_all_reach_on_payload(server, listen):
    typed = []
    callbacks = {
        f"on_{kind.replace('-', '_')}": lambda p, kind=kind: typed.append((kind, p["body"]["requestId"]))
        for kind in EVENT_TYPES
    }
    listener = listen(server.url, **callbacks)
    server.send(*(blob(n, kind) for n, kind in enumerate([*EVENT_TYPES, "payload"])))
    wait_until(lambda: len(listener.events) == 10)
    assert typed == [(kind, f"r{n}") for n, kind in enumerate(EVENT_TYPES)]
    last = json.loads(json.dumps(listener.events[-1]))
    assert last.keys() == {"agent_id", "ts", "payloadType", "agentId", "body"}
    listener.connection.close()
    assert listener.statuses == ["connecting", "connected", "disconnected"]
    assert listener.errors == []


def test_a_handler_that_blocks_for_three_seconds_loses_nothing(serve, listen):
    server = serve(ping_interval=0.2, ping_timeout=2)
    listener = listen(server.url, on_request_for_bid=lambda p: p.request_id == "r0" and time.sleep(3))
    server.send(*map(blob, range(100)))
    wait_until(lambda: len(listener.events) == 100)
    assert listener.ids == [f"r{n}" for n in range(100)]
    assert listener.statuses == ["connecting", "connected"]


@pytest.mark.parametrize("in_loop", [False, True])
async def test_failing_handlers_are_reported_and_stop_nothing(server, listen, in_loop):
    async def fail(event):
        raise KeyError("async")

    async def await_cancelled(event):
        raise asyncio.CancelledError

    def start():
        return listen(server.url, on_bid=lambda p: 1 / 0, on_system=fail, on_bid_status=await_cancelled)

    listener = start() if in_loop else await asyncio.to_thread(start)
    await asyncio.to_thread(server.send, blob(0, "bid"), blob(1, "system"), blob(2, "bid-status"), blob(3))
    await asyncio.to_thread(wait_until, lambda: len(listener.events) == 4)
    assert [type(error) for error in listener.errors[:2]] == [ZeroDivisionError, KeyError]
    assert listener.errors[2].code == "cancelled"


def test_errors_are_logged_when_on_error_is_missing_or_fails(server, listen, caplog):
    listen(server.url, on_error=None)
    server.send(blob(secret=b"forged"))
    wait_until(lambda: "HMAC does not match" in caplog.text)
    listen(server.url, on_error=lambda error: 1 / 0).wait_connected()
    server.send(blob(secret=b"forged"))
    wait_until(lambda: "ZeroDivisionError" in caplog.text)


async def test_callbacks_run_on_the_callers_loop(server, listen):
    seen = asyncio.Queue()

    async def note(event):
        await seen.put(asyncio.get_running_loop())

    listener = listen(
        server.url, on_bid=note, on_payload=lambda p: seen.put_nowait(asyncio.get_running_loop())
    )
    server.send(blob(0, "bid"))  # this blocks the loop, as a notebook's cell does
    assert [await seen.get(), await seen.get()] == [asyncio.get_running_loop()] * 2
    with pytest.raises(InvalidArgumentsError, match="would block"):
        listener.connection.wait()
    listener.connection.close()
    await listener.connection.wait_closed()
    assert listener.statuses[-1] == "disconnected"


def test_a_sync_handler_may_run_a_loop_of_its_own_and_close(server, listen):
    def handle(event):
        asyncio.run(asyncio.sleep(0))
        listener.connection.close()

    listener = listen(server.url, on_request_for_bid=handle)
    server.start_sending([frame(blob(0)), frame(blob(1))])
    assert listener.connection.wait(30)
    assert (listener.ids, listener.errors) == (["r0"], [])


def test_a_hello_that_contradicts_the_pin_is_fatal(server, listen):
    server.hello["hmacServerKey"] = AGENT["publicKey"]
    listener = listen(server.url)
    with pytest.raises(ServerKeyError):
        listener.connection.wait(30)
    assert listener.codes == ["server_key"]
    assert listener.statuses == ["connecting", "disconnected"]
    assert (len(server.arrivals), server.frames) == (1, [])


def test_a_plain_script_gets_events_and_exits_without_closing(server):
    script = """
import sys, threading
from automorph_sdk import PubSubConfig, connect_pubsub
done = threading.Event()
async def show(p):
    print(p["body"]["requestId"])
    done.set()
connect_pubsub(PubSubConfig(url=sys.argv[1], agent_id="agent-1", agent_private_key=input(), on_payload=show))
done.wait()
"""
    sender = threading.Thread(target=server.send, args=[blob(7)])
    sender.start()
    command = [sys.executable, "-W", "error", "-c", script, server.url]
    done = subprocess.run(command, input=IDENTITY.private_key, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "r7\n", "")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"url": "ws://market.invalid/api/ws"}, "not encrypted"),
        ({"url": "market"}, "must look like"),
        ({"url": None}, "must be text"),
        ({"agent_private_key": "abcd"}, "64 hex digits"),
        ({"agent_id": ""}, "there is none"),
        ({"on_bid": "handle"}, "on_bid must be a function"),
        ({"ping_interval": 0}, "ping_interval"),
        ({"since": time.time() * 1000}, "seconds since the epoch"),
    ],
)
def test_bad_settings_are_refused_at_once(server, setting, cause):
    settings = {"url": server.url, "agent_id": "agent-1", "agent_private_key": IDENTITY.private_key}
    with pytest.raises(InvalidArgumentsError, match=cause):
        connect_pubsub(PubSubConfig(**settings | setting))


def test_the_config_shows_no_secret():
    config = PubSubConfig(url="sandbox", agent_id="a", agent_private_key=IDENTITY.private_key, token="t0ken")
    assert IDENTITY.private_key not in repr(config)
    assert "t0ken" not in repr(config)
