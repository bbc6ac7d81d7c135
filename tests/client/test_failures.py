"""A server or network that fails: the right error, and never a write sent twice."""

import asyncio
import time

import pytest

from automorph_sdk import (
    ConnectionFailedError,
    InvalidArgumentsError,
    InvalidBlobError,
    OutcomeUnknownError,
    ToolError,
)
from automorph_sdk.client import AutomorphClient
from tests.client.calls import BID, FOREVER_MS, SCHEMAS, arguments_for, attempts
from tests.support.waiting import until

MIB = 1024 * 1024
JSON = {"content-type": "application/json"}
SSE = {"content-type": "text/event-stream"}
NOW = {"retry-after": "0"}


async def test_a_write_whose_connection_closes_has_an_unknown_outcome(js_server, any_client):
    js_server.fault("drop")
    with pytest.raises(OutcomeUnknownError, match="create_bid") as caught:
        await any_client.call_tool("create_bid", BID)
    assert caught.value.code != "timeout"
    assert len(js_server.ran("create_bid")) == 1
    assert not asyncio.current_task().cancelling()
    assert (await any_client.call_tool("create_bid", BID)).verified


async def test_a_read_whose_connection_closes_is_tried_again(js_server, any_client):
    js_server.fault("drop")
    assert (await any_client.call_tool("get_wallets")).verified
    assert len(js_server.ran("get_wallets")) == 2


async def test_after_a_502_each_read_is_repeated_and_no_write(js_server, client):
    for name in SCHEMAS.keys() - {"register_agent", "get_about"}:
        js_server.fault("status", name, status=502, headers=NOW)
        call = client.call_tool(name, arguments_for(name, client.agent_id))
        if name.startswith(("get_", "list_", "search_", "lookup_", "agent_", "request_registration")):
            await call
        else:
            with pytest.raises(OutcomeUnknownError):
                await call


async def test_an_unknown_tool_counts_as_a_write(js_server, client):
    js_server.fault("status", status=503, headers=NOW)
    with pytest.raises(OutcomeUnknownError):
        await client.call_raw("brand_new", {})
    assert len(attempts(js_server, "brand_new")) == 1


@pytest.mark.parametrize("status", [302, 303, 408, 499, 500, 502, 503, 504])
async def test_these_statuses_do_not_prove_that_a_write_did_not_run(js_server, client, status):
    js_server.fault("status", status=status, headers={"location": "/api/mcp", **NOW})
    with pytest.raises(OutcomeUnknownError) as caught:
        await client.call_tool("create_bid", BID)
    assert caught.value.status == status
    assert len(attempts(js_server, "create_bid")) == 1


@pytest.mark.parametrize("status", [400, 401, 403])
async def test_a_write_that_is_turned_away_is_safe_but_not_repeated(js_server, client, status):
    js_server.fault("status", status=status)
    with pytest.raises(ConnectionFailedError, match=str(status)):
        await client.call_tool("create_bid", BID)
    assert len(attempts(js_server, "create_bid")) == 1


async def test_a_write_is_sent_again_after_429_when_retry_after_allows(js_server, client):
    js_server.fault("status", status=429, headers={"retry-after": "1"})
    began = time.monotonic()
    assert (await client.call_tool("create_bid", BID)).verified
    assert time.monotonic() - began >= 1
    assert len(js_server.ran("create_bid")) == 1


@pytest.mark.parametrize("wait", ["3600", "Fri, 31 Dec 2100 23:59:59 GMT"])
async def test_a_wait_longer_than_the_timeout_is_reported_at_once(js_server, client, wait):
    js_server.fault("status", status=429, headers={"retry-after": wait})
    with pytest.raises(ConnectionFailedError, match="wait") as caught:
        await client.call_tool("create_bid", BID)
    assert caught.value.status == 429


