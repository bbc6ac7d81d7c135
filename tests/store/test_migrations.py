import subprocess
import sys

import pytest

from automorph_sdk.errors import StoreError
from automorph_sdk.store import Store
from tests.store.test_store import TABLE, add, open_store

MIGRATION = f"""
import sys
from automorph_sdk.store import Store

def migrate(tx):
    tx.run_script("ALTER TABLE things ADD COLUMN note TEXT; UPDATE things SET count = count + 1")
    print("midway", flush=True)
    sys.stdin.readline()

store = Store(sys.argv[1])
print("starting", flush=True)
store.declare("things", {TABLE!r}, "CREATE TABLE others (name TEXT)", migrate)
"""


def migrating(url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", MIGRATION, url], text=True, **pipes)
    assert process.stdout.readline() == "starting\n"
    return process


@pytest.fixture
def store(store_url):
    with open_store(store_url) as opened:
        add(opened, "a")
        yield opened


def test_a_killed_migration_leaves_the_old_version_whole_and_runs_again(store, store_url):
    with migrating(store_url) as process:
        assert process.stdout.readline() == "midway\n"
        process.kill()
    store.declare("things", TABLE)
    assert store.query("SELECT * FROM things") == [("a", 0, None, None)]
    with pytest.raises(StoreError, match="others"):
        store.query("SELECT * FROM others")
    with migrating(store_url) as process:
        process.communicate("\n")
    assert (process.returncode, store.query("SELECT count, note FROM things")) == (0, [(1, None)])


def test_processes_that_start_at_once_migrate_once(store, store_url):
    with migrating(store_url) as first:
        assert first.stdout.readline() == "midway\n"
        with migrating(store_url) as second, migrating(store_url) as third:
            printed = [process.communicate("\n")[0] for process in (first, second, third)]
    assert (printed, first.returncode, second.returncode, third.returncode) == ([""] * 3, 0, 0, 0)
    assert store.query("SELECT count FROM things") == [(1,)]


def test_a_migration_that_fails_changes_nothing(store):
    with pytest.raises(StoreError):
        store.declare("things", TABLE, "UPDATE things SET count = 7", "UPDATE nowhere SET count = 7")
    assert store.query("SELECT version, count FROM schema_versions, things") == [(1, 0)]


def test_a_lazy_declaration_waits_for_the_first_use_and_outlives_its_rollback(tmp_path):
    with Store(tmp_path / "new/state.db") as store:
        store.declare_lazily("things", TABLE)
        assert not (tmp_path / "new").exists()
        with pytest.raises(KeyError), store.transaction():
            raise KeyError
        assert add(store, "a") == 1
