"""The options that answer a job's two questions."""

from __future__ import annotations

import json
import shlex
from base64 import b64encode
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from automorph_sdk.jobs.program import Program

F = TypeVar("F", bound=Callable[..., Any])

_CHECK_SECONDS = 600


def parse_program(text: str) -> Program:
    from automorph_sdk.jobs.program import Program

    try:
        return Program(shlex.split(text), _CHECK_SECONDS)
    except ValueError as error:
        raise click.BadParameter(f"{error}; no shell reads it, so for one use sh -c '...'") from error


def _parse_check(_context: click.Context, _option: click.Parameter, text: str | None) -> Program | None:
    return None if text is None else parse_program(text)


def as_text(result: object) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=_file_text)


def _file_text(file: Path | bytes) -> str:
    return b64encode(file).decode() if isinstance(file, bytes) else str(file)


def passes(
    program: Program, show: Callable[[int, str], object] | None = None
) -> Callable[[object], Awaitable[bool]]:
    """Return a check that gives the result to a program, and shows its exit code and output."""

    async def check(result: object) -> bool:
        code, output = await program.run(result if isinstance(result, bytes | Path) else as_text(result))
        if show:
            show(code, output)
        return code == 0

    return check


output_option = click.option(
    "--output",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="DIR",
    help="Save the result's files here or, if it has none, the result itself.",
)


def answer_options(command: F) -> F:
    yes = "Pay without asking. With play money and no --check, release without asking too."
    check = "Release only if this program, given the result on stdin, exits with 0."
    command = click.option("--check", metavar="COMMAND", callback=_parse_check, help=check)(command)
    return click.option("--yes", "-y", is_flag=True, help=yes)(command)
