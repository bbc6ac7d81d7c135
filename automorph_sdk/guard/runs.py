"""Runs: named stretches of work, which the journal records and a halt can single out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from automorph_sdk.guard import context
from automorph_sdk.guard.call import new_id, printable
from automorph_sdk.guard.recorder import Recorder
from automorph_sdk.journal import Journal

_ENDINGS = ("run_completed", "run_failed", "run_cancelled")


class Run:
    """Set `result` to have it journalled when the run completes."""

    def __init__(self, run_id: str, parent: str | None) -> None:
        self.id = run_id
        self.parent = parent
        self.result: Any = None

    def __repr__(self) -> str:
        return f"Run({self.id!r})"


class RunInfo(NamedTuple):
    """`status` is running, completed, failed or cancelled. A run whose process was killed stays running."""

    id: str
    parent: str | None
    status: str
    started: str
    updated: str
    halted: bool


def run_name(run: "str | Run") -> str:
    return run.id if isinstance(run, Run) else printable(run, "a run's id")


@contextmanager
def running(
    recorder: Recorder, run_id: str | None, parent: "str | Run | None", details: dict[str, Any]
) -> Iterator[Run]:
    outer = context.current.get()
    named = () if parent is None else (run_name(parent),)
    above = (*named, *outer.runs)
    run = Run(f"run-{new_id()}" if run_id is None else run_name(run_id), above[0] if above else None)
    recorder.note("run_started", {**details, "parent": run.parent}, run.id)
    token = context.current.set(outer._replace(runs=(run.id, *above)))
    try:
        yield run
    except BaseException as error:
        kind = "run_failed" if isinstance(error, Exception) else "run_cancelled"
        recorder.note(kind, {"error": type(error).__name__}, run.id)
        raise
    else:
        recorder.note("run_completed", {"result": run.result}, run.id)
    finally:
        context.current.reset(token)


def parent_of(journal: Journal, run: str) -> str | None:
    start = next(journal.entries(run=run, limit=1), None)
    return start.data.get("parent") if start and start.kind == "run_started" else None


def lineage(journal: Journal, runs: tuple[str, ...]) -> set[str]:
    """`runs` and all their ancestors, including those that other processes started."""
    found, waiting = set(), list(runs)
    while waiting:
        if (run := waiting.pop()) not in found:
            found.add(run)
            if parent := parent_of(journal, run):
                waiting.append(parent)
    return found


def list_runs(journal: Journal, halted: set[str | None], limit: int) -> list[RunInfo]:
    listed = []
    for run in journal.runs(limit=limit):
        # A late approval or outcome can follow the ending.
        latest = [run.last] if run.last.kind in _ENDINGS else journal.newest(limit=50, run=run.id)
        mark = next((entry.kind for entry in latest if entry.kind.startswith("run_")), "")
        status = mark.removeprefix("run_") if mark in _ENDINGS else "running"
        is_halted = None in halted or bool(halted and halted & lineage(journal, (run.id,)))
        listed.append(
            RunInfo(run.id, parent_of(journal, run.id), status, run.first.time, run.last.time, is_halted)
        )
    return listed
