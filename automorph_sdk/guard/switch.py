"""The halt switch. It needs little of the guard, so that `automorph halt` starts quickly."""

import time
from typing import NamedTuple

from automorph_sdk.errors import StoreError
from automorph_sdk.guard import tables
from automorph_sdk.guard.call import printable
from automorph_sdk.guard.recorder import warn
from automorph_sdk.journal import Journal

_EVERYTHING = ""


class Halt(NamedTuple):
    """`run` is None for the halt of everything."""

    run: str | None
    reason: str
    at: float


class Switch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.store = journal.store
        self.store.declare("guard", *tables.VERSIONS)

    def halts(self) -> list[Halt]:
        rows = self.store.query("SELECT run, reason, at FROM guard_halts ORDER BY at")
        return [Halt(run or None, reason, at) for run, reason, at in rows]

    def halt(self, run: str | None, reason: str) -> None:
        key = _key(run)
        # Neither database stores every character, and no reason may keep a halt from working.
        reason = "".join(each if each.isprintable() else " " for each in str(reason)[:1000])
        with self.store.transaction(durable=True) as tx:
            tx.execute(tables.NEXT_REVISION)
            tx.execute(
                "INSERT INTO guard_halts VALUES (?, ?, ?) "
                "ON CONFLICT (run) DO UPDATE SET reason = excluded.reason",
                (key, reason, time.time()),
            )
        try:
            self._journal.append("halt", {"run": key or None, "reason": reason})
        except StoreError as error:
            warn(f"the halt is on, but it is missing from the journal: {error}")

    def resume(self, run: str | None) -> bool:
        key = _key(run)
        with self.store.transaction(durable=True) as tx:
            if lifted := tx.execute("DELETE FROM guard_halts WHERE run = ?", (key,)) > 0:
                tx.execute(tables.NEXT_REVISION)
                self._journal.append("resume", {"run": key or None})
        return lifted


def _key(run: str | None) -> str:
    return _EVERYTHING if run is None else printable(run, "a run's id")
