"""Waiting out what passes by itself: an outage of the marketplace, the wallet's node or the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from automorph_sdk.common import observer
from automorph_sdk.common.network import backoff
from automorph_sdk.errors import AutomorphError, ConnectionFailedError, OutcomeUnknownError, StoreError
from automorph_sdk.store import OUTAGE

T = TypeVar("T")

#: A step is given up once it has failed for this many seconds on end.
PATIENCE_SECONDS = 120.0
#: Each lost answer may leave something behind at the marketplace, such as a request.
_MOST_LOST_ANSWERS = 3
_LASTING = ("closed", "clock_skew", "tls", "redirect", "sandbox_start")
_WALLET_OUTAGES = ("wallet_busy", "chain_unavailable", "chain_behind", "fee_rate_too_high")


def is_outage(error: BaseException) -> bool:
    """Whether the same step may well succeed in a moment."""
    if isinstance(error, StoreError):
        return error.code == OUTAGE
    if isinstance(error, ConnectionFailedError | OutcomeUnknownError):
        return (
            error.code not in _LASTING
            and error.status not in (401, 403)
            and (error.code, error.status) != ("http_error", 404)
        )
    return isinstance(error, AutomorphError) and error.code in _WALLET_OUTAGES


async def through_outages(step: Callable[[], Awaitable[T]], patience: float | None = None) -> T:
    """Take a step again after an outage or a lost answer. The step must first find out where it stands."""
    failures = lost_answers = 0
    gives_up = None
    while True:
        try:
            return await step()
        except AutomorphError as error:
            gives_up = gives_up or time.monotonic() + (PATIENCE_SECONDS if patience is None else patience)
            lost_answers += isinstance(error, OutcomeUnknownError)
            if not is_outage(error) or lost_answers >= _MOST_LOST_ANSWERS or time.monotonic() >= gives_up:
                raise
            observer.retry("a job's step", failures + 1, error)
        await asyncio.sleep(backoff(failures, first=0.05, longest=5))
        failures += 1
