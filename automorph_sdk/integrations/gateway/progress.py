"""Tells a host how a job is getting on, and that the call is alive."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcp.server.session import ServerSession

from automorph_sdk.integrations.toolset.jobs.following import OnProgress

_HEARTBEAT_SECONDS = 10


@asynccontextmanager
async def reporting(session: ServerSession) -> AsyncIterator[OnProgress]:
    """Yield a function that takes each line of news. The last is repeated while there is no other."""
    news: asyncio.Queue[str | None] = asyncio.Queue()

    async def send() -> None:
        said, count = "Waiting", itertools.count(1)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    while (line := await news.get()) == said:
                        pass
                if line is None:
                    return
                said = line
            await session.report_progress(next(count), message=said)

    sender = asyncio.create_task(send())
    try:
        yield news.put_nowait
        news.put_nowait(None)
        await asyncio.wait([sender])  # No progress may follow the answer.
    finally:
        sender.cancel()
