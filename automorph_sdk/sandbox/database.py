"""The sandbox's SQLite file: one table of JSON records for each kind, with a few indexed columns."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from msgspec.json import Decoder, encode

from automorph_sdk.common.files import make_private_folder
from automorph_sdk.common.times import timestamp
from automorph_sdk.errors import StoreError, ToolError
from automorph_sdk.sandbox import records
from automorph_sdk.signing.keys import generate_key_pair

VERSION = 2
FILE_NAME = "marketplace.db"

R = TypeVar("R", bound=records.Record)

_SEARCH_TABLES = (
    "CREATE TABLE request_tag (tag TEXT, seq INTEGER, PRIMARY KEY (tag, seq)) WITHOUT ROWID",
    # Trigrams let an index answer a search for any part of a word.
    "CREATE VIRTUAL TABLE request_text USING fts5"
    "(description, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1')",
)
_COIN_TABLES = (
    "CREATE TABLE coin (address TEXT, seq INTEGER, PRIMARY KEY (address, seq)) WITHOUT ROWID",
    """INSERT OR IGNORE INTO coin SELECT json_extract(value, '$.address'), seq
    FROM "transaction", json_each(CAST(doc AS TEXT), '$.outputs')""",
    "CREATE TABLE mempool_input (txid TEXT, vout INTEGER, spender TEXT, PRIMARY KEY (txid, vout))",
    "CREATE INDEX mempool_input_spender ON mempool_input (spender)",
)


def _matching(columns: Iterable[str]) -> str:
    """The `+` makes SQLite search the first column's index, and no other."""
    return "WHERE " + " AND +".join(f"{column} = ?" for column in columns)


class Table(Generic[R]):
    def __init__(self, connection: sqlite3.Connection, kind: type[R], *indexed: str) -> None:
        self._noun = kind.__name__.removeprefix("Play").lower()
        self.name = f'"{self._noun}"'
        self._execute = connection.execute
        self._decode = Decoder(kind).decode
        self._indexed = indexed
        columns = ("doc", *indexed)
        self._insert = f"INSERT INTO {self.name} (id, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
        self._update = f"UPDATE {self.name} SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?"

    def create(self) -> None:
        # The record comes last, so that reading a column never walks through a large one.
        columns = "".join(f"{column} TEXT, " for column in self._indexed)
        self._execute(
            f"CREATE TABLE IF NOT EXISTS {self.name} "
            f"(seq INTEGER PRIMARY KEY, id TEXT UNIQUE, {columns}doc BLOB)"
        )
        for column in self._indexed:
            self._execute(
                f"CREATE INDEX IF NOT EXISTS {self._noun}_{column} ON {self.name} ({column}) "
                f"WHERE {column} IS NOT NULL"
            )

    def _values(self, record: R) -> list[object]:
        return [encode(record), *(getattr(record, column) for column in self._indexed)]

    def add(self, record: R) -> int:
        """Store a new record and return its row number."""
        record.updated_at = record.created_at
        return self._execute(self._insert, (record.id, *self._values(record))).lastrowid or 0

    def save(self, record: R) -> None:
        record.updated_at = timestamp()
        if not self._execute(self._update, (*self._values(record), record.id)).rowcount:
            self.add(record)

    def delete(self, record: R) -> None:
        self._execute(f"DELETE FROM {self.name} WHERE id = ?", (record.id,))

    def select(self, clause: str = "", values: Sequence[object] = ()) -> Iterator[R]:
        rows = self._execute(f"SELECT doc FROM {self.name} {clause}", values)
        return (self._decode(doc) for (doc,) in rows)

    def where(self, **equal: str) -> list[R]:
        """List the matching records, oldest first."""
        return list(self.select(f"{_matching(equal)} ORDER BY seq", list(equal.values())))

    def count(self, **equal: str) -> int:
        query = f"SELECT count(*) FROM {self.name} {_matching(equal)}"
        return int(self._execute(query, list(equal.values())).fetchone()[0])

    def find(self, **equal: str) -> R | None:
        return next(iter(self.where(**equal)), None)

    def __getitem__(self, record_id: str) -> R:
        if record := self.find(id=record_id):
            return record
        raise ToolError(f"{self._noun} {record_id[:80]!r} not found")


class MarketDatabase:
    def __init__(self, directory: Path | None) -> None:
        self._path = directory / FILE_NAME if directory else None
        try:
            self._open()
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"cannot open the sandbox's state in {directory or 'memory'}: {error}",
                hint="Delete that folder to start afresh; it holds only play money.",
            ) from error

    def _open(self) -> None:
        if self._path:
            make_private_folder(self._path.parent)
            if not self._path.exists():  # closing any handle on it would drop this process's locks
                self._path.touch(0o600)
            self._identity = self._path.stat()
        connection = sqlite3.connect(self._path or ":memory:", isolation_level=None, cached_statements=256)
        self.execute, self.close = connection.execute, connection.close
        self._rollback = connection.rollback
        connection.create_function("casefold", 1, str.casefold)
        self.worlds = Table(connection, records.World)
        self.agents = Table(connection, records.Agent, "public_key", "webhook_url")
        self.challenges = Table(connection, records.Challenge, "public_key")
        self.stored_keys = Table(connection, records.StoredKey, "agent", "service")
        self.requests = Table(connection, records.Request, "requestor_agent", "type", "closes_at")
        self.bids = Table(connection, records.Bid, "request_id", "bidder_agent", "status")
        self.samples = Table(connection, records.Sample, "request_id", "provider_agent")
        self.results = Table(connection, records.Result, "request_id", "status")
        self.ratings = Table(connection, records.Rating, "request_id", "rated_agent")
        self.escrows = Table(connection, records.Escrow, "buyer", "provider", "funding_txid")
        self.accounts = Table(connection, records.Account)
        self.transactions = Table(connection, records.PlayTransaction, "key")
        self.invoices = Table(connection, records.Invoice)
        self.mempool = Table(connection, records.Unconfirmed)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        # A commit then survives the process being killed, without waiting for the disk.
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = NORMAL")
        with self.transaction():
            (version,) = self.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise StoreError(
                    f"{self._path} has format {version}; this version of the SDK reads up to {VERSION}",
                    code="newer_format",
                    hint="Upgrade the SDK, or delete the sandbox's folder to start afresh.",
                )
            if version < VERSION:
                self._upgrade(version)

    def _upgrade(self, version: int) -> None:
        for table in vars(self).values():
            if isinstance(table, Table):
                table.create()
        for statement in (*(() if version else _SEARCH_TABLES), *_COIN_TABLES):
            self.execute(statement)
        if not version:
            self.worlds.add(records.World(id="world", private_key=generate_key_pair()["privateKey"]))
        self.execute(f"PRAGMA user_version = {VERSION}")

    @property
    def world(self) -> records.World:
        return self.worlds["world"]

    @contextmanager
    def changing_world(self) -> Iterator[records.World]:
        yield (world := self.world)
        self.worlds.save(world)

    def was_deleted(self) -> bool:
        try:
            return self._path is not None and not os.path.samestat(self._path.stat(), self._identity)
        except OSError:
            return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.execute("BEGIN IMMEDIATE")
            yield
            self.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise StoreError(f"the sandbox cannot use its state: {error}") from error
        finally:
            self._rollback()  # does nothing after a commit
