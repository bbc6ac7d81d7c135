import asyncio
import ssl
import threading
import time
from itertools import islice

import pytest
import trustme

from automorph_sdk import (
    AutomorphClient,
    ConnectionFailedError,
    InvalidArgumentsError,
    ServerKeyError,
    SyncAutomorphClient,
    ToolError,
)
from tests.pubsub.support import AGENT, IDENTITY, QUICK, blob, frame, socket_threads
from tests.support.loopback import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
async def client(server):
    client = AutomorphClient(server.origin, IDENTITY)
    yield client
    await client.close()


@pytest.fixture
def sync_client(server):
    client = SyncAutomorphClient(server.origin, IDENTITY)
    yield client
    client.close()


async def test_5000_events_from_the_javascript_server_arrive_in_order(js_server):
    async with AutomorphClient(js_server.url, js_server.new_identity()) as client, client.events() as events:
        sending = asyncio.create_task(asyncio.to_thread(js_server.send_events, 5000))
        assert [(await anext(events)).body["sequence"] for _ in range(5000)] == list(range(5000))
        await sending


def test_the_blocking_twin_reads_the_javascript_server(js_server):
    with SyncAutomorphClient(js_server.url, js_server.new_identity()) as client, client.events() as events:
        assert events.status == "connected"
        assert events.get(timeout=0.01) is None
        js_server.send_events(3)
        assert [event.body["sequence"] for event in islice(events, 3)] == [0, 1, 2]


async def test_breaking_out_of_a_bare_loop_closes_the_socket(server, client):
    before = socket_threads()
    sending = asyncio.create_task(asyncio.to_thread(server.send, blob()))
    async for event in client.events():
        assert (event.type, event.request_id, event.caught_up) == ("request-for-bid", "r0", False)
        break
    await sending
    wait_until(lambda: not server.subscribers and set(socket_threads()) <= set(before))
    assert not client.on_close


async def test_the_iteration_ends_when_the_client_closes(server, client):
    async def collect():
        return [event async for event in client.events()]

    collecting = asyncio.create_task(collect())
    await asyncio.to_thread(wait_until, lambda: server.subscribers)
    await client.close()
    assert await collecting == []
    with pytest.raises(ConnectionFailedError, match="closed"):
        client.events()


def test_the_blocking_iteration_ends_when_the_client_closes(server, sync_client):
    threading.Thread(target=lambda: (wait_until(lambda: server.subscribers), sync_client.close())).start()
    assert list(sync_client.events()) == []


async def test_a_cancelled_wait_loses_nothing(server, client):
    async with client.events() as events:
        server.start_sending(frame(blob(n)) for n in range(300))
        received = []
        while len(received) < 300:
            waiting = asyncio.ensure_future(anext(events))
            for _ in range(len(received) % 3 + 2):
                await asyncio.sleep(0)
            if not waiting.cancel():
                received.append(waiting.result().request_id)
    assert received == [f"r{n}" for n in range(300)]


async def test_a_blocked_event_loop_does_not_drop_the_socket(server, client):
    async with client.events() as events:
        server.start_sending(['{"type":"ping"}', frame(blob())])
        wait_until(lambda: {"type": "pong"} in server.frames)  # this blocks the loop
        assert (await anext(events)).request_id == "r0"


async def test_a_flood_lets_other_tasks_run(server, client):
    async with client.events() as events:
        server.start_sending([*(frame(blob(n)) for n in range(10)), '{"type":"ping"}'])
        wait_until(lambda: {"type": "pong"} in server.frames)
        await anext(events)
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(9):
            time.sleep(0.006)
            await anext(events)
        assert other.done()


async def test_queued_events_come_before_a_fatal_error(server, client):
    async with client.events(**QUICK) as events:
        server.hello["hmacServerKey"] = AGENT["publicKey"]
        server.start_sending([frame(blob())], then_close=True)
        assert (await anext(events)).request_id == "r0"
        with pytest.raises(ServerKeyError):
            await anext(events)


async def test_entering_raises_what_stands_in_the_way(server, client, sync_client):
    server.confirmation = {"type": "error", "message": "unknown agent"}
    with pytest.raises(ToolError, match="unknown agent"):
        await client.events().__aenter__()
    server.on_request = lambda socket, request: socket.respond(401, "")
    with pytest.raises(ConnectionFailedError) as refused:
        sync_client.events().__enter__()
    assert (refused.value.code, refused.value.status) == ("unauthorized", 401)
    server.on_request = lambda socket, request: socket.respond(503, "")
    with pytest.raises(ConnectionFailedError, match=r"503|no subscription"):
        await AutomorphClient(server.origin, IDENTITY, timeout=0.2).events(**QUICK).__aenter__()
    assert not client.on_close


async def test_the_address_and_token_are_resolved_anew_on_the_clients_loop(serve):
    first, second, loop = serve(), serve(), asyncio.get_running_loop()
    addresses = iter([first.origin, second.origin])

    async def token():
        return "right" if asyncio.get_running_loop() is loop else "wrong"

    async def http_url():
        return next(addresses)

    client = AutomorphClient(first.origin, IDENTITY, token=token)
    client.http_url = http_url
    async with client.events(**QUICK) as events:
        first.drop()
        await asyncio.to_thread(second.send, blob(2))
        assert (await anext(events)).request_id == "r2"
    assert second.requests[0].headers["Authorization"] == "Bearer right"


def test_a_client_that_cannot_have_events_says_why(server):
    with pytest.raises(InvalidArgumentsError, match="no event socket"):
        AutomorphClient(["a-command"], IDENTITY).events()
    with pytest.raises(InvalidArgumentsError, match="there is none"):
        AutomorphClient(server.origin).events()
    with pytest.raises(InvalidArgumentsError, match="max_queued"):
        AutomorphClient(server.origin, IDENTITY).events(max_queue=3)


async def test_the_clients_proxy_and_certificates_are_used(serve, stopped_hosts):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("market.test").configure_cert(context)
    authority.configure_trust(trusting := ssl.create_default_context())
    async with Proxy(serve(ssl=context).port) as proxy:
        client = AutomorphClient("https://market.test", IDENTITY, ssl=trusting, proxy=proxy.url)
        async with client.events() as events:
            assert events.status == "connected"
    assert proxy.heads[0].startswith("CONNECT market.test:443")
