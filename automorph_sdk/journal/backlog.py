"""Entries that wait for the next commit, so that their callers need not."""

import os
import threading
import time
import weakref
from collections.abc import Callable

from automorph_sdk.errors import StoreError
from automorph_sdk.journal.entries import Draft, report
from automorph_sdk.store import Transaction, time_limit

MAX_BYTES = 64 * 2**20
#: How long an entry that can wait elsewhere waits for the store.
WAIT_SECONDS = 3
_DELAY = 0.025
_RETRY_DELAY = 1.0
_IDLE_SECONDS = 2.0


class Backlog:
    def __init__(self) -> None:
        self.reset()
        _backlogs.add(self)

    def reset(self) -> None:
        #: Oldest first. A draft leaves only once it is committed.
        self.drafts: list[Draft] = []
        self._size = 0
        self._lock = threading.RLock()
        self._flushing = False
        self._taker: Transaction | None = None
        self._taken = 0

    def add(self, draft: Draft) -> None:
        with self._lock:
            if self._size > MAX_BYTES:
                raise StoreError(f"{len(self.drafts)} journal entries are still waiting for the store")
            self.drafts.append(draft)
            self._size += len(draft.body)

    def write_soon(self, flush: Callable[[], None], finish: Callable[[], None]) -> None:
        """`flush` commits the drafts. `finish` puts them on disk, in the store or elsewhere."""
        with self._lock:
            if self._flushing:
                return
            if not _is_exiting():
                # Python waits for this thread at exit, even where atexit is skipped (multiprocessing).
                threading.Thread(
                    target=self._drain, args=(flush, finish), name="automorph-journal", daemon=False
                ).start()
                self._flushing = True
                return
        finish()

    def move(self, save: Callable[[list[Draft]], None], *, taken_too: bool) -> int:
        """Hand drafts to `save` and forget them. Those that a transaction has taken may yet be committed."""
        with self._lock:
            kept = 0 if taken_too or self._taker is None else self._taken
            if moved := self.drafts[kept:]:
                save(moved)
                del self.drafts[kept:]
                self._size -= sum(len(draft.body) for draft in moved)
            self._taken = kept
            return len(moved)

    def take(self, tx: Transaction) -> list[Draft]:
        """Return the drafts that `tx` has not had yet. They stay here if it rolls back."""
        if not self.drafts:
            return []
        with self._lock:
            if self._taker is not tx:
                self._taker, self._taken = tx, 0
                tx.on_commit.insert(0, self._remove_taken)
            drafts = self.drafts[self._taken :]
            self._taken += len(drafts)
        return drafts

    def _remove_taken(self) -> None:
        with self._lock:
            count, self._taker = self._taken, None
            self._size -= sum(len(draft.body) for draft in self.drafts[:count])
            del self.drafts[:count]

    def _drain(self, flush: Callable[[], None], finish: Callable[[], None]) -> None:
        last_work = time.monotonic()
        retry_at = 0.0
        while True:
            time.sleep(_DELAY)
            now = time.monotonic()
            with self._lock:
                if _is_exiting() or (not self.drafts and now > last_work + _IDLE_SECONDS):
                    self._flushing = False
                    break
            if not self.drafts or now < retry_at:
                continue
            last_work = now
            try:
                with time_limit(WAIT_SECONDS):
                    flush()
                retry_at = 0.0
            except StoreError as error:
                if not retry_at:
                    report("%d journal entries are waiting: %s", len(self.drafts), error)
                retry_at = time.monotonic() + _RETRY_DELAY
        try:
            finish()
        except StoreError as error:
            if self.drafts and _is_exiting():
                report("%d journal entries were lost at exit: %s", len(self.drafts), error)


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


_backlogs: weakref.WeakSet[Backlog] = weakref.WeakSet()


def _leave_to_parent() -> None:
    for backlog in _backlogs:
        backlog.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
