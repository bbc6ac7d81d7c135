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

    def submit(self, function: Callable[..., Any], args: object, kwargs: object) -> "Future[Any]":
        import asyncio

        future = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._running:
                threading.Thread(target=self._serve, name="automorph-store", daemon=True).start()
                self._running = True
            self._jobs.put((future, contextvars.copy_context(), function, args, kwargs))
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


def _do(future: "Future[Any]", context: contextvars.Context, function: Any, args: Any, kwargs: Any) -> None:
    result = None
    failure: BaseException | None = None
    try:
        result = context.run(function, *args, **kwargs)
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
