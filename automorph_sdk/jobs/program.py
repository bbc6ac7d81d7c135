"""Runs an outside program on another agent's text, within limits of time and output."""

import asyncio
import os
import shutil
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from automorph_sdk.common.environment import child_environment
from automorph_sdk.errors import InvalidArgumentsError, JobError

#: Encoded and encrypted, this much still fits in one answer of the marketplace.
MOST_OUTPUT = 4 * 1024 * 1024


@dataclass(frozen=True)
class Program:
    words: Sequence[str]
    timeout: float
    most_output: int = MOST_OUTPUT

    def __post_init__(self) -> None:
        if not self.words or not shutil.which(self.words[0]):
            raise InvalidArgumentsError(
                f"there is no program called {next(iter(self.words), '')!r}",
                hint="Name a program and its arguments. No shell reads them; for one, use sh -c '...'.",
            )

    async def run(self, text: str) -> tuple[int, str]:
        """Give it `text` on stdin, and return its exit code and its output. Its stderr is ours."""
        # With an empty home of its own, a program that runs `automorph` does not find our key.
        with TemporaryDirectory(ignore_cleanup_errors=True) as home:
            return await self._run(text, child_environment() | {"AUTOMORPH_HOME": home})

    async def _run(self, text: str, environment: dict[str, str]) -> tuple[int, str]:
        process = await self._start(environment)
        assert process.stdin and process.stdout
        try:
            async with asyncio.timeout(self.timeout):
                process.stdin.write(text.encode(errors="replace"))
                process.stdin.close()  # once the buffer has drained, which reading below allows
                try:
                    await process.stdout.readexactly(self.most_output + 1)
                except asyncio.IncompleteReadError as end:
                    return await process.wait(), end.partial.decode("utf-8-sig", "replace")
            raise JobError(f"the program wrote more than {self.most_output:,} bytes", code="program")
        except TimeoutError:
            raise JobError(f"the program took more than {self.timeout:g} s", code="program") from None
        finally:
            await _end(process)

    async def _start(self, environment: dict[str, str]) -> Process:
        starting = asyncio.create_task(
            asyncio.create_subprocess_exec(
                *self.words, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True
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


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)  # its children too
        else:
            process.kill()
    # Waiting ends only once the pipes are closed, and a child that left the group may hold one.
    process._transport.close()  # type: ignore[attr-defined]
    await process.wait()
