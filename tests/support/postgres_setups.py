"""PostgreSQL as it is run in production: behind PgBouncer, with a standby, and frozen."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg

from tests.support.programs import require
from tests.support.stores import PostgresServer
from tests.support.waiting import wait_until

_USER = "nobody" if os.geteuid() == 0 else None


def folder_of(server):
    return Path(psycopg.conninfo.conninfo_to_dict(server.url)["host"])


def url_of(*folders, database="postgres"):
    return f"postgresql://test@/{database}?host={quote(','.join(map(str, folders)), safe='')}"


@contextmanager
def _own_folder():
    with tempfile.TemporaryDirectory(prefix="automorph-pg-") as folder:
        if _USER:
            shutil.chown(folder, _USER)
        yield Path(folder)


@contextmanager
def pgbouncer(server, pool_size=1):
    """Yield the URL of a new database behind a pooler in transaction mode, which listens only on a socket."""
    database = f"pooled_{os.urandom(4).hex()}"
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    with _own_folder() as folder:
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{database} = host={folder_of(server)} user=test\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 5432\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        )
        command = [require("pgbouncer"), "--quiet", folder / "pgbouncer.ini"]
        with subprocess.Popen(command, user=_USER, cwd=folder) as process:
            try:
                wait_until((folder / ".s.PGSQL.5432").exists)
                yield url_of(folder, database=database)
            finally:
                process.kill()


class Standby(PostgresServer):
    """A streaming replica of `primary`, made by pg_basebackup in place of initdb."""

    def __init__(self, primary):
        self._source = primary.url
        super().__init__()

    def _run(self, program, *arguments):
        if program == "initdb":
            program = "pg_basebackup"
            arguments = ("--dbname", self._source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        super()._run(program, *arguments)

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")


@contextmanager
def frozen(server):
    """Stop every process of the server, as a hung host would. Its sockets stay open."""
    postmaster = psutil.Process(int((folder_of(server) / "data/postmaster.pid").read_text().split()[0]))
    postmaster.send_signal(signal.SIGSTOP)
    stopped = [postmaster]
    try:
        for child in postmaster.children():
            child.send_signal(signal.SIGSTOP)
            stopped.append(child)
        yield
    finally:
        for process in stopped:
            process.send_signal(signal.SIGCONT)
