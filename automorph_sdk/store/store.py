"""Saved state: one database that threads, processes and hosts write to in turn."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from automorph_sdk.errors import StoreError
from automorph_sdk.store.databases import Database, SQLite, database_at
from automorph_sdk.store.thread import StoreThread

P = ParamSpec("P")
T = TypeVar("T")
Row = tuple[Any, ...]


class _Link:
    """A connection, opened on demand, for whoever holds `lock`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.lock = threading.RLock()
        self.connection: Any = None

    def start(self, sql: str, params: Sequence[object] = ()) -> Any:
        """Run a statement that is safe to repeat, on a new connection if the old one has died."""
        self.database.check_present()
        if self.connection is not None:
            try:
                return self.database.execute(self.connection, sql, params)
            except self.database.errors:
                if not self.database.is_lost(self.connection):
                    raise
                self.close()
        self.connection = self.database.connect()
        return self.database.execute(self.connection, sql, params)

    def rollback(self) -> None:
        if self.connection is not None:
            with suppress(*self.database.errors):
                self.connection.rollback()

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()

    __del__ = close

    def failure(self, error: Exception) -> StoreError:
        return StoreError(f"cannot use the store {self.database.name}: {str(error).strip()}")


class Transaction:
    """The only writer of the store for the length of a `with` block. An exception undoes all of it."""

    def __init__(self, store: "Store", durable: bool) -> None:
        #: Whether the block ends only once the commit is on disk. May be set inside the block.
        self.durable = durable
        #: Called after the commit, before the next writer in this process starts.
        self.on_commit: list[Callable[[], object]] = []
        self._store = store
        self._link = store._writer
        self._failure: StoreError | None = None

    def __enter__(self) -> "Transaction":
        link, store = self._link, self._store
        link.lock.acquire()
        if outer := store._open:
            outer.durable |= self.durable
            return outer
        try:
            link.start(link.database.begin)
        except BaseException as error:
            link.rollback()
            link.lock.release()
            if isinstance(error, link.database.errors):
                raise link.failure(error) from error
            raise
        store._open, store._writing_thread = self, threading.get_ident()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if self._store._open is self:
                self._end(commit=kind is None)
        finally:
            self._link.lock.release()

    def _end(self, commit: bool) -> None:
        database = self._link.database
        try:
            if commit:
                self._run("COMMIT", ())
        except BaseException:
            commit = False
            raise
        finally:
            self._store._open = self._store._writing_thread = None
            if not commit:
                self._link.rollback()
        if not commit:
            return
        wanted, self.durable = self.durable, database.always_durable
        try:
            if wanted:
                database.flush()
                self.durable = True
        except OSError as error:
            raise self._link.failure(error) from error
        finally:
            for callback in self.on_commit:
                callback()
            self.on_commit.clear()

    def execute(self, sql: str, params: Sequence[object] = ()) -> int:
        """Run a statement and return how many rows it changed."""
        return int(self._run(sql, params).rowcount)

    def run_script(self, script: str) -> None:
        for statement in filter(str.strip, script.split(";")):
            self.execute(statement)

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        rows: list[Row] = self._run(sql, params, fetch=True)
        return rows

    def one(self, sql: str, params: Sequence[object] = ()) -> Row | None:
        rows = self.query(sql, params)
        return rows[0] if rows else None

    def _run(self, sql: str, params: Sequence[object], fetch: bool = False) -> Any:
        link = self._link
        if self._store._open is not self:
            raise StoreError("the transaction has ended", hint="Use it inside its `with` block.")
        # Either database may have undone the earlier statements, so the rest must not commit without them.
        if self._failure:
            raise self._failure
        try:
            cursor = link.database.execute(link.connection, sql, params)
            return cursor.fetchall() if fetch else cursor
        except link.database.errors as error:
            self._failure = link.failure(error)
            raise self._failure from error


class Store:
    """A SQLite file, `":memory:"` or a `postgresql://` URL.

    Write SQL that both databases accept, with `?` for parameters and the column types INTEGER (64 bits),
    REAL, TEXT and BLOB. Every method but `call` may wait for a lock, the disk or the network.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        database = database_at(location)
        #: The location without its password.
        self.name = database.name
        self.path: Path | None = database.path if isinstance(database, SQLite) else None
        self.in_memory = self.name == ":memory:"
        self._writer = _Link(database)
        #: Held for the length of each transaction in this process.
        self.write_lock = self._writer.lock
        # Readers have a connection of their own, so that they never queue behind a waiting writer.
        self._reader = self._writer if self.in_memory else _Link(database)
        self._open: Transaction | None = None
        self._writing_thread: int | None = None
        self._thread = StoreThread()
        with _registry_lock:
            _stores.add(self)

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def declare(self, name: str, *versions: "str | Callable[[Transaction], object]") -> None:
        """Bring the tables of `name` up to date, in one transaction.

        Each version builds on the one before. It is a script, or a function that is given the transaction.
        """
        find = "SELECT version FROM schema_versions WHERE name = ?"
        if self.one(self._reader.database.is_set_up) and self.one(find, (name,)) == (len(versions),):
            return
        with self.transaction() as tx:
            tx.execute("CREATE TABLE IF NOT EXISTS schema_versions (name TEXT PRIMARY KEY, version INTEGER)")
            (found,) = tx.one(find, (name,)) or (0,)
            if found not in range(len(versions) + 1):
                raise StoreError(
                    f"the {name} tables in {self.name} are at version {found!r}, and this release "
                    f"knows up to {len(versions)}",
                    code="newer_format",
                    hint="Upgrade the SDK.",
                )
            for version in versions[found:]:
                if callable(version):
                    version(tx)
                else:
                    tx.run_script(version)
            tx.execute("DELETE FROM schema_versions WHERE name = ?", (name,))
            tx.execute("INSERT INTO schema_versions VALUES (?, ?)", (name, len(versions)))

    def transaction(self, *, durable: bool = False) -> Transaction:
        """Take the write lock in a `with` block. A block inside another is part of the outer one."""
        return Transaction(self, durable)

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is inside one."""
        return self._writing_thread == threading.get_ident()

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Read what is committed or, inside a transaction, what that sees."""
        if self.in_transaction and self._open:
            return self._open.query(sql, params)
        with self._reader.lock:
            try:
                rows: list[Row] = self._reader.start(sql, params).fetchall()
            except self._reader.database.errors as error:
                raise self._reader.failure(error) from error
        return rows

    def one(self, sql: str, params: Sequence[object] = ()) -> Row | None:
        rows = self.query(sql, params)
        return rows[0] if rows else None

    async def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking store work off the event loop, in order. Once asked for, it runs even if cancelled."""
        result: T = await self._thread.submit(function, args, kwargs)
        return result

    def close(self) -> None:
        """Let go of the connections; the next use opens them again. A store in memory keeps its data."""
        if not self.in_memory:
            for link in (self._writer, self._reader):
                with link.lock:
                    link.close()


# A connection must not cross a fork. A child that inherits one believes that it holds the parent's SQLite
# locks, even on connections that it opens later.
_stores: weakref.WeakSet[Store] = weakref.WeakSet()
_registry_lock = threading.RLock()
_paused: list[Store] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _paused.extend(_stores)
    for store in _paused:
        store._writer.lock.acquire()
        store._reader.lock.acquire()
    for store in _paused:
        store.close()


def _after_fork(in_child: bool) -> None:
    while _paused:
        store = _paused.pop()
        store._reader.lock.release()
        store._writer.lock.release()
        if in_child:
            store._thread = StoreThread()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
