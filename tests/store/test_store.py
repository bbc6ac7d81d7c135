import asyncio
import contextvars
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from automorph_sdk.errors import InvalidArgumentsError, StoreError
from automorph_sdk.store import Store
from tests.support.stores import postgres_server

TABLE = "CREATE TABLE things (name TEXT PRIMARY KEY, count INTEGER, share REAL, body BLOB)"


def open_store(location):
    store = Store(location)
    store.declare("things", TABLE)
    return store


def add(store, name, **options):
    with store.transaction(**options) as tx:
        return tx.execute("INSERT INTO things (name, count) VALUES (?, 0)", (name,))


def names(store):
    return [name for (name,) in store.query("SELECT name FROM things ORDER BY name")]


@pytest.fixture
def store(store_url):
    with open_store(store_url) as opened:
        yield opened


def test_one_spelling_of_sql_gives_the_same_values(store):
    row = ("100% ?", 2**62, 0.1, b"\0\xff")
    with store.transaction() as tx:
        assert tx.execute("INSERT INTO things VALUES (?, ?, ?, ?)", row) == 1
    assert store.query("SELECT * FROM things WHERE name LIKE '%?' AND count > ?", (0,)) == [row]
    total, word = store.one("SELECT SUM(count), 'BLOB' FROM things")
    assert (type(total), total, word) == (int, 2**62, "BLOB")


def test_an_exception_undoes_nested_work_too(store):
    with pytest.raises(KeyError), store.transaction():
        add(store, "inner")
        assert names(store) == ["inner"]
        raise KeyError
    assert names(store) == []


def test_a_failed_statement_dooms_its_transaction_even_when_caught(store):
    with pytest.raises(StoreError), store.transaction():
        add(store, "a")
        with suppress(StoreError):
            add(store, "a")
    add(store, "b")
    assert names(store) == ["b"]


def test_a_transaction_cannot_be_used_after_its_block(store):
    with store.transaction() as tx:
        pass
    with pytest.raises(StoreError, match="ended"):
        tx.execute("DELETE FROM things")


def test_writers_take_turns(store, store_url):
    def count_up(through):
        for _ in range(25):
            with through.transaction() as tx:
                (count,) = tx.one("SELECT count FROM things")
                tx.execute("UPDATE things SET count = ?", (count + 1,))

    add(store, "counter")
    with open_store(store_url) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, [store, other] * 2))
    assert store.one("SELECT count FROM things") == (100,)


def test_readers_neither_wait_for_a_writer_nor_see_its_work(store):
    with ThreadPoolExecutor(1) as pool, store.transaction():
        add(store, "a")
        assert pool.submit(names, store).result(20) == []


def test_tables_are_upgraded_and_newer_ones_refused(store):
    add(store, "kept")
    store.declare("things", TABLE, "ALTER TABLE things ADD COLUMN note TEXT; UPDATE things SET note = 'x'")
    assert store.query("SELECT name, note FROM things") == [("kept", "x")]
    with pytest.raises(StoreError, match="version 2") as raised:
        store.declare("things", TABLE)
    assert raised.value.code == "newer_format"


async def test_the_loop_runs_while_a_call_waits_for_the_lock(store, store_url):
    with open_store(store_url) as other, other.transaction():
        waiting = asyncio.ensure_future(store.call(add, store, "late", durable=True))
        await asyncio.sleep(0.05)
        assert not waiting.done()
    assert await waiting == 1


async def test_call_carries_context_and_errors_and_outlives_cancellation():
    store, variable, gate = open_store(":memory:"), contextvars.ContextVar("run"), threading.Event()
    variable.set("r1")
    assert await store.call(variable.get) == "r1"
    with pytest.raises(StoreError, match="nowhere"):
        await store.call(store.query, "SELECT 1 FROM nowhere")
    task = asyncio.ensure_future(store.call(lambda: (gate.wait(20), add(store, "a"))))
    await asyncio.sleep(0)
    task.cancel()
    gate.set()
    assert await store.call(names, store) == ["a"]


