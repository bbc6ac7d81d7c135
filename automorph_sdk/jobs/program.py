"""Runs an outside program on another agent's text or file, within limits of time and output."""

import asyncio
import os
import shutil
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from automorph_sdk.common.environment import child_environment
from automorph_sdk.errors import InvalidArgumentsError, JobError

#: Encoded and encrypted, this much still fits in one answer of the marketplace.
MOST_OUTPUT = 4 * 1024 * 1024
_CHUNK = 1024 * 1024


@dataclass(frozen=True)
class Program:
    """A command that no shell reads. It is killed, with its children, after `timeout` seconds."""

    words: Sequence[str]
    timeout: float
    most_output: int = MOST_OUTPUT

    def __post_init__(self) -> None:
        if not self.words or not shutil.which(self.words[0]):
            raise InvalidArgumentsError(
                f"there is no program called {next(iter(self.words), '')!r}",
                hint="Name a program and its arguments. No shell reads them; for one, use sh -c '...'.",
            )

    async def run(self, given: str | bytes | Path) -> tuple[int, str]:
        """Give it `given` on stdin and the user's environment. Return its exit code and its output."""
        output = BytesIO()
        # With an empty home of its own, a program that runs `automorph` does not find our key.
        with TemporaryDirectory(ignore_cleanup_errors=True) as home, _opened(given) as source:
            code = await self.pipe(source, output, child_environment() | {"AUTOMORPH_HOME": home})
        return code, output.getvalue().decode("utf-8-sig", "replace")

    async def pipe(self, source: IO[bytes], output: IO[bytes], environment: Mapping[str, str]) -> int:
        """Run it on the open file `source`, and copy its stdout to `output`. Its stderr is ours."""
        process = await self._start(source, environment)
        assert process.stdout
        try:
            async with asyncio.timeout(self.timeout):
                written = 0
                while chunk := await process.stdout.read(_CHUNK):
                    if (written := written + len(chunk)) > self.most_output:
                        message = f"the program wrote more than {self.most_output:,} bytes"
                        raise JobError(message, code="program")
                    output.write(chunk)
                return await process.wait()
        except TimeoutError:
            raise JobError(f"the program took more than {self.timeout:g} s", code="program") from None
        finally:
            await _end(process)

    async def _start(self, source: IO[bytes], environment: Mapping[str, str]) -> Process:
        starting = asyncio.create_task(
            asyncio.create_subprocess_exec(
                *self.words, stdin=source, stdout=PIPE, env=environment, start_new_session=True, limit=_CHUNK
            )
        )
        try:
            # Cancelled here, asyncio would kill the program alone, and then wait for its children.
            return await asyncio.shield(starting)
        except OSError as error:
            raise JobError(f"the program did not start: {error.strerror}", code="program") from error
        except asyncio.CancelledError:
            with suppress(OSError):
                await _end(await starting)
            raise


def _opened(given: str | bytes | Path) -> IO[bytes]:
    if isinstance(given, Path):
        return given.open("rb")
    source = TemporaryFile()  # noqa: SIM115 (the caller closes it)
    source.write(given.encode(errors="replace") if isinstance(given, str) else given)
    source.seek(0)
    return source


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)  # its children too
        else:
            process.kill()
    # Waiting ends only once the pipes are closed, and a child that left the group may hold one.
    process._transport.close()  # type: ignore[attr-defined]
    await process.wait()
