"""Stores halts in files, or in PostgreSQL rows, so that setting one needs no write lock."""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

from automorph_sdk.common.files import make_private_folder, replacing
from automorph_sdk.errors import StoreError
from automorph_sdk.store import Store

_VERSION = 1


class Halt(NamedTuple):
    """A halt of one `run`, or of everything if that is None. With `home`, it covers every profile."""

    run: str | None
    reason: str
    at: float
    home: bool = False


class HaltFiles:
    """A folder with a file for each halt. Names that start with a dot are not halts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def beside(cls, database: Path) -> Self:
        return cls(Path(f"{database}.halts"))

    def read(self) -> list[Halt]:
        try:
            names = [name for name in os.listdir(self.folder) if not name.startswith(".")]  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StoreError(f"cannot look for halts in {self.folder}: {error.strerror}") from error
        halts = []
        for name in names:
            try:
                saved = json.loads((self.folder / name).read_bytes())
                halts.append(Halt(saved["run"], saved["reason"], saved["at"]))
            except FileNotFoundError:  # It was lifted just now.
                pass
            except (OSError, ValueError, KeyError, TypeError):
                halts.append(Halt(None, f"{self.folder / name} cannot be read; delete it to resume", 0))
        return halts

    def add(self, halt: Halt) -> None:
        saved = {"version": _VERSION, "run": halt.run, "reason": halt.reason, "at": halt.at}
        self.write(_file_name(halt.run), saved)

    def write(self, name: str, content: object) -> None:
        make_private_folder(self.folder)
        with replacing(self.folder / name) as file:
            file.write(json.dumps(content).encode())

    def remove(self, run: str | None) -> bool:
        try:
            (self.folder / _file_name(run)).unlink()
        except FileNotFoundError:
            return False
        except OSError as error:
            raise StoreError(f"cannot lift the halt in {self.folder}: {error.strerror}") from error
        return True


class HaltRows:
    def __init__(self, store: Store) -> None:
        self._store = store

    def read(self) -> list[Halt]:
        rows = self._store.query("SELECT run, reason, at FROM guard_halts")
        return [Halt(run or None, reason, at) for run, reason, at in rows]

    def add(self, halt: Halt) -> None:
        with self._store.transaction(exclusive=False) as tx:
            tx.execute(
                "INSERT INTO guard_halts VALUES (?, ?, ?) "
                "ON CONFLICT (run) DO UPDATE SET reason = excluded.reason",
                (halt.run or "", halt.reason, halt.at),
            )

    def remove(self, run: str | None) -> bool:
        with self._store.transaction(exclusive=False) as tx:
            return tx.execute("DELETE FROM guard_halts WHERE run = ?", (run or "",)) > 0


def _file_name(run: str | None) -> str:
    return "everything.json" if run is None else f"run-{sha256(run.encode()).hexdigest()}.json"
