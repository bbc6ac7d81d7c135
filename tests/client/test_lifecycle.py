"""Concurrency, cancellation and closing, on the async client."""

import asyncio
import gc
import threading

import pytest

from automorph_sdk import ConnectionFailedError, OutcomeUnknownError
from automorph_sdk.client import AutomorphClient, register_new_agent
from tests.client.calls import BID, FOREVER_MS
from tests.support.waiting import until


async def stuck(js_server, client, tool, arguments=None):
    """Start a call, and return its task once the server is working on it."""
    js_server.fault("delay", tool, ms=FOREVER_MS)
    task = asyncio.create_task(client.call_tool(tool, arguments))
    await until(lambda: js_server.ran(tool))
    return task


async def test_concurrent_first_calls_share_a_handshake_and_each_gets_its_answer(
    js_server, any_address, identity
):
    js_server.fault("delay", times=20, ms=30)
    client = AutomorphClient(any_address, identity)
    bids = await asyncio.gather(*(client.create_bid(request_id=f"r{n}", amount=n) for n in range(100)))
    await client.close()
    assert [(bid.requestId, bid.amount) for bid in bids] == [(f"r{n}", n) for n in range(100)]
    assert js_server.report()["handshakes"] == 1


async def test_a_cancelled_call_is_withdrawn_and_disturbs_no_other(js_server, any_client):
    task = await stuck(js_server, any_client, "create_bid", BID)
    assert (await any_client.call_tool("get_wallets")).verified
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await until(lambda: js_server.report()["cancelled"] == ["create_bid"])
    assert (await any_client.call_tool("get_wallets")).verified


async def test_cancelling_at_any_step_of_connecting_leaves_a_working_client(js_server, identity):
    for steps in range(0, 120, 6):
        client = AutomorphClient(js_server.url, identity)
        first, second = (asyncio.create_task(client.call_tool("get_wallets")) for _ in range(2))
        for _ in range(steps):
            await asyncio.sleep(0.0002)
        first.cancel()
        assert (await second).verified
        await client.close()
        await asyncio.gather(first, return_exceptions=True)


async def test_the_callers_own_error_comes_out_plain(any_address, identity):
    with pytest.raises(KeyError):
        async with AutomorphClient(any_address, identity):
            raise KeyError("mine")


async def test_closing_with_calls_in_flight(js_server, any_client):
    write = await stuck(js_server, any_client, "create_bid", BID)
    read = await stuck(js_server, any_client, "get_wallets")
    await asyncio.create_task(any_client.close())
    errors = await asyncio.gather(write, read, return_exceptions=True)
    assert [(type(error), error.code) for error in errors] == [
        (OutcomeUnknownError, "closed"),
        (ConnectionFailedError, "closed"),
    ]


async def test_closing_with_more_calls_than_connections_cancels_no_caller(js_server, client):
    js_server.fault("delay", times=-1, ms=FOREVER_MS)
    js_server.fault("status", "DELETE", status=405)
    calls = [asyncio.create_task(client.call_tool("create_bid", BID)) for _ in range(300)]
    await until(lambda: len(js_server.ran("create_bid")) >= 200)
    await client.close()
    kinds = [type(error) for error in await asyncio.gather(*calls, return_exceptions=True)]
    assert set(kinds) == {OutcomeUnknownError, ConnectionFailedError}
    assert kinds.count(OutcomeUnknownError) >= len(js_server.ran("create_bid"))


async def test_closing_ends_a_wait_for_the_next_try(js_server, identity):
    js_server.fault("status", status=429, headers={"retry-after": "500"})
    async with AutomorphClient(js_server.url, identity, timeout=600) as client:
        call = asyncio.create_task(client.call_tool("create_bid", BID))
        await until(lambda: js_server.report()["requests"][-1]["target"] == "create_bid")
        await client.call_tool("get_wallets")
    with pytest.raises(ConnectionFailedError):
        await asyncio.wait_for(call, 10)


async def test_closing_from_another_thread(js_server, any_client):
    write = await stuck(js_server, any_client, "create_bid", BID)
    await asyncio.to_thread(asyncio.run, any_client.close())
    with pytest.raises(OutcomeUnknownError):
        await asyncio.wait_for(write, 20)


async def test_a_closed_client_refuses_calls_until_it_connects_again(any_client):
    await asyncio.gather(any_client.close(), any_client.close())
    with pytest.raises(ConnectionFailedError, match="closed"):
        await any_client.call_tool("create_bid", BID)
    await any_client.connect()
    assert (await any_client.call_tool("create_bid", BID)).verified


def test_one_client_serves_one_event_loop_after_another(js_server, any_address, identity):
    client = AutomorphClient(any_address, identity)
    for _ in range(2):
        assert asyncio.run(client.call_tool("create_bid", BID)).verified
    assert js_server.report()["sessions"] == 0


async def test_a_client_that_is_dropped_unclosed_closes_quietly(any_address, identity, recwarn, caplog):
    gc.collect()
    recwarn.clear()
    caplog.clear()
    tasks = asyncio.all_tasks()
    await AutomorphClient(any_address, identity).call_tool("create_bid", BID)
    gc.collect()
    await until(lambda: asyncio.all_tasks() == tasks)
    gc.collect()
    assert [str(warning.message) for warning in recwarn] == caplog.messages == []


async def test_nothing_is_left_behind(any_address, identity, recwarn, caplog):
    gc.collect()
    recwarn.clear()
    caplog.clear()
    tasks = asyncio.all_tasks()
    async with AutomorphClient(any_address, identity) as client:
        await client.call_tool("create_bid", BID)
    del client
    gc.collect()
    assert asyncio.all_tasks() == tasks
    assert [str(warning.message) for warning in recwarn] == caplog.messages == []


async def test_closing_awaits_async_work_and_never_blocks_the_loop(js_server):
    client, _, _ = await register_new_agent("a", js_server.url, profile="p")
    ended, held, release = [], threading.Event(), threading.Event()

    async def end():
        ended.append(await asyncio.sleep(0, "done"))

    def hold_the_store():
        with client.guard.store.transaction():
            held.set()
            assert release.wait(20), "closing blocked the loop"

    client.on_close.add(end)
    holding = asyncio.create_task(asyncio.to_thread(hold_the_store))
    await asyncio.to_thread(held.wait)
    closing = asyncio.create_task(client.close())
    await until(lambda: js_server.report()["sessions"] == 0)
    await asyncio.sleep(0.05)
    release.set()
    await asyncio.gather(holding, closing)
    assert ended == ["done"]
