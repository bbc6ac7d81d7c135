"""One thread that does a store's blocking work for event loops, in the order asked."""

import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import Future

_IDLE_SECONDS = 10


class StoreThread:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    def submit(
        self, work: Callable[[], Any], wait: float | None, too_late: Callable[[], Exception]
    ) -> "Future[Any]":
        """Queue `work`. If it has not started within `wait` seconds it never does, and the future fails."""
        import asyncio

        loop = asyncio.get_running_loop()
        future = loop.create_future()
        claim = threading.Lock()  # taken by whichever comes first: the thread or the timer
        if wait is not None:

            def give_up() -> None:
                if claim.acquire(blocking=False):
                    _settle(future, None, too_late())

            timer = loop.call_later(wait, give_up)
            future.add_done_callback(lambda _: timer.cancel())
        with self._lock:
            if not self._running:
                threading.Thread(target=self._serve, name="automorph-store", daemon=True).start()
                self._running = True
            self._jobs.put((future, contextvars.copy_context(), work, claim))
        return future

    def _serve(self) -> None:
        while True:
            try:
                _do(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._running = False
                        return


def _do(future: "Future[Any]", context: contextvars.Context, work: Any, claim: threading.Lock) -> None:
    if not claim.acquire(blocking=False):
        return
    result = None
    failure: BaseException | None = None
    try:
        result = context.run(work)
    except StopIteration as error:  # A future refuses to carry one.
        failure = RuntimeError(repr(error))
    except BaseException as error:
        failure = error
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(_settle, future, result, failure)


def _settle(future: "Future[Any]", result: object, failure: BaseException | None) -> None:
    if future.cancelled():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)
