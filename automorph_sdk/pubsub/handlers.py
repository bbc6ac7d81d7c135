"""The user's callbacks: which ones an event goes to, and how they are run."""

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from inspect import isawaitable
from typing import Any, NamedTuple

from automorph_sdk.common.background import BackgroundLoop
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError
from automorph_sdk.pubsub.event import EVENT_TYPES, Event

log = logging.getLogger("automorph_sdk.pubsub")

Callback = Callable[[Any], object]
EventHandler = Callable[[Event], object]
ErrorHandler = Callable[[Exception], object]


class Notice(NamedTuple):
    """A callback that is due, queued among the events."""

    callback: Callback
    value: object


@dataclass(frozen=True, kw_only=True)
class Handlers:
    """Each may be sync or async. `on_payload` gets every event, after the handler of its type."""

    on_request_for_bid: EventHandler | None = None
    on_bid: EventHandler | None = None
    on_bid_status: EventHandler | None = None
    on_bid_locked: EventHandler | None = None
    on_result_available: EventHandler | None = None
    on_sample_requested: EventHandler | None = None
    on_sample_submitted: EventHandler | None = None
    on_rating_received: EventHandler | None = None
    on_system: EventHandler | None = None
    on_payload: EventHandler | None = None


def router(handlers: Handlers) -> Callable[[Event], list[EventHandler]]:
    """Return the function that lists an event's handlers."""
    for_all = [] if handlers.on_payload is None else [handlers.on_payload]
    routes = {
        kind: [handler, *for_all]
        for kind in EVENT_TYPES
        if (handler := getattr(handlers, f"on_{kind.replace('-', '_')}")) is not None
    }
    return lambda event: routes.get(event["payloadType"], for_all)


def check_callbacks(config: Any) -> None:
    for name in (field.name for field in fields(config) if field.name.startswith("on_")):
        if (callback := getattr(config, name)) is not None and not callable(callback):
            raise InvalidArgumentsError(f"{name} must be a function, not a {type(callback).__name__}")


def log_error(error: Exception) -> None:
    """Stand in for a missing `on_error`, so that nothing fails in silence."""
    if isinstance(error, AutomorphError):
        log.warning("events: %r", error)  # the repr keeps a server's control characters out of terminals
    else:
        log.error("events: a callback failed", exc_info=error)


async def call(callback: Callback, value: object, on_error: ErrorHandler | None) -> bool:
    """Run a callback, hand its failure to `on_error`, and tell whether it succeeded."""
    try:
        if (outcome := callback(value)) is not None and isawaitable(outcome):
            await outcome
    except Exception as error:
        await call(on_error or log_error, error, None)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        cancelled = AutomorphError("a callback awaited something that was cancelled", code="cancelled")
        await call(on_error or log_error, cancelled, None)
    else:
        return True
    return False


def call_blocking(callback: Callback, value: object, on_error: ErrorHandler | None) -> bool:
    """As `call`, for a thread that has no event loop."""
    try:
        if (outcome := callback(value)) is not None and isawaitable(outcome):
            return _callback_loop(os.getpid()).run(call(lambda _: outcome, None, on_error))
    except Exception as error:
        call_blocking(on_error or log_error, error, None)
        return False
    return True


@cache
def _callback_loop(pid: int) -> BackgroundLoop:
    # One lasting loop a process, so that what a callback opens or starts is still alive for the next.
    return BackgroundLoop()
