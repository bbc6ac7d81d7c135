"""Running a worker or a seller as a program's whole job."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

from automorph_sdk.client.async_client import AutomorphClient


def run_until_stopped(serve: Callable[[], Awaitable[None]], client: AutomorphClient) -> None:
    """Serve until Ctrl-C or SIGTERM, and then close the client."""

    async def serve_and_close() -> None:
        if (task := asyncio.current_task()) and threading.current_thread() is threading.main_thread():
            with suppress(NotImplementedError):  # Windows
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        try:
            await serve()
        finally:
            await client.close()

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(serve_and_close())
