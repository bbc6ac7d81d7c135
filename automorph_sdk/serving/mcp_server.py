"""An `mcp` server that offers tools and nothing else."""

from typing import Any

from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from automorph_sdk.version import __version__


def tool_server(name: str, **options: Any) -> Server[Any]:
    """`options` are those of `Server`, such as `on_list_tools` and `on_call_tool`."""
    # With no input schemas to read, no argument travels in a header.
    server: Server[Any] = Server(name, version=__version__, get_tool_input_schema=lambda _: None, **options)
    server.middleware.clear()  # tracing, which costs time on each call
    return server


async def run_on_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
