"""An event loop on its own thread, for blocking callers. It works beside a loop that is already running."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from automorph_sdk.errors import ConnectionFailedError, InvalidArgumentsError, OutcomeUnknownError

T = TypeVar("T")


class BackgroundLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._stopped = False
        self._lock = threading.RLock()  # a finaliser can call stop() in the middle of submit()
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="automorph", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        # The runner cancels and awaits whatever is left, so connections close in order.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())

    @property
    def usable(self) -> bool:
        """False once stopped, and in a forked child, which has no copy of the thread."""
        return self._pid == os.getpid() and not self._stopped

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `coroutine` with the caller's context variables."""
        with self._lock:  # work handed to a loop that is ending would never finish
            if not self._stopped:
                return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        coroutine.close()
        raise ConnectionFailedError("the client is closed", code="closed")

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self.is_current():
            coroutine.close()
            raise InvalidArgumentsError(
                "a blocking call was made from the client's own event loop",
                hint="In an async callback, await the methods of `client.async_client`.",
            )
        future = self.submit(coroutine)
        try:
            return future.result()
        except CancelledError:
            raise OutcomeUnknownError("the client was closed during the call", code="closed") from None
        finally:
            future.cancel()  # after Ctrl-C, the work must not go on unseen

    def stop(self) -> None:
        if not self.usable:
            return
        with self._lock:
            if not self._stopped:
                self._stopped = True
                self._loop.call_soon_threadsafe(self._stopping.set)
        if not self.is_current():
            self._thread.join()
