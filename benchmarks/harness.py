"""Measures contenders side by side, each in its own process and environment.

A benchmark file lists `Case`s from a function `cases()`, and ends with `harness.main(cases)`. A contender
is a generator function in that file, which sets up, yields the work to time, and tidies up:

    def our_sign(rows):
        from automorph_sdk import sign_blob     # imports go inside: the peer's environment runs this file too
        yield lambda: sign_blob(...)

    def cases():                                # may start servers around its yields
        yield Case("sign, 1,000 rows", ours(our_sign, 1000), [(peer(our_sign, 1000), 3)])

Async generator functions yield async work. Contenders take turns, and the median turn is reported.
"""

import argparse
import asyncio
import inspect
import json
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEER_PYTHON = ROOT / ".envs/peer/bin/python"
TURN_SECONDS = 0.15


@dataclass
class Contender:
    name: str
    python: str
    function: Callable[..., Any]
    arguments: Sequence[Any]  # JSON values


def ours(function: Callable[..., Any], *arguments: Any, name: str = "ours") -> Contender:
    """A contender in this project's environment."""
    return Contender(name, sys.executable, function, arguments)


def peer(function: Callable[..., Any], *arguments: Any, name: str = "automorph-sdk 0.1.0") -> Contender:
    """A contender in the peers' environment, where `automorph_sdk` is the published package."""
    return Contender(name, str(PEER_PYTHON), function, arguments)


@dataclass
class Case:
    name: str
    subject: Contender
    #: Each rival, with how many times faster we aim to be: 1 / 1.5 means "within 1.5x", None no goal.
    rivals: Sequence[tuple[Contender, float | None]] = ()
    #: "cpu" is the contender's own process; "wall" suits commands, waiting and other processes.
    clock: str = "cpu"
    #: How many operations one run of the work does.
    per: int = 1
    #: A goal in seconds for one operation.
    under: float | None = None
    #: A baseline, whose time is taken off every other contender's.
    added_to: Contender | None = None
    turns: int = 5


@dataclass
class Row:
    name: str
    clock: str
    seconds: float
    peak_mib: float
    under: float | None
    rivals: list[dict[str, Any]] = field(default_factory=list)


def command(*words: str) -> Any:
    """A contender function that times a whole command."""
    yield lambda: subprocess.run(words, check=True, capture_output=True, stdin=subprocess.DEVNULL)


def measure(case: Case) -> Row:
    contenders = [case.subject, *(rival for rival, _ in case.rivals), *filter(None, [case.added_to])]
    with tempfile.TemporaryDirectory() as elsewhere:  # so that the peer never imports this checkout
        workers = [_start(contender, elsewhere) for contender in contenders]
        try:
            turns = [[_take_turn(worker) for worker in workers] for _ in range(case.turns)]
        finally:
            for worker in workers:
                worker.communicate()
    seconds = [
        statistics.median(turn[case.clock] for turn in own) / case.per for own in zip(*turns, strict=True)
    ]
    peaks = [turn["peak_mib"] for turn in turns[-1]]
    if case.added_to:
        seconds = [each - seconds[-1] for each in seconds]
    row = Row(case.name, case.clock, seconds[0], peaks[0], case.under)
    for (rival, goal), theirs, peak in zip(case.rivals, seconds[1:], peaks[1:], strict=False):
        row.rivals.append({"name": rival.name, "seconds": theirs, "peak_mib": peak, "goal": goal})
    return row


def _start(contender: Contender, folder: str) -> subprocess.Popen[str]:
    function = contender.function
    words = [__file__, inspect.getfile(function), function.__name__, json.dumps(contender.arguments)]
    return subprocess.Popen([contender.python, *words], stdin=-1, stdout=-1, text=True, cwd=folder)


def _take_turn(worker: subprocess.Popen[str]) -> dict[str, float]:
    assert worker.stdin and worker.stdout
    print(file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise SystemExit(f"a contender failed: {worker.args}")
    return json.loads(line)


def _serve_turns(path: str, name: str, arguments: str) -> None:
    """The worker: one turn for each line on stdin."""
    report, sys.stdout = sys.stdout, sys.stderr
    contender = runpy.run_path(path)[name](*json.loads(arguments))

    def turn(repeats: int, began: tuple[float, float]) -> None:
        cpu, wall = time.process_time() - began[0], time.perf_counter() - began[1]
        timing = {"cpu": cpu / repeats, "wall": wall / repeats, "peak_mib": _peak_mib()}
        print(json.dumps(timing), file=report, flush=True)

    def repeats_per_turn(began: float, runs: int) -> int:
        return max(1, round(TURN_SECONDS * runs / (time.perf_counter() - began)))

    async def serve_async() -> None:
        async for work in contender:
            repeats = 0
            while await asyncio.to_thread(sys.stdin.readline):
                if not repeats:
                    await work()
                    warm, runs = time.perf_counter(), 0
                    while time.perf_counter() - warm < TURN_SECONDS / 3:
                        await work()
                        runs += 1
                    repeats = repeats_per_turn(warm, runs)
                began = time.process_time(), time.perf_counter()
                for _ in range(repeats):
                    await work()
                turn(repeats, began)

    if inspect.isasyncgen(contender):
        asyncio.run(serve_async())
        return
    for work in contender:
        repeats = 0
        while sys.stdin.readline():
            if not repeats:
                work()
                warm, runs = time.perf_counter(), 0
                while time.perf_counter() - warm < TURN_SECONDS / 3:
                    work()
                    runs += 1
                repeats = repeats_per_turn(warm, runs)
            began = time.process_time(), time.perf_counter()
            for _ in range(repeats):
                work()
            turn(repeats, began)


def _peak_mib() -> float:
    """The peak resident memory of this process or, if larger, of a command that it ran."""
    # Linux carries a parent's ru_maxrss over to its child, so our own peak is read from /proc.
    status = Path("/proc/self/status").read_text()
    own = int(status.partition("VmHWM:")[2].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def spell(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1}f} {unit}"


HEADER = "| Work | Time | Peak memory | Against | Ratio | Goal |\n|---|---|---|---|---|---|"


def table_lines(row: Row) -> list[str]:
    start = f"| {row.name} | {spell(row.seconds)} {row.clock} | {row.peak_mib:.0f} MiB |"
    lines = []
    if row.under or not row.rivals:
        goal = row.under and f"under {spell(row.under)}: {'met' if row.seconds < row.under else '**missed**'}"
        lines.append(f"{start} | | {goal or ''} |")
    for rival in row.rivals:
        ratio, goal = rival["seconds"] / row.seconds, rival["goal"]
        wanted = goal and (f"{goal:g}x" if goal >= 1 else f"within {1 / goal:g}x")
        verdict = f"{wanted}: {'met' if ratio >= goal else '**missed**'}" if goal else ""
        against = f"{rival['name']}: {spell(rival['seconds'])}, {rival['peak_mib']:.0f} MiB"
        lines.append(f"{start} {against} | {ratio:.2f}x | {verdict} |")
    return lines


def main(*suites: Callable[[], Iterable[Case]]) -> list[Row]:
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="?", default="", help="run the cases whose name holds this text")
    only = parser.parse_args().only
    print(HEADER)
    rows = []
    for suite in suites:
        # Neither the user's settings nor an earlier suite's may choose the server.
        for name in [name for name in os.environ if name.startswith("AUTOMORPH_")]:
            del os.environ[name]
        for case in suite():
            if only in case.name:
                rows.append(measure(case))
                print(*table_lines(rows[-1]), sep="\n", flush=True)
    return rows


if __name__ == "__main__":
    _serve_turns(*sys.argv[1:])
