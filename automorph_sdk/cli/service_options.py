"""The options of the commands that run unattended, and what those report."""

import asyncio
import functools
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import click

from automorph_sdk.common.service import Gauge, Service

if TYPE_CHECKING:
    from automorph_sdk.guard import Guard

_CHECK_SECONDS = 3


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:]+)\]|([\w.-]*)):)?([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise click.BadParameter("write a port, such as 8081, or HOST:PORT")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def service_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--health` and `--log-format`, and pass the command a `Service` as `service`."""

    @click.option(
        "--health",
        metavar="[HOST:]PORT",
        envvar="AUTOMORPH_HEALTH",
        callback=_address,
        help="Answer GET /health here; HOST is 127.0.0.1 unless given. [env: AUTOMORPH_HEALTH]",
    )
    @click.option(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        envvar="AUTOMORPH_LOG_FORMAT",
        help="Log each step and payment to stderr. [env: AUTOMORPH_LOG_FORMAT]",
    )
    @functools.wraps(command)
    def with_service(
        *args: Any, health: tuple[str, int] | None, log_format: str | None, **kwargs: Any
    ) -> None:
        command(*args, service=Service(health=health, log_format=log_format), **kwargs)

    return with_service


def as_service(service: Service, name: str, guard: "Guard", agent: str) -> AbstractAsyncContextManager[None]:
    """`service.running`, with the health of the guard's store, and the metrics of its jobs and budgets."""

    async def check() -> None:
        with guard.store.time_limit(_CHECK_SECONDS):
            await asyncio.to_thread(guard.store.query, "SELECT 1")

    return service.running(name, check, gauges_of(guard, agent))


def gauges_of(guard: "Guard", agent: str) -> list[Gauge]:
    def budget_left() -> dict[tuple[str, ...], float]:
        return {(line.unit,): float(line.left) for line in guard.budgets.status() if line.left is not None}

    return [
        Gauge("automorph.budget.left", "{base_unit}", "Room under the tightest limit", ("unit",), budget_left)
    ]
