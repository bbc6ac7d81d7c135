"""Standard input and output, kept for the protocol alone."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO, cast

import anyio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server


@cache
def claim_stdio() -> tuple[TextIO, TextIO]:
    """Return the host's two streams. From now on, whatever else writes to descriptor 1 reaches stderr.

    That is never undone, since native code may flush its buffers as late as the exit.
    """
    incoming = os.fdopen(os.dup(0), encoding="utf-8", errors="replace", closefd=False)
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n", closefd=False)
    os.dup2(2, 1)
    if not incoming.isatty():  # A terminal may yet be asked for a passphrase.
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
    return incoming, outgoing


async def serve(server: Server[Any], on_leaving: Callable[[], object]) -> None:
    """Serve until the host leaves or this is cancelled. `on_leaving` is called before any call is cut off."""
    incoming, outgoing = claim_stdio()
    lines: asyncio.Queue[str] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                for line in incoming:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, "")

    async def messages() -> AsyncIterator[str]:
        while line := await lines.get():
            yield line
        on_leaving()

    async def run() -> None:
        try:
            async with stdio_server(cast(Any, messages()), anyio.wrap_file(outgoing)) as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())
        except* BrokenPipeError:
            pass  # The host has gone.

    # A read cannot be interrupted, so `mcp`'s own thread would hold up the exit.
    threading.Thread(target=read, name="automorph-stdin", daemon=True).start()
    running = asyncio.create_task(run())
    try:
        await asyncio.shield(running)
    finally:
        lines.put_nowait("")
        await asyncio.wait([running])
