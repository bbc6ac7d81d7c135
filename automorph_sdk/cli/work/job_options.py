"""The options that answer a job's two questions."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from automorph_sdk.jobs.program import Program

F = TypeVar("F", bound=Callable[..., Any])

_CHECK_SECONDS = 600


def _parse_check(_context: click.Context, _option: click.Parameter, text: str | None) -> Program | None:
    from automorph_sdk.jobs.program import Program

    try:
        return None if text is None else Program(shlex.split(text), _CHECK_SECONDS)
    except ValueError as error:
        raise click.BadParameter(f"{error}; no shell reads it, so for one use sh -c '...'") from error


def answer_options(command: F) -> F:
    yes = "Pay without asking. With play money and no --check, release without asking too."
    check = "Release only if this program, given the result on stdin, exits with 0."
    command = click.option("--check", metavar="COMMAND", callback=_parse_check, help=check)(command)
    return click.option("--yes", "-y", is_flag=True, help=yes)(command)
