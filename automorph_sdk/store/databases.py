"""What differs between SQLite and PostgreSQL. Everything above this file is written once."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from automorph_sdk.common.files import make_private_folder
from automorph_sdk.errors import InvalidArgumentsError, StoreError

#: Seconds that a writer waits for the others before it gives up.
LOCK_TIMEOUT = 30

_POSTGRES_SPELLING = {"?": "%s", "INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA"}
_creating = threading.Lock()


class Database(Protocol):
    #: The location without its password.
    name: str
    #: What the driver raises.
    errors: tuple[type[Exception], ...]
    begin: str
    #: A query that gives a row if the table `schema_versions` exists.
    is_set_up: str
    #: Whether a commit is on disk even when nobody calls `flush`.
    always_durable: bool

    def connect(self) -> Any: ...
    def execute(self, connection: Any, sql: str, params: Sequence[object]) -> Any: ...
    def is_lost(self, connection: Any) -> bool: ...
    def check_present(self) -> None: ...
    def flush(self) -> None: ...


class SQLite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError, OverflowError, ValueError)
    begin = "BEGIN IMMEDIATE"
    is_set_up = "SELECT 1 FROM sqlite_master WHERE name = 'schema_versions'"
    always_durable = False

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.name = str(path or ":memory:")
        self._inode: int | None = None

    def connect(self) -> sqlite3.Connection:
        if self.path:
            make_private_folder(self.path.parent)
            # Closing any descriptor of a file drops the process's locks on it, so never open an existing one.
            with _creating, suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            self._inode = self.path.stat().st_ino
        connection = sqlite3.connect(
            self.name, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            _use_wal(connection)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA wal_autocheckpoint = 4000")
        except BaseException:
            connection.close()
            raise
        return connection

    execute = staticmethod(sqlite3.Connection.execute)

    def is_lost(self, connection: sqlite3.Connection) -> bool:
        return False

    def check_present(self) -> None:
        # SQLite would go on with a deleted file, which no other process sees and nothing keeps.
        if self.path and self._inode is not None and self.path.stat().st_ino != self._inode:
            raise OSError("the file was replaced while this program had it open")

    def flush(self) -> None:
        # What `synchronous = FULL` does, but that cannot be chosen once a transaction has begun.
        if self.path:
            with Path(f"{self.path}-wal").open("r+b", buffering=0) as log:
                os.fsync(log.fileno())


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock by itself when several processes create a file at once."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


class Postgres:
    # READ COMMITTED lets each later statement see what the previous holder of the lock wrote.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s';"
        f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT}s';"
        "SELECT set_config('synchronous_commit', 'on', true)"
        " WHERE current_setting('synchronous_commit') = 'off';"
        "SELECT pg_advisory_xact_lock(hashtext('automorph'))"
    )
    is_set_up = "SELECT 1 WHERE to_regclass('schema_versions') IS NOT NULL"
    always_durable = True

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise StoreError(
                "a PostgreSQL store needs psycopg",
                code="missing_extra",
                hint='Install the extra: pip install ".[postgres]"',
            ) from error
        try:
            given: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = {"host": "@"}  # The driver's message quotes the URL, password included.
        if "@" in given.get("host", "") + given.get("dbname", ""):
            raise InvalidArgumentsError(
                "the store's PostgreSQL URL is malformed",
                hint="Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password.",
            )
        self.errors: tuple[type[Exception], ...] = (psycopg.Error, OSError, ValueError)
        timeouts: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
        self._settings = timeouts | given
        host, port, database, options = (given.get(key, "") for key in ("host", "port", "dbname", "options"))
        self.name = f"postgresql://{host}:{port or 5432}/{database}{options and f'?options={options}'}"

    def connect(self) -> Any:
        import psycopg
        from psycopg.types.numeric import IntLoader

        connection = psycopg.connect(autocommit=True, **self._settings)
        connection.adapters.register_loader("numeric", IntLoader)  # SUM of integers, as in SQLite
        return connection

    def execute(self, connection: Any, sql: str, params: Sequence[object]) -> Any:
        return connection.execute(_for_postgres(sql), params, prepare=None if params else False)

    def is_lost(self, connection: Any) -> bool:
        return bool(connection.closed)

    def check_present(self) -> None:
        """The next statement finds that out."""

    def flush(self) -> None:
        """The server has flushed before it confirms a commit."""


@lru_cache(maxsize=512)
def _for_postgres(sql: str) -> str:
    words = r"'[^']*'|\?|\b(?:INTEGER|REAL|BLOB)\b"
    return re.sub(words, lambda word: _POSTGRES_SPELLING.get(word[0], word[0]), sql.replace("%", "%%"))


def database_at(location: str | os.PathLike[str]) -> Database:
    text = os.fspath(location).strip()
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.lower() in ("postgresql", "postgres"):
        return Postgres(f"postgresql://{rest}")
    if is_url or not text or "\0" in text:
        raise InvalidArgumentsError('a store is a file\'s path, ":memory:" or a postgresql:// URL')
    return SQLite(None if text.lower() == ":memory:" else Path(text).expanduser().resolve())
