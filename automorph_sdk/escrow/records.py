"""Where a client keeps what it has learnt about its escrows. A record is written once and never replaced."""

from __future__ import annotations

import asyncio
import json
import logging
import re
import threading
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from automorph_sdk.errors import StoreError

if TYPE_CHECKING:
    from automorph_sdk.store import Store

log = logging.getLogger(__name__)

Record = dict[str, Any]
#: One request's records, by kind. `terms` and `funding` come from signed answers, and `escrow` from an
#: unsigned one that passed the checks. `accepted` notes a locktime that the caller judged with a height or
#: a limit of their own, and each `coin:TXID:VOUT` is a coin that the buyer sent.
Records = dict[str, Record]

MOST_IN_MEMORY = 10_000
_VERSION = 1
_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
_TABLE = """CREATE TABLE escrows (
    owner TEXT, request TEXT, kind TEXT, body TEXT, PRIMARY KEY (owner, request, kind)
)"""
#: The first release kept each of these in a file of its own, which the next write takes in.
_KINDS_IN_FILES = ("terms", "funding", "escrow", "accepted")


def _row_name(request_id: str) -> str:
    name = request_id.strip().lower()
    if _PLAIN_ID.fullmatch(name):
        return name
    return "_" + sha256(name.encode(errors="surrogatepass")).hexdigest()  # the server chooses ids


class EscrowRecords:
    """The records of one `owner`. The latest are also in memory, so a refund outlasts a failing store."""

    def __init__(self, store: Store | None, owner: str, files: Path | None) -> None:
        self._store, self._owner, self._files = store, owner, files
        self._declared = False
        self._lock = threading.Lock()
        self._known: dict[str, Records] = {}
        self._unsaved: dict[str, Records] = {}

    def known(self, request_id: str) -> Records:
        """Return what is in memory."""
        name = _row_name(request_id)
        return self._unsaved.get(name, {}) | self._known.get(name, {})

    def read(self, request_id: str) -> Records:
        """Return all of a request's records. If the store fails, raise only when nothing else is known."""
        name = _row_name(request_id)
        try:
            saved = self._select(name)
        except StoreError as error:
            if error.code == "damaged_escrow" or not (
                self._take_in_files(name, {}) or self.known(request_id)
            ):
                raise
        else:
            self._take_in_files(name, saved)
            self._remember(name, saved)
        return self.known(request_id)

    async def load(self, request_id: str) -> Records:
        """`read`, off the event loop."""
        if self._store is None:
            return self.known(request_id)
        # Not on the store's thread, where a writer may be waiting for the lock.
        return await asyncio.to_thread(self.read, request_id)

    def read_all(self) -> dict[str, Records]:
        """Return the records of every request, by its id."""
        found: dict[str, Records] = {}
        for name, kind, body in self._query("SELECT request, kind, body FROM escrows WHERE owner = ?"):
            found.setdefault(name, {})[kind] = self._parse_row(name, kind, body)
        for name in {path.name.split(".")[0] for path in self._files.glob("*.json")} if self._files else ():
            self._take_in_files(name, found.get(name, {}))
        for name, records in (*self._known.copy().items(), *self._unsaved.copy().items()):
            found[name] = records | found.get(name, {})
        return {next(iter(each.values())).get("requestId", name): each for name, each in found.items()}

    async def add(self, request_id: str, records: Mapping[str, Record]) -> Records:
        """Keep each record unless there is one of its kind, and return what is kept.

        A full disk does not stop this process from using them.
        """
        name, known = _row_name(request_id), self.known(request_id)
        new = {kind: {"requestId": request_id, **each} for kind, each in records.items() if kind not in known}
        if self._store is None:
            self._remember(name, new)
        elif new:
            self._queue(name, new)
        try:
            await self.flush(request_id)
        except StoreError as error:
            log.warning("what a refund of request %r needs is only in memory: %s", request_id, error)
        return self.known(request_id)

    async def flush(self, request_id: str) -> None:
        """Write the request's records that are still only in memory, or raise."""
        name = _row_name(request_id)
        if self._store and (records := self._unsaved.get(name)):
            self._remember(name, await self._store.call(self._insert, self._store, name, records))
            with self._lock:
                if self._unsaved.get(name) is records:
                    del self._unsaved[name]

    def _insert(self, store: Store, name: str, records: Records) -> Records:
        self._declare(store)
        with store.transaction(durable=True) as tx:
            # A file of the first release was there before any of these.
            for kind, record in (records | self._in_files(name, {})).items():
                row = (self._owner, name, kind, json.dumps({"version": _VERSION, **record}))
                tx.execute("INSERT INTO escrows VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row)
            return self._select(name)  # another process may have been first

    def _select(self, name: str) -> Records:
        rows = self._query("SELECT kind, body FROM escrows WHERE owner = ? AND request = ?", name)
        return {kind: self._parse_row(name, kind, body) for kind, body in rows}

    def _query(self, sql: str, *more: str) -> list[tuple[Any, ...]]:
        if self._store is None:
            return []
        self._declare(self._store)
        return self._store.query(sql, (self._owner, *more))

    def _declare(self, store: Store) -> None:
        if not self._declared:
            store.declare("escrows", _TABLE)
            self._declared = True

    def _parse_row(self, name: str, kind: str, body: str) -> Record:
        return _parse(body, f"the {kind} record of request {name} in {self._store!r}")

    def _take_in_files(self, name: str, saved: Records) -> Records:
        if found := self._in_files(name, saved):
            self._queue(name, found)
        return found

    def _in_files(self, name: str, saved: Records) -> Records:
        if not (self._files and self._files.is_dir()):
            return {}
        paths = {kind: self._files / f"{name}.{kind}.json" for kind in _KINDS_IN_FILES}
        return {
            kind: each for kind, path in paths.items() if kind not in saved and (each := _read_file(path))
        }

    def _queue(self, name: str, records: Records) -> None:
        with self._lock:
            self._unsaved[name] = self._unsaved.get(name, {}) | records

    def _remember(self, name: str, records: Records) -> None:
        with self._lock:
            if records:
                self._known[name] = self._known.get(name, {}) | records
            if len(self._known) > MOST_IN_MEMORY:
                del self._known[next(iter(self._known))]


def _read_file(path: Path) -> Record | None:
    try:
        return _parse(path.read_bytes(), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _damaged(str(path), str(error)) from error


def _parse(text: str | bytes, where: str) -> Record:
    try:
        record = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise _damaged(where, str(error)) from error
    version = record.pop("version", None) if isinstance(record, dict) else None
    if version != _VERSION:
        raise _damaged(where, f"its version is {version!r}, and this release reads {_VERSION}")
    return dict(record)


def _damaged(where: str, cause: str) -> StoreError:
    hint = "Mend it or restore a backup. Do not delete it: a refund may depend on it."
    return StoreError(f"cannot use {where}: {cause}", code="damaged_escrow", hint=hint)
