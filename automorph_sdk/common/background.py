"""An event loop on its own thread, for blocking callers. It works beside a loop that is already running."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from automorph_sdk.errors import ConnectionFailedError, InvalidArgumentsError, OutcomeUnknownError

T = TypeVar("T")


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_loop(work: Coroutine[Any, Any, object], loop: asyncio.AbstractEventLoop | None = None) -> None:
    """`asyncio.run` for a thread of ours, which may end while the program exits."""
    try:
        # The runner cancels and awaits whatever is left, so connections close in order.
        with asyncio.Runner(loop_factory=lambda: loop or asyncio.new_event_loop()) as runner:
            runner.run(work)
    except RuntimeError as error:
        # Its last step waits for the loop's pool in a new thread, which Python 3.12 refuses to start by then.
        if "interpreter shutdown" not in str(error):
            raise


async def run_blocking(work: Callable[[], object]) -> None:
    """Run `work` off the event loop, or on it while the program exits, when no thread can start."""
    try:
        done = asyncio.get_running_loop().run_in_executor(None, work)
    except RuntimeError:
        work()
    else:
        await done


class BackgroundLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._stopped = False
        self._lock = threading.RLock()  # a finaliser can call stop() in the middle of submit()
        self._pid = os.getpid()
        work = (self._stopping.wait(), self._loop)
        self._thread = threading.Thread(target=run_loop, args=work, name="automorph", daemon=True)
        self._thread.start()

    @property
    def usable(self) -> bool:
        """False once stopped, and in a forked child, which has no copy of the thread."""
        return self._pid == os.getpid() and not self._stopped

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `coroutine` with the caller's context variables."""
        with self._lock:
            self._require_running(coroutine)
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _require_running(self, coroutine: Coroutine[Any, Any, T]) -> None:
        if self._stopped:  # work handed to a loop that is ending would never finish
            coroutine.close()
            raise ConnectionFailedError("the client is closed", code="closed")

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Like `submit(coroutine).result()`, but waiting on a bare lock, which costs less than a future."""
        if self.is_current():
            coroutine.close()
            raise InvalidArgumentsError(
                "a blocking call was made from the client's own event loop",
                hint="In an async callback, await the methods of `client.async_client`.",
            )
        started: list[asyncio.Task[T]] = []
        finished = threading.Lock()
        finished.acquire()

        def start() -> None:
            started.append(self._loop.create_task(coroutine))
            started[0].add_done_callback(lambda _: finished.release())

        with self._lock:
            self._require_running(coroutine)
            self._loop.call_soon_threadsafe(start)
        try:
            finished.acquire()
        except BaseException:  # after Ctrl-C, the work must not go on unseen
            with suppress(RuntimeError):  # the loop has ended, and the work with it
                self._loop.call_soon_threadsafe(lambda: started[0].cancel())
            raise
        if started[0].cancelled():
            raise OutcomeUnknownError("the client was closed during the call", code="closed")
        return started[0].result()

    def stop(self) -> None:
        if not self.usable:
            return
        with self._lock:
            if not self._stopped:
                self._stopped = True
                self._loop.call_soon_threadsafe(self._stopping.set)
        if not self.is_current():
            self._thread.join()
