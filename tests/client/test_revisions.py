"""The 2026 stateless revision, the choice between revisions, and a session that the caller opened."""

import asyncio
import json
import socket
import sys

import mcp
import pytest
import uvicorn

from automorph_sdk import ConnectionFailedError, InvalidBlobError, OutcomeUnknownError, ToolError
from automorph_sdk.client import AutomorphClient, register_new_agent
from tests.client import python_server
from tests.client.calls import BID, FOREVER_MS, attempts

JSON = {"content-type": "application/json"}


@pytest.fixture
def versions():
    return set()


@pytest.fixture
def relay(js_server, versions):
    js_server.configure(sessions=False)
    return python_server.relay(js_server.url, versions)


@pytest.fixture(params=["json", "sse"])
async def relay_url(request, relay):
    app = relay.streamable_http_app(streamable_http_path="/api/mcp", json_response=request.param == "json")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([listener])  # Not `serve`, which takes over the process's signals.
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        await server.shutdown()


async def work_through(server, js_server, **options):
    client, agent_id, _ = await register_new_agent("a", server, **options)
    async with client:
        bids = await asyncio.gather(*(client.create_bid(request_id="r", amount=n * 10**18) for n in range(3)))
        assert [bid.amount for bid in bids] == [0, 10**18, 2 * 10**18]
        assert bids[0].verified["agent_id"] == agent_id
        assert len(await client.list_tools()) == 56
        js_server.fault("forge")
        with pytest.raises(InvalidBlobError):
            await client.create_bid(**BID)
        js_server.fault("refuse", message="Too late")
        with pytest.raises(ToolError, match="Too late"):
            await client.create_bid(**BID)
        js_server.fault("delay", ms=FOREVER_MS)
        with pytest.raises(OutcomeUnknownError):
            await client.call_tool("create_bid", BID, timeout=0.5)
        assert (await client.get_wallets()).verified


@pytest.mark.parametrize(("protocol", "version"), [("auto", "2026-07-28"), ("handshake", "2025-11-25")])
async def test_over_http(js_server, relay_url, versions, protocol, version):
    await work_through(relay_url, js_server, protocol=protocol)
    assert versions == {version}


async def test_over_stdio_even_if_the_server_starts_too_slowly_for_the_probe(js_server, relay, monkeypatch):
    monkeypatch.setattr("automorph_sdk.client.transport.session._PROBE_SECONDS", 0.01)
    await work_through([sys.executable, python_server.__file__, js_server.url], js_server)


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.parametrize("relay_url", ["json"], indirect=True)
async def test_an_open_session_is_used_and_left_open(js_server, relay_url, versions, mode, version):
    async with mcp.Client(f"{relay_url}/api/mcp", mode=mode) as owner:
        await work_through(owner.session, js_server)
        assert not (await owner.call_tool("get_languages", {})).is_error
    assert versions == {version}


async def test_a_session_that_its_owner_has_closed(js_server, relay, identity):
    async with mcp.Client(relay, mode="legacy") as owner:
        client = await AutomorphClient(owner.session, identity).connect()
    with pytest.raises(ConnectionFailedError):
        await client.get_wallets()
    await client.close()


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "html"},
        {"kind": "status", "status": 502},
        {"kind": "status", "headers": JSON, "body": "{"},
        {
            "kind": "status",
            "headers": JSON,
            "body": '{"jsonrpc":"2.0","id":$ID,"result":{"resultType":"input_required"}}',
        },
    ],
    ids=["html", "502", "cut off", "wants input"],
)
async def test_a_failure_inside_an_open_session_is_no_refusal(js_server, identity, fault):
    async with mcp.Client(js_server.url) as owner, AutomorphClient(owner.session, identity) as client:
        js_server.fault(**fault)
        with pytest.raises(OutcomeUnknownError):
            await client.create_bid(**BID)
        js_server.fault(**fault)
        with pytest.raises(ConnectionFailedError):
            await client.get_wallets()


def answering(js_server, method, status, **answer):
    body = json.dumps({"jsonrpc": "2.0", "id": "$ID", **answer}).replace('"$ID"', "$ID")
    js_server.fault("status", method, status=status, headers=JSON, body=body)


def unsupported(*supported):
    return {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": supported}}


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        (200, {"error": {"code": -32601, "message": "Method not found"}}),
        (200, {"result": {}}),
        (200, {"result": {"supportedVersions": ["2025-11-25"]}}),
        (400, {"error": unsupported("2025-06-18")}),
        (404, {}),
        (405, {}),
        (500, {}),
    ],
)
async def test_however_an_older_server_meets_the_probe_the_handshake_follows(
    js_server, identity, status, answer
):
    answering(js_server, "server/discover", status, **answer)
    async with AutomorphClient(js_server.url, identity) as client:
        assert (await client.create_bid(**BID)).verified


async def test_a_busy_server_is_probed_again_rather_than_taken_for_an_older_one(js_server):
    answering(js_server, "server/discover", 429)
    async with AutomorphClient(js_server.url):
        assert len(attempts(js_server, "server/discover")) == 2


async def test_a_server_with_only_newer_revisions_is_told_apart(js_server):
    answering(js_server, "server/discover", 400, error=unsupported("2099-01-01"))
    with pytest.raises(ConnectionFailedError, match="2099-01-01"):
        await AutomorphClient(js_server.url).connect()
    assert attempts(js_server, "initialize") == []


async def test_a_handshake_at_an_unknown_revision_is_refused(js_server):
    answering(js_server, "initialize", 200, result={"protocolVersion": "1999-01-01"})
    with pytest.raises(ConnectionFailedError, match="1999-01-01"):
        await AutomorphClient(js_server.url).connect()
