"""The halt switch. Setting it takes no write lock, so a stuck writer cannot keep it off.

It needs little of the guard, so that `automorph halt` starts quickly.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from automorph_sdk.common.commands import command_line
from automorph_sdk.common.home import STORE_FILE, home_directory
from automorph_sdk.errors import AutomorphError, HaltedError, StoreError
from automorph_sdk.guard import tables
from automorph_sdk.guard.call import printable
from automorph_sdk.guard.halts import Halt, HaltFiles, HaltRows
from automorph_sdk.guard.recorder import warn
from automorph_sdk.guard.runs import lineage
from automorph_sdk.journal import Journal

#: How long a halt waits to be journalled.
_JOURNAL_SECONDS = 1


class Switch:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.store = store = journal.store
        self._own = HaltFiles.beside(store.path) if store.path else HaltRows(store)
        self._home = home_directory()
        self._home_halts = HaltFiles(self._home / "halts")
        name = os.urandom(8) if store.in_memory else store.name.encode(errors="replace")
        #: Holds the time of the home's halt, once that has been lifted for this store alone.
        self._exemption = f".lifted-{sha256(name).hexdigest()}"

    def halts(self) -> list[Halt]:
        """The halts that hold for this store, oldest first."""
        halts = self._own.read()
        if home_halt := self._home_halt():
            halts = [home_halt, *(halt for halt in halts if halt.run is not None)]
        return sorted(halts, key=lambda halt: halt.at)

    def require_not_halted(self, action: str, runs: tuple[str, ...]) -> None:
        if not (halts := {halt.run: halt for halt in self.halts()}):
            return
        for run in (None,) if None in halts else sorted(lineage(self.journal, runs)):
            if halt := halts.get(run):
                what = "everything" if run is None else f"the run {run}"
                raise HaltedError(
                    f"{action} was not run: {what} is halted{halt.reason and f' ({halt.reason})'}",
                    hint=f"Nothing was sent. `{self._resume_command(halt)}` lifts the halt.",
                )

    def halt(self, run: str | None, reason: str, *, home: bool = False) -> None:
        # Neither database stores every character, and no reason may keep a halt from working.
        reason = "".join(each if each.isprintable() else " " for each in str(reason)[:1000])
        halt = Halt(_checked(run), reason, time.time())
        facts = {"run": halt.run, "reason": reason}
        if home and run is None:
            self._home_halts.add(halt)
            for other in self.other_profiles():
                other._record("halt", facts)
        try:
            self._own.add(halt)
        except StoreError:
            if self.store.path:
                raise
            tables.declare(self.store)  # A new store has no table for it yet.
            self._own.add(halt)
        self._record("halt", facts)

    def resume(self, run: str | None, *, home: bool = False) -> bool:
        """Lift a halt for this store or, with `home`, for every profile. Return whether one was on."""
        lifted = False
        if home and run is None:
            for other in self.other_profiles():
                try:
                    with other.store.time_limit(_JOURNAL_SECONDS):
                        lifted |= other.resume(None)
                except StoreError as error:
                    warn(f"a halt of {other.store.name} alone, if there is one, stays on: {error}")
        tables.declare(self.store)
        run = _checked(run)
        was_on = self._own.remove(run)
        if run is None and (home_halt := self._home_halt()):
            self._home_halts.write(self._exemption, home_halt.at)
            was_on = True
        if was_on:
            self._record("resume", {"run": run})
        if home and run is None:
            lifted |= self._home_halts.remove(None)
            for exemption in self._home_halts.folder.glob(".lifted-*"):
                exemption.unlink(missing_ok=True)
        return lifted or was_on

    def _home_halt(self) -> Halt | None:
        for halt in self._home_halts.read():
            with suppress(OSError, ValueError):
                if json.loads((self._home_halts.folder / self._exemption).read_bytes()) == halt.at:
                    return None
            return halt._replace(home=True)
        return None

    def other_profiles(self) -> Iterator["Switch"]:
        """The switches of the home's other profiles that have a store of their own."""
        for path in map(Path.resolve, sorted(self._home.glob(f"profiles/*/{STORE_FILE}"))):
            if path != self.store.path:
                journal = Journal(path)
                yield Switch(journal)
                journal.store.close()

    def _record(self, kind: str, facts: dict[str, str | None]) -> None:
        try:
            with self.store.time_limit(_JOURNAL_SECONDS):
                self.journal.append_eventually(kind, facts)
        except AutomorphError as error:
            warn(f"the {kind} is in force, but it is missing from the journal: {error}")

    def _resume_command(self, halt: Halt) -> str:
        if halt.run is not None:
            return command_line("resume", "--run", halt.run, store=self.store.location)
        line = command_line("resume", store=self.store.location)
        # A bare resume would lift the halts of other profiles too.
        return line if halt.home or "--profile" in line else f"{line} --profile default"


def _checked(run: str | None) -> str | None:
    return None if run is None else printable(run, "a run's id")
