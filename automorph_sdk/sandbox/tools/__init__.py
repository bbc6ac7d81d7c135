"""The tools' handlers. Each takes the market and the call's checked arguments, and returns the answer's
fields; `calls.py` sorts those into the plain part and the blob."""

from collections.abc import Callable
from typing import Any

from automorph_sdk.sandbox.tools import (
    about,
    agents,
    balances,
    bids,
    escrows,
    payouts,
    ratings,
    registration,
    requests,
    work,
)
from automorph_sdk.tools.schema import TOOLS

HANDLERS: dict[str, Callable[..., Any]] = {
    name: handler
    for module in (about, agents, balances, bids, escrows, payouts, ratings, registration, requests, work)
    for name, handler in vars(module).items()
    if name in TOOLS
}
