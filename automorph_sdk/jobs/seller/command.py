"""A program as a seller's function, for `automorph sell`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from io import BytesIO
from tempfile import TemporaryDirectory, TemporaryFile

from automorph_sdk.errors import InvalidArgumentsError, JobError
from automorph_sdk.jobs.program import Program
from automorph_sdk.jobs.seller.offers import Task

#: What a program needs to start and to read text. The last three are for Windows.
_INHERITED = ("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "SYSTEMROOT", "PATHEXT", "COMSPEC")


def chosen_environment(entries: Iterable[str]) -> dict[str, str]:
    """Return the variables that `entries` name. Each is NAME, for this process's value, or NAME=VALUE."""
    chosen = {}
    for entry in entries:
        name, has_value, value = entry.partition("=")
        if not name or not (has_value or name in os.environ):
            raise InvalidArgumentsError(
                f"--env {name!r:.60} names no variable that is set",
                hint="Export it first, or give --env NAME=VALUE.",
            )
        chosen[name] = value if has_value else os.environ[name]
    return chosen


@dataclass(frozen=True)
class CommandSkill:
    """Runs `program` once for each task, with a minimal environment and the variables in `added`."""

    program: Program
    added: Mapping[str, str]

    async def work(self, task: Task) -> str:
        output = BytesIO()
        with TemporaryDirectory(ignore_cleanup_errors=True) as home, TemporaryFile() as source:
            source.write(task.text.encode(errors="replace"))
            source.seek(0)
            inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
            # With an empty home, `~/.ssh` names nothing, and `automorph` finds no key.
            folders = dict.fromkeys(("HOME", "TMPDIR", "AUTOMORPH_HOME"), home)
            code = await self.program.pipe(source, output, {**inherited, **folders, **self.added})
        if code:
            raise JobError(f"the seller's program exited with code {code}")
        try:
            return output.getvalue().decode().removesuffix("\n")
        except UnicodeDecodeError:
            raise JobError("the seller's program wrote something other than text") from None
