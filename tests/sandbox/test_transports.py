import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import mcp
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from automorph_sdk.errors import ConnectionFailedError, InvalidArgumentsError, StoreError
from automorph_sdk.sandbox import Sandbox, SandboxControls
from tests.sandbox.wire import Agent, post, send

PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_stock_client_over_http(sandbox, mode, revision):
    async with mcp.Client(sandbox.url, mode=mode) as client:
        assert client.protocol_version == revision
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (len(tools), tools["get_bid"].input_schema["required"]) == (
            56,
            ["agent", "bid_id", "signed_blob"],
        )
        assert (await client.call_tool("get_about")).structured_content["bitcoinNetwork"] == "regtest"
        assert (await client.call_tool("get_request", {"request_id": "x"})).is_error


async def test_stdio_shares_a_folder_with_http(tmp_path):
    arguments = ["-m", "automorph_sdk.sandbox", "--stdio", "--directory", str(tmp_path)]
    with Sandbox(tmp_path) as sandbox:
        async with mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=arguments)) as client:
            buyer = Agent(sandbox)
            created = await client.call_tool(
                "create_result", {"request_id": buyer.ask()["id"], "resultType": "url"}
            )
            assert buyer.get_result(result_id=created.structured_content["id"])["status"] == "pending"


@pytest.mark.parametrize(("path", "body"), [("/api/mcp", PING), ("/api/sandbox", '{"action": "status"}')])
def test_web_pages_are_kept_out(sandbox, path, body):
    url = sandbox.url.replace("/api/mcp", path)
    assert post(url, body)[0] == 200
    assert post(url, body, Host="example.invalid")[0] == 421
    assert post(url, body, Origin="https://example.invalid")[0] == 403
    assert post(url, body, **{"Content-Type": "text/plain"})[0] == 400
    assert post(url, "", **{"Content-Length": str(33 * 2**20)})[0] == 413
    for garbage in ("{", "[" * 100_000, b"\xff", '{"action": "\xff"}'.encode("latin-1")):
        assert post(url, garbage)[0] == 400


def test_a_web_page_cannot_open_the_websocket(sandbox):
    with pytest.raises(InvalidStatus, match="403"):
        connect(sandbox.ws_url, origin="https://example.invalid", proxy=None)


def test_a_folder_keeps_the_state_and_has_one_server(tmp_path):
    with Sandbox(str(tmp_path / "state")) as sandbox:
        buyer = Agent(sandbox)
        request = buyer.ask()
        with pytest.raises(ConnectionFailedError, match="already running"), Sandbox(tmp_path / "state"):
            pass
    with sandbox:
        assert buyer.get_request(request_id=request["id"])["requestorAgent"] == buyer.id
        assert send(sandbox.url, "get_about") == buyer.about
    assert (tmp_path / "state/marketplace.db").stat().st_mode & 0o777 == 0o600


def test_unusable_state_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "marketplace.db")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(StoreError, match="format 3"), Sandbox(tmp_path):
        pass
    (tmp_path / "marketplace.db").write_text("not a database" * 100)
    with pytest.raises(StoreError, match="not a database"), Sandbox(tmp_path):
        pass


def test_a_taken_port_is_named(sandbox):
    port = int(sandbox.url.split(":")[2].split("/")[0])
    with pytest.raises(ConnectionFailedError, match=str(port)), Sandbox(port=port):
        pass


def test_controls_are_for_plain_loopback_only():
    with pytest.raises(InvalidArgumentsError, match="loopback"):
        SandboxControls("file:///api/mcp").height()


def test_the_plugin_and_the_launcher_load_nothing_heavy():
    script = (
        "import sys, automorph_sdk.common.sandbox_launcher\n"
        "assert 'automorph_sdk.sandbox' not in sys.modules\n"
        "import automorph_sdk.sandbox.pytest_plugin\n"
        "assert not {'mcp', 'aiohttp', 'pydantic', 'coincurve'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
