"""Rules of MCP and HTTP that the other tests' servers never call on."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from automorph_sdk import ConnectionFailedError, InvalidArgumentsError, OutcomeUnknownError, ToolError
from automorph_sdk.client import AutomorphClient

DONE = {"structuredContent": {"done": True}}
PING = {"jsonrpc": "2.0", "id": "p", "method": "ping"}


def reply(message, result):
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def stream(*messages):
    text = "".join(f"id: 1\ndata: {json.dumps(message)}\n\n" for message in messages)
    return web.Response(text=text, content_type="text/event-stream")


@asynccontextmanager
async def serving(version, answer):
    """Yield a client, and the MCP method, or else the HTTP method, of each request that the server got."""
    seen = []

    async def handle(request):
        message = await request.json() if request.method == "POST" else {}
        seen.append(method := message.get("method", request.method))
        if method in ("server/discover", "initialize"):
            return web.json_response(
                reply(message, {"supportedVersions": [version], "protocolVersion": version})
            )
        return answer(request, message) if method.startswith("tools/") else web.Response(status=202)

    async with RawTestServer(handle) as server, AutomorphClient(str(server.make_url("/mcp"))) as client:
        seen.clear()
        yield client, seen


async def test_arguments_are_mirrored_into_the_headers_that_a_tool_asks_for():
    def tool(name, header):
        region = {"type": "string", "x-mcp-header": header}
        return {"name": name, "inputSchema": {"properties": {"region": region}}}

    def answer(request, message):
        if message["method"] == "tools/list":
            last = {"tools": [tool("good", "Region")]}
            first = {"tools": [tool("bad", "a b")], "nextCursor": "2"}
            return web.json_response(reply(message, last if "cursor" in message["params"] else first))
        if request.headers.get("Mcp-Param-Region") == "=?base64?w6k=?=":
            return web.json_response(reply(message, DONE))
        return web.json_response(
            {"id": message["id"], "error": {"code": -32020, "message": "no"}}, status=400
        )

    async with serving("2026-07-28", answer) as (client, seen):
        for _ in range(2):
            assert (await client.call_raw("good", {"region": "é"})).data == {"done": True}
        assert seen == ["tools/call", "tools/list", "tools/list", "tools/call", "tools/call"]
        assert [tool["name"] for tool in await client.list_tools()] == ["good"]
        with pytest.raises(ToolError):
            await client.call_raw("bad", {"region": "é"})


async def test_a_stateless_stream_is_neither_answered_nor_resumed():
    async with serving("2026-07-28", lambda *_: stream(PING)) as (client, seen):
        with pytest.raises(OutcomeUnknownError):
            await client.call_raw("a")
        assert seen == ["tools/call"]


async def test_an_answer_may_come_in_a_batch():
    async with serving("2025-03-26", lambda _, call: stream([PING, reply(call, DONE)])) as (client, _):
        assert (await client.call_raw("a")).data == {"done": True}


async def test_a_flood_of_pings_does_not_become_a_flood_of_tasks():
    async with serving("2025-11-25", lambda _, call: stream(*[PING] * 5000, reply(call, DONE))) as (
        client,
        _,
    ):
        await client.call_raw("a")
        assert len(asyncio.all_tasks()) < 1000


async def test_a_session_id_that_cannot_be_sent_back_is_our_own_error():
    async def greet(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        body = json.dumps(reply({"id": 1}, {"protocolVersion": "2025-11-25"})).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nMcp-Session-Id: a\x7f\r\nConnection: close\r\n\r\n" + body)
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(ConnectionFailedError):
            await AutomorphClient(url, protocol="handshake", retries=0).connect()


@pytest.mark.parametrize("url", ["https://\u200bmarket.test", "https://é..test", "https://[::1]x/"])
def test_an_address_that_aiohttp_would_refuse_is_refused_at_once(url):
    with pytest.raises(InvalidArgumentsError, match="must look like"):
        AutomorphClient(url)