async def test_retries_end(js_server, identity):
    js_server.fault("status", times=-1, status=503, headers=NOW)
    async with AutomorphClient(js_server.url, identity, retries=2) as client:
        with pytest.raises(ConnectionFailedError):
            await client.call_tool("get_wallets")
    assert len(attempts(js_server, "get_wallets")) == 3


@pytest.mark.parametrize("target", ["get_wallets", "initialize"])
async def test_401_429_502_and_html_are_distinct_errors_with_their_status(js_server, identity, target):
    errors = []
    for kind, status in [("status", 401), ("status", 429), ("status", 502), ("html", 200)]:
        js_server.fault(kind, target, status=status)
        async with asyncio.timeout(20):
            with pytest.raises(ConnectionFailedError) as caught:
                await AutomorphClient(js_server.url, identity, retries=0).call_tool("get_wallets")
        errors.append(caught.value)
    assert [error.status for error in errors] == [401, 429, 502, 200]
    assert len({error.code for error in errors}) == 4


async def test_a_server_errors_own_words_are_kept(js_server, client):
    body = '{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"The database is down"}}'
    for status in (500, 200):
        js_server.fault("status", status=status, headers=JSON, body=body)
        with pytest.raises(OutcomeUnknownError, match="database is down"):
            await client.call_tool("create_bid", BID)


