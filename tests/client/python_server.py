"""The Python `mcp` server, which speaks the 2026 revision, in front of the JavaScript server's tools.

Run it with that server's URL to serve stdio.
"""

import asyncio
import sys

import aiohttp
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, ListToolsResult


def relay(url, versions):
    """The server at `url` must need no sessions. Each call's MCP revision is added to `versions`."""

    async def forward(method, params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        accept = {"Accept": "application/json, text/event-stream"}
        async with aiohttp.request("POST", url, json=message, headers=accept) as response:
            return (await response.json())["result"]

    async def call_tool(context, call):
        versions.add(context.protocol_version)
        return CallToolResult.model_validate(
            await forward("tools/call", {"name": call.name, "arguments": call.arguments})
        )

    async def list_tools(context, params):
        return ListToolsResult.model_validate(await forward("tools/list", {}))

    return Server("relay", on_call_tool=call_tool, on_list_tools=list_tools)


async def serve_stdio(url):
    server = relay(url, set())
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve_stdio(sys.argv[1]))
