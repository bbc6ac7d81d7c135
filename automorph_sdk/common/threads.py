"""Daemon threads that do blocking work for event loops, or beside another thread."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from automorph_sdk.common.forks import reset_after_fork

if TYPE_CHECKING:
    from asyncio import Future, TimerHandle

T = TypeVar("T")
#: Is given a piece of work's result, and its exception or None.
Report = Callable[[Any, BaseException | None], object]

_IDLE_SECONDS = 10


class Threads:
    """Starts a thread whenever all are busy, up to `most`. With one, work is done in the order asked."""

    def __init__(self, name: str, most: float = math.inf) -> None:
        self._name, self._most = name, most
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], object], Report]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(
        self,
        work: Callable[[], Any],
        wait: float | None = None,
        too_late: Callable[[], Exception] = TimeoutError,
    ) -> "Future[Any]":
        """Queue `work`. If it has not started within `wait` seconds it never does, and the future fails."""
        import asyncio

        loop = asyncio.get_running_loop()
        future, timer = loop.create_future(), None
        work = partial(copy_context().run, work)
        if wait is not None:
            claim = threading.Lock()  # taken by whichever comes first: the thread or the timer
            timer = loop.call_later(wait, _if_first, claim, lambda: _settle(future, None, None, too_late()))
            work = partial(_if_first, claim, work)
        self._queue(
            work, lambda result, error: loop.call_soon_threadsafe(_settle, future, timer, result, error)
        )
        return future

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        """Queue `work`, and return a function that waits for its result."""
        from concurrent.futures import Future

        future = Future[T]()
        self._queue(
            work, lambda result, error: future.set_exception(error) if error else future.set_result(result)
        )
        return future.result

    def _queue(self, work: Callable[[], object], report: Report) -> None:
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._most:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._jobs.put((work, report))

    def _serve(self) -> None:
        while True:
            try:
                self._do(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._unfinished < self._threads:
                        self._threads -= 1
                        return

    def _do(self, work: Callable[[], object], report: Report) -> None:
        result = None
        failure: BaseException | None = None
        try:
            result = work()
        except StopIteration as error:  # A future refuses to carry one.
            failure = RuntimeError(repr(error))
        except BaseException as error:
            failure = error
        with self._lock:
            self._unfinished -= 1
        with suppress(RuntimeError):  # The loop has closed.
            report(result, failure)


def _if_first(claim: threading.Lock, work: Callable[[], object]) -> object:
    return work() if claim.acquire(blocking=False) else None


def _settle(
    future: "Future[Any]", timer: "TimerHandle | None", result: object, failure: BaseException | None
) -> None:
    if timer:
        timer.cancel()
    if future.done():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)