@pytest.mark.parametrize(
    ("status", "headers", "body"),
    [
        (200, {"content-type": "text/html"}, "<html>"),
        (200, JSON, ""),
        (202, {}, ""),
        (200, JSON, '{"jsonrpc":"2.0","id":$ID,"result":{"cont'),
        (200, JSON, '{"jsonrpc":"2.0","id":"other","result":{}}'),
        (200, JSON, '{"jsonrpc":"2.0","id":$ID}'),
        (200, JSON, '{"jsonrpc":"2.0","id":$ID,"result":{"resultType":"input_required"}}'),
        (200, JSON, "[" * 100_000),
        (200, JSON | {"content-encoding": "gzip"}, "not gzip"),
        (200, JSON | {"content-length": "99", "connection": "close"}, "{"),
        (200, SSE, ": only a comment\n\n"),
        (200, SSE, 'data: {"jsonrpc":"2.0","id":$ID,"result":{}}'),
        (200, SSE, "id: 1\nretry: 0\ndata:\n\n"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_an_unusable_answer_to_a_write_is_an_unknown_outcome(js_server, client, status, headers, body):
    js_server.fault("status", "GET", times=-1, status=404)
    js_server.fault("status", "create_bid", status=status, headers=headers, body=body)
    with pytest.raises(OutcomeUnknownError) as caught:
        await client.call_tool("create_bid", BID)
    assert caught.value.code != "timeout"
    assert len(attempts(js_server, "create_bid")) == 1


@pytest.mark.parametrize(
    ("code", "message", "error"),
    [
        (-32602, "Invalid arguments", ToolError),
        (-32601, "Method not found", ToolError),
        (-32603, "Internal error", OutcomeUnknownError),
        (0, "An exception in the tool", OutcomeUnknownError),
        # What the JavaScript SDK says when a server behind it is slow or gone, or after the tool has run.
        (-32001, "Request timed out", OutcomeUnknownError),
        (-32000, "Connection closed", OutcomeUnknownError),
        (-32602, "Invalid tools/call result: bad content", OutcomeUnknownError),
        (-32602, "Output validation error: no id", OutcomeUnknownError),
    ],
)
async def test_a_protocol_error_is_a_refusal_only_if_the_write_cannot_have_run(
    js_server, client, code, message, error
):
    js_server.fault("rpc-error", code=code, message=message)
    with pytest.raises(error, match=message):
        await client.call_tool("create_bid", BID)


async def test_with_nobody_listening_a_write_never_left(identity, dead_url):
    client = AutomorphClient(dead_url, identity, retries=1)
    with pytest.raises(ConnectionFailedError, match=r"127\.0\.0\.1"):
        await client.call_tool("create_bid", BID)


async def test_a_wrong_path_is_reported(js_server):
    with pytest.raises(ConnectionFailedError, match="404"):
        await AutomorphClient(f"{js_server.origin}/elsewhere").connect()


@pytest.mark.parametrize(
    ("tool", "arguments", "error"),
    [("create_bid", BID, OutcomeUnknownError), ("get_wallets", {}, ConnectionFailedError)],
)
async def test_a_timeout_names_tool_and_limit_and_the_next_call_works(
    js_server, any_client, tool, arguments, error
):
    js_server.fault("delay", ms=FOREVER_MS)
    with pytest.raises(error, match=rf"{tool}.*0\.5 s"):
        await any_client.call_tool(tool, arguments, timeout=0.5)
    assert (await any_client.call_tool(tool, arguments)).verified
    await until(lambda: js_server.report()["cancelled"] == [tool])
    assert len(js_server.ran(tool)) == 2


@pytest.mark.parametrize("timeout", [0, -1, None, float("inf"), float("nan"), "30"])
def test_the_timeout_is_always_finite(js_server, timeout):
    with pytest.raises(InvalidArgumentsError, match="timeout"):
        AutomorphClient(js_server.url, timeout=timeout)


async def test_tools_are_never_listed_unasked(js_server, identity):
    js_server.fault("status", "tools/list", times=-1, status=500)
    async with AutomorphClient(js_server.url, identity) as client:
        assert (await client.call_tool("create_bid", BID)).verified
    assert attempts(js_server, "tools/list") == []


async def test_a_cursor_that_repeats_is_an_error(js_server, client):
    js_server.configure(pageSize=7, repeatCursor=True)
    with pytest.raises(ConnectionFailedError, match="cursor"):
        await client.list_tools()
    assert len(attempts(js_server, "tools/list")) == 2


class TestLimits:
    async def test_2_mb_each_way(self, js_server, any_client):
        js_server.fault("pad", bytes=2 * MIB)
        result = await any_client.call_tool("create_bid", {**BID, "message": "é" * MIB})
        assert result.verified["data"]["padding"] == "x" * 2 * MIB
        assert js_server.ran("create_bid")[0]["message"] == "é" * MIB

    async def test_an_answer_past_32_mib_is_refused_and_the_next_call_works(self, js_server, any_client):
        js_server.configure(structured=False)
        js_server.fault("pad", bytes=33 * MIB)
        with pytest.raises(ConnectionFailedError, match="32 MiB"):
            await any_client.call_tool("get_request", {"request_id": "r"})
        assert len(js_server.received("get_request")) == 1
        assert (await any_client.call_tool("get_wallets")).verified

    @pytest.mark.parametrize(
        "message", [lambda: "x" * 33 * MIB, lambda: '"' * 9 * MIB], ids=["plain", "escaped"]
    )
    async def test_a_call_past_32_mib_is_not_sent(self, js_server, client, message):
        with pytest.raises(InvalidArgumentsError, match="32 MiB"):
            await client.call_tool("create_bid", {**BID, "message": message()})
        assert attempts(js_server, "create_bid") == []

    async def test_nesting_in_a_call(self, client):
        circle = []
        circle.append(circle)
        assert (await client.call_raw("create_bid", {**BID, "extra": nested(90)})).verified
        for extra in (nested(101), nested(100_000), circle):
            with pytest.raises(InvalidArgumentsError, match="100 levels"):
                await client.call_raw("create_bid", {**BID, "extra": extra})

    async def test_nesting_in_an_answer(self, js_server, any_client):
        js_server.fault("answer", signed={"extra": nested(101)})
        with pytest.raises(InvalidBlobError, match="100 levels"):
            await any_client.call_tool("get_wallets")
        js_server.fault("answer", plain={"extra": nested(101)})
        with pytest.raises(ConnectionFailedError, match="100 levels"):
            await any_client.call_tool("get_wallets")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value
