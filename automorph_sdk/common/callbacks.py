"""Calls a user's function, sync or async, without blocking the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


async def call_back(function: Callable[..., Any], *arguments: object) -> Any:
    """A sync function gets a daemon thread of its own.

    In the loop's small pool, a few slow functions would hold up everything else, and one that waits at a
    prompt would keep the program from exiting.
    """
    is_async = inspect.iscoroutinefunction(function)
    result = function(*arguments) if is_async else _in_thread(function, *arguments)
    while inspect.isawaitable(result):  # a function may pass on another's coroutine
        result = await result
    return result


def _in_thread(function: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except StopIteration as error:  # an asyncio future refuses to carry one
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return asyncio.wrap_future(future)
