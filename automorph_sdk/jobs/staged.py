"""Collects the changes to a job, and writes them in its next commit."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from automorph_sdk.errors import JobError, StoreError
from automorph_sdk.jobs.endings import note_ending
from automorph_sdk.jobs.records import JobRecord, PurchaseRecord, Step
from automorph_sdk.jobs.store import JobStore
from automorph_sdk.journal import Journal
from automorph_sdk.journal.entries import Damaged
from automorph_sdk.store import Transaction


@dataclass(eq=False)
class Change:
    """One change to a job's record, with all that commits together with it."""

    before: JobRecord
    after: JobRecord
    step: Step | None
    #: JSON texts: that of the result at hand under "", and those of rejected ones by digest.
    results: Mapping[str, str]
    durable: bool
    also: Callable[[], object] | None


class StagedChanges:
    """What a job's holder has changed since the job was last committed."""

    def __init__(self, jobs: JobStore, journal: Journal | None, record: JobRecord) -> None:
        self._jobs, self._journal = jobs, journal
        #: The job as the store has it, or None if it is yet to be added.
        self.saved: JobRecord | None = record
        #: The lease under which the job is written.
        self.token = self._process = ""
        #: The change whose `also` has refused a commit.
        self.refused: Change | None = None
        self._changes: list[Change] = []

    def hold(self, token: str, process: str) -> None:
        self.token, self._process = token, process

    def start_from(self, record: JobRecord) -> None:
        self.saved = record
        self._changes.clear()

    def add(self, change: Change) -> Change:
        self._changes.append(change)
        return change

    def drop(self, change: Change) -> bool:
        """Forget a change and those after it. Return False if it has been committed or forgotten already."""
        self.refused = None
        if is_staged := change in self._changes:
            del self._changes[self._changes.index(change) :]
        return is_staged

    def is_pending(self, record: JobRecord) -> bool:
        return record is not self.saved

    def writer(self, record: JobRecord) -> Callable[[Transaction], None]:
        """Return what writes the job as it is now. It raises if the lease is lost."""
        return partial(self._write, record, list(self._changes))

    def committer(self, record: JobRecord, last: Callable[[], object] | None) -> Callable[[], None]:
        """Return what commits the job as it is now, with the store's backlog, and then runs `last` too."""
        store, write = self._jobs.store, self.writer(record)
        writes_more = any(each.also or (each.step and self._journal) for each in self._changes)

        def commit() -> None:
            # On PostgreSQL, a change to the job's own rows need not wait for other writers.
            with store.transaction(exclusive=(exclusive := writes_more or bool(store.backlog))) as tx:
                if exclusive:
                    store.backlog.write(tx)
                write(tx)
                if last:
                    last()

        return commit

    def _write(self, record: JobRecord, changes: list[Change], tx: Transaction) -> None:
        changes = [change for change in changes if change in self._changes]
        results = {digest: text for change in changes for digest, text in change.results.items()}
        if (saved := self.saved or self._add(record)) or results:
            self._jobs.save(saved or record, record, self.token, results)
        for change in changes:
            tx.durable |= change.durable
            self._run_also(change)
            if change.step and self._journal:
                with suppress(
                    Damaged
                ):  # The guard stops new writes then, and the job must still be able to end.
                    _journal_step(self._journal, change, change.step)
            if self._journal and isinstance(change.after, PurchaseRecord):
                note_ending(self._journal, change.before, change.after)
        tx.on_commit.append(partial(self._note_commit, record, changes))

    def _add(self, record: JobRecord) -> JobRecord | None:
        """Add a new job. If an earlier try has landed without its answer, return what that one saved."""
        if self._jobs.add(record, holder=self.token, process=self._process):
            return None
        try:
            self._jobs.queue.require_held(record.id, self.token)
        except JobError:
            raise JobError(f"another process has just made job {record.id}", code="job_busy") from None
        return self._jobs.find(record.id)

    def _run_also(self, change: Change) -> None:
        try:
            if change.also:
                change.also()
        except Exception as error:
            self.refused = None if isinstance(error, StoreError) else change
            raise

    def _note_commit(self, record: JobRecord, changes: list[Change]) -> None:
        self.saved = record
        for change in changes:
            with suppress(ValueError):
                self._changes.remove(change)


def _journal_step(journal: Journal, change: Change, step: Step) -> None:
    """An entry adds only what the job's earlier ones do not say."""
    record, facts = change.after, {"step": step.name}
    if record.request_id and (not change.before.request_id or len(record.steps) == 1):
        facts["request_id"] = record.request_id
    if record.digest:
        facts["digest"] = record.digest
    journal.append("job", facts, record.id)
    if record.finished and not change.before.finished:
        journal.append("run_completed", {"result": record.state.value}, record.id)