def test_only_a_durable_commit_is_flushed(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    with open_store(tmp_path / "state.db") as store:
        add(store, "a")
        assert flushed == []
        with store.transaction():
            add(store, "b", durable=True)
            assert flushed == []
        assert flushed == [(tmp_path / "state.db-wal").stat().st_ino]


def test_postgres_refuses_during_an_outage_and_reconnects_after_it():
    server = postgres_server()
    with open_store(server.new_store_url()) as store, open_store(server.new_store_url()) as idle:
        add(store, "before")
        server.stop()
        try:
            with pytest.raises(StoreError):
                add(store, "during")
            with pytest.raises(StoreError):
                names(store)
        finally:
            server.start()
        add(store, "after")
        assert names(store) == ["after", "before"]
        assert (add(idle, "unaware"), names(idle)) == (1, ["unaware"])


@pytest.mark.parametrize("password", ["hunter22", "hunter22%zz", "hun@ter22", "hun/ter22"])
def test_no_error_or_repr_shows_the_password(password, tmp_path):
    with pytest.raises((StoreError, InvalidArgumentsError)) as raised:
        store = Store(f"postgresql://me:{password}@/db?host={tmp_path}")
        assert "ter22" not in repr(store)
        store.query("SELECT 1")
    assert "ter22" not in f"{raised.value} {raised.value.__cause__} {raised.value.__context__}"


@pytest.mark.parametrize("location", ["", "  ", "mysql://db", "a\0b"])
def test_other_locations_are_refused(location):
    with pytest.raises(InvalidArgumentsError):
        Store(location)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine\n" * 100)
    with pytest.raises(StoreError, match=r"notes\.txt.*not a database"):
        open_store(path)
    assert path.read_text() == "mine\n" * 100


def test_a_deleted_file_takes_no_more_writes(tmp_path):
    with open_store(tmp_path / "state.db") as store:
        (tmp_path / "state.db").unlink()
        with pytest.raises(StoreError):
            add(store, "lost")


def test_a_time_limit_ends_the_wait_for_another_writer(store, store_url):
    with open_store(store_url) as other, other.transaction():
        with pytest.raises(StoreError) as raised, store.time_limit(0.2):
            add(store, "late")
        assert raised.value.code == "store"
    add(store, "next")
    assert names(store) == ["next"]


async def test_work_that_runs_out_of_time_in_the_queue_never_runs(store):
    gate = threading.Event()
    ahead = asyncio.ensure_future(store.call(gate.wait, 60))
    await asyncio.sleep(0)
    with pytest.raises(StoreError, match="in time"), store.time_limit(0.05):
        await store.call(pytest.fail, "it ran")
    gate.set()
    assert await ahead
    await store.aclose()


def test_row_level_transactions_pass_the_writer_and_each_other():
    def claim(through):
        with through.transaction(exclusive=False) as tx:
            return tx.one(f"SELECT name FROM things ORDER BY name LIMIT 1 {through.skip_locked}")

    url = postgres_server().new_store_url()
    with open_store(url) as store, open_store(url) as other, ThreadPoolExecutor(1) as pool:
        add(store, "a"), add(store, "b")
        with store.transaction(), other.transaction(exclusive=False):
            assert claim(other) == ("a",)
            assert pool.submit(claim, store).result(20) == ("b",)


def test_an_exclusive_transaction_cannot_start_inside_a_row_level_one(store):
    with pytest.raises(InvalidArgumentsError), store.transaction(exclusive=False):
        add(store, "a")


def test_a_mistake_is_not_called_an_outage(store):
    add(store, "a")
    for mistake in (lambda: add(store, "a"), lambda: store.query("SELECT 1 FROM nowhere")):
        with pytest.raises(StoreError) as raised:
            mistake()
        assert raised.value.code == "store_refused"
