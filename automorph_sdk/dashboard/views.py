"""What the dashboard shows, as JSON. Every reader blocks, and none walks the journal."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from automorph_sdk.dashboard import spending
from automorph_sdk.errors import AutomorphError
from automorph_sdk.guard import Guard
from automorph_sdk.jobs import JobRecord, JobStore
from automorph_sdk.journal import Entry
from automorph_sdk.signing.jsontext import MAX_SAFE_INTEGER

PAGE = 50
_LONGEST_LISTED_DATA = 16_000


class Views:
    def __init__(self, guard: Guard, policy_path: Path | None) -> None:
        self._guard = guard
        self._jobs = JobStore(guard.store)
        #: In the order that the page needs them. Budgets come last, as they wait for the store's writer.
        self.parts: dict[str, Callable[[], Any]] = {
            "halts": lambda: [halt._asdict() for halt in guard.halts()],
            "approvals": self.approvals,
            "jobs": self._current_jobs,
            "runs": self.runs,
            "budgets": lambda: spending.budgets(guard, policy_path),
        }

    def approvals(self, limit: int = PAGE) -> dict[str, Any]:
        pending = self._guard.approvals.pending()
        return {"waiting": len(pending), "oldest": [approval._asdict() for approval in pending[:limit]]}

    def jobs(self, limit: int = PAGE, before: float | None = None) -> list[dict[str, Any]]:
        return self._summaries(self._jobs.list(limit, before=before))

    def result(self, job: str) -> Any:
        return self._jobs.result(self._jobs.get(job).id)

    def _current_jobs(self) -> list[dict[str, Any]]:
        """The open jobs come first, since an old one may still hold money."""
        ended = [job for job in self._jobs.list(PAGE) if job.finished]
        jobs = {job.id: job for job in (*self._jobs.list(PAGE, unfinished=True), *ended)}
        return self._summaries(jobs.values())

    def _summaries(self, jobs: Iterable[JobRecord]) -> list[dict[str, Any]]:
        halted = {halt.run for halt in self._guard.halts()}
        return [
            job.summary()
            | {"finished": job.finished, "halted": not halted.isdisjoint((None, job.id, *job.runs))}
            for job in jobs
        ]

    def runs(self, limit: int = PAGE) -> list[dict[str, Any]]:
        return [run._asdict() | {"is_job": bool(self._jobs.find(run.id))} for run in self._guard.runs(limit)]


def listed(entry: Entry) -> dict[str, Any]:
    """An entry may hold megabytes, so a list gives only the size of large data."""
    if (size := len(json.dumps(entry.data))) > _LONGEST_LISTED_DATA:
        return entry._asdict() | {"data": None, "data_bytes": size}
    return entry._asdict()


def described(error: AutomorphError) -> dict[str, Any]:
    return {"error": error.as_json()}


def to_json(value: object) -> str:
    return json.dumps(_exact(value), separators=(",", ":"))


def _exact(value: object) -> object:
    """Spell as text each number that JavaScript would round: a person must see the amount that is meant."""
    if isinstance(value, dict):
        return {name: _exact(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER else value
