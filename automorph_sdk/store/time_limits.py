"""How long store work may wait. The limit follows the caller's context into the store's thread."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Seconds that a writer waits for the others before it gives up.
LOCK_TIMEOUT = 30

deadline: ContextVar[float | None] = ContextVar("automorph_store_deadline", default=None)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Make store work in the block raise `StoreError` once `seconds` have passed.

    The innermost limit applies, and `None` lifts it. Tasks that start in the block inherit it.
    """
    token = deadline.set(None if seconds is None else time.monotonic() + seconds)
    try:
        yield
    finally:
        deadline.reset(token)


def seconds_left(default: float) -> float:
    """Return what remains of the caller's limit, or `default` if there is none."""
    end = deadline.get()
    return default if end is None else max(0.0, end - time.monotonic())
