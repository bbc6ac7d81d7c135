"""Saved state: one database that threads, processes and hosts write to in turn."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, Self, TypeVar

from automorph_sdk.common.threads import Threads
from automorph_sdk.errors import InvalidArgumentsError, StoreError
from automorph_sdk.store.backlog import Backlog, DeferredWrite
from automorph_sdk.store.database import OUTAGE, Database
from automorph_sdk.store.sqlite import SQLite
from automorph_sdk.store.time_limits import deadline, seconds_left, time_limit
from automorph_sdk.store.transaction import (
    OpenTransaction,
    Row as Row,
    StoreConnection,
    Transaction as Transaction,
    out_of_time,
)

if TYPE_CHECKING:
    from automorph_sdk.store.listener import Listener

P = ParamSpec("P")
T = TypeVar("T")
Version = str | Callable[[Transaction], object]

_MAX_PAYLOAD = 1000
_POLL_SECONDS = 0.1
_MIGRATION_SECONDS = 3600


def _database_at(location: str | os.PathLike[str]) -> Database:
    text = os.fspath(location).strip()
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.lower() in ("postgresql", "postgres"):
        try:
            from automorph_sdk.store.postgres import Postgres
        except ImportError as error:
            hint = 'Install the extra: pip install ".[postgres]"'
            raise StoreError("a PostgreSQL store needs psycopg", code="missing_extra", hint=hint) from error
        return Postgres(f"postgresql://{rest}")
    if is_url or not text or "\0" in text:
        raise InvalidArgumentsError('a store is a file\'s path, ":memory:" or a postgresql:// URL')
    return SQLite(None if text.lower() == ":memory:" else Path(text).expanduser().resolve())


def _check_channel(channel: str) -> str:
    if not re.fullmatch(r"[a-z0-9_]{1,50}", channel):
        raise InvalidArgumentsError(f"a channel takes 1 to 50 of a-z, 0-9 and _, not {channel!r:.60}")
    return channel


class Store:
    """A SQLite file, `":memory:"` or a `postgresql://` URL.

    Write SQL that both databases accept, with `?` for parameters and the column types INTEGER (64 bits),
    REAL, TEXT and BLOB. Every method that is not async may wait for a lock, the disk or the network.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._database = database = _database_at(location)
        self.name = database.name
        #: What opens this store again, less its password.
        self.location = database.location
        self.path: Path | None = database.path if isinstance(database, SQLite) else None
        self.in_memory = self.name == ":memory:"
        self._writer = StoreConnection(database)
        # Readers have a connection of their own, so that they never queue behind a waiting writer.
        self._reader = self._writer if self.in_memory else StoreConnection(database)
        self._row_writer = StoreConnection(database) if database.skip_locked else self._writer
        self._links = (self._writer, self._row_writer, self._reader)
        #: Ends a SELECT that claims rows in a transaction that is not exclusive. Empty on SQLite.
        self.skip_locked = database.skip_locked
        self._current = OpenTransaction()
        self._undeclared: dict[str, tuple[Version, ...]] = {}
        self._declared: set[str] = set()
        self._thread = Threads("automorph-store", most=1)
        self.backlog = Backlog()
        with _registry_lock:
            _stores.add(self)

    time_limit = staticmethod(time_limit)

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def declare(self, name: str, *versions: Version) -> None:
        """Bring the tables of `name` up to date, in one transaction.

        Each version builds on the one before. It is a script, or a function that is given the transaction.
        """
        self._declare_waiting()
        self._declare(name, versions)

    def _declare(self, name: str, versions: tuple[Version, ...]) -> None:
        find = "SELECT version FROM schema_versions WHERE name = ?"
        if self._read(self._database.is_set_up) and self._read(find, (name,)) == [(len(versions),)]:
            return
        with self._transaction(durable=False, exclusive=True) as tx, time_limit(_MIGRATION_SECONDS):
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

    def declare_lazily(self, name: str, *versions: Version) -> None:
        """`declare`, put off until the store is next used, so that its owner can be made during an outage."""
        if self.in_transaction:
            self.declare(name, *versions)
        elif name not in self._declared:
            self._undeclared[name] = versions

    def _declare_waiting(self) -> None:
        if self._undeclared and not self.in_transaction:
            for name, versions in self._undeclared.copy().items():
                self._declare(name, versions)
                self._declared.add(name)
                self._undeclared.pop(name, None)

    def transaction(self, *, durable: bool = False, exclusive: bool = True) -> Transaction:
        """Write in a `with` block, as the store's only writer. A block inside another is part of the outer.

        On PostgreSQL, one that is not `exclusive` runs beside the others, and locks only the rows it touches.
        """
        self._declare_waiting()
        return self._transaction(durable, exclusive)

    def _transaction(self, durable: bool, exclusive: bool) -> Transaction:
        if outer := self._current.transaction:
            return outer.joined(durable, exclusive)
        return Transaction(self._writer if exclusive else self._row_writer, self._current, durable, exclusive)

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        """Keep this process's other threads out of exclusive transactions."""
        self._writer.acquire()
        try:
            yield
        finally:
            self._writer.lock.release()

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is inside one."""
        return self._current.transaction is not None

    def query(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Read what is committed or, inside a transaction, what that sees."""
        self._declare_waiting()
        return self._read(sql, params)

    def _read(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if tx := self._current.transaction:
            return tx.query(sql, params)
        self._reader.acquire()
        try:
            rows: list[Row] = self._reader.start(sql, params).fetchall()
        except self._database.errors as error:
            raise self._reader.failure(error) from error
        finally:
            self._reader.lock.release()
        return rows

    def one(self, sql: str, params: Sequence[object] = ()) -> Row | None:
        """Return a query's first row, or None."""
        rows = self.query(sql, params)
        return rows[0] if rows else None

    def like(self, column: str, *, blob: bool = False) -> str:
        """Return SQL that matches a column with one pattern, in any ASCII case. `!` escapes `%` and `_`."""
        text = self._database.blob_as_text.format(column) if blob else column
        return f"{text} {self._database.like} ? ESCAPE '!'"

    async def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking store work off the event loop, in order. Once asked for, it runs even if cancelled.

        Work whose time limit passes before its turn comes is dropped.
        """
        wait = None if deadline.get() is None else seconds_left(0)
        too_late = partial(out_of_time, self.name)
        result: T = await self._thread.submit(partial(function, *args, **kwargs), wait, too_late)
        return result

    async def call_patiently(self, function: Callable[..., T], /, *args: object, seconds: float = 60) -> T:
        """`call`, tried again through an outage of up to `seconds`.

        A commit can land without its answer, so `function` must be safe to repeat.
        """
        from automorph_sdk.common.retries import repeat

        work = partial(self.call, function, *args)
        return await repeat(
            "store", work, lambda error: error.code == OUTAGE, min(seconds, seconds_left(seconds))
        )

    def defer(
        self,
        write: Callable[[Transaction], object] | DeferredWrite,
        *,
        delay: float | None = None,
        finish: Callable[[], object] | None = None,
    ) -> None:
        """Queue a write, which must be safe to repeat, for the next commit that takes the backlog along.

        Failing that, it gets its own commit: at once, or after `delay` seconds. It waits out an outage.
        """
        self.backlog.add(write if isinstance(write, DeferredWrite) else DeferredWrite(write))
        self.backlog.write_soon(self, delay, finish or self.flush)

    def flush(self) -> None:
        """Commit the backlog now, or raise."""
        if not self.backlog:
            return
        # Look again once no commit is under way, or the background thread could reopen a closed store.
        with self.write_lock():
            if self.backlog:
                with self.transaction() as tx:
                    failure = self.backlog.write(tx)
                if failure:
                    raise failure

    def notify(self, channel: str, payload: str = "") -> None:
        """Wake the channel's listeners in every process, once the surrounding transaction commits."""
        if len(payload) > _MAX_PAYLOAD:
            raise InvalidArgumentsError(f"a notification holds at most {_MAX_PAYLOAD} characters")
        with self.transaction(exclusive=False) as tx:
            self._database.notify(tx.execute, _check_channel(channel), payload)

    def listen(self, channel: str) -> "Listener":
        """Use as `async with store.listen(channel) as listener`, then `await listener.wait(timeout)`."""
        from automorph_sdk.store.listener import Listener

        source = getattr(self._database, "listen", self._poll)
        return Listener(partial(source, _check_channel(channel)), self._database.errors)

    async def _poll(
        self, channel: str, ready: Callable[[bool], object], deliver: Callable[[str], object]
    ) -> None:
        """SQLite has no LISTEN, so its notifications are rows."""
        import asyncio

        def read(after: int | None) -> list[Row]:
            if not self.one("SELECT 1 FROM sqlite_master WHERE name = 'notifications'"):
                return []
            if after is None:
                return self.query("SELECT id, NULL, NULL FROM notifications ORDER BY id DESC LIMIT 1")
            return self.query(
                "SELECT id, channel, payload FROM notifications WHERE id > ? ORDER BY id", (after,)
            )

        seen = max((row[0] for row in await asyncio.to_thread(read, None)), default=0)
        ready(True)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for position, name, payload in await asyncio.to_thread(read, seen):
                seen = position
                if name == channel:
                    deliver(payload)

    def close(self) -> None:
        """Let go of the connections; the next use opens them again. A store in memory keeps its data."""
        if not self.in_memory:
            for link in self._links:
                with link.lock:
                    link.close()

    async def aclose(self) -> None:
        """Close once the work that `call` was given is done, without blocking the event loop."""
        await self.call(self.close)


# A connection must not cross a fork. A child that inherits one believes that it holds the parent's SQLite
# locks, even on connections that it opens later.
_stores: weakref.WeakSet[Store] = weakref.WeakSet()
_registry_lock = threading.RLock()
_paused: list[Store] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _paused.extend(_stores)
    for store in _paused:
        for link in store._links:
            link.lock.acquire()
    for store in _paused:
        store.close()


def _after_fork() -> None:
    while _paused:
        store = _paused.pop()
        for link in store._links:
            link.lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
