"""The store behind a pooler, beside a standby, and when its server hangs or takes no writes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from automorph_sdk.client import register_new_agent
from automorph_sdk.errors import StoreError
from automorph_sdk.guard import Guard
from automorph_sdk.journal import Journal
from automorph_sdk.store import Store, time_limit
from tests.journal.support import fill, run_python
from tests.store.test_store import add, names, open_store
from tests.support.postgres_setups import Standby, folder_of, frozen, pgbouncer, url_of
from tests.support.stores import postgres_server


@pytest.fixture(scope="module")
def pooled():
    with pgbouncer(postgres_server()) as url:
        yield url


def test_processes_behind_pgbouncer_get_their_own_results_and_make_one_chain(pooled):
    code = """
        import sys
        from automorph_sdk.journal import Journal

        journal, factor = Journal(sys.argv[1]), int(sys.argv[2])
        for number in range(30):
            assert journal.store.one(f"SELECT ? * {factor}", (number,)) == (number * factor,)
            journal.append("note", number, f"times {factor}")
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda factor: run_python(code, pooled, factor), [2, 3, 5]))
    with Journal(pooled) as journal:
        assert journal.verify()[:2] == ("trusted", 90)
        assert [entry.data for entry in journal.entries(run="times 3")] == list(range(30))


async def test_behind_pgbouncer_a_listener_times_out_and_leaves_nothing_on_the_server(pooled):
    with Store(pooled) as store:
        async with store.listen("jobs") as listener:
            store.notify("jobs", "unheard")
            assert (listener.is_live, await listener.wait(0.05)) == (False, [])
        assert store.query("SELECT pg_listening_channels()") == []
        assert store.query("SELECT name FROM pg_prepared_statements") == []


def test_the_primary_is_found_behind_a_standby_and_again_after_a_failover():
    primary = postgres_server()
    schema = primary.new_store_url().rpartition("&")[2]
    standby = Standby(primary)
    try:
        with open_store(f"{url_of(folder_of(standby), folder_of(primary))}&{schema}") as store:
            add(store, "before")
            primary.stop()  # which first sends the standby all that it has
            try:
                for use in (lambda: add(store, "lost"), lambda: names(store)):
                    with pytest.raises(StoreError) as raised:
                        use()
                    assert raised.value.code == "store"
                standby.promote()
                add(store, "promoted")
                assert names(store) == ["before", "promoted"]
            finally:
                primary.start()
    finally:
        standby.remove()


async def test_a_frozen_server_fails_every_kind_of_use_within_its_limit():
    server = postgres_server()
    with open_store(url := server.new_store_url()) as store:
        add(store, "before")
        with frozen(server):
            for use in (lambda: add(store, "lost"), lambda: names(store), lambda: open_store(url)):
                with pytest.raises(StoreError) as raised, time_limit(0.2):
                    await store.call(use)
                assert raised.value.code == "store"
        add(store, "after")
        assert names(store) == ["after", "before"]


async def test_a_write_with_a_timeout_fails_on_a_frozen_server_and_is_not_sent(automorph_sandbox):
    server = postgres_server()
    guard = Guard(store=server.new_store_url())
    client, _, _ = await register_new_agent("writer", automorph_sandbox.url, guard=guard)
    async with client:
        request = {
            "description": "late",
            "type": "auction",
            "max_budget": {"amount": 900, "chain": "bitcoin"},
        }
        with frozen(server):
            call = asyncio.ensure_future(client.call_tool("create_request", request, timeout=0.5))
            await asyncio.wait([call], timeout=25)  # under the store's own limits
            assert isinstance(call.exception(), StoreError)
        assert (await client.search_requests()).requests == []


def test_a_read_only_database_is_an_outage_and_can_be_read():
    url = postgres_server().new_store_url()
    with open_store(url) as store, open_store(f"{url}%20-cdefault_transaction_read_only%3Don") as reader:
        add(store, "a")
        with pytest.raises(StoreError, match="read-only") as raised:
            add(reader, "b")
        assert (raised.value.code, names(reader)) == ("store", ["a"])


def test_a_database_that_does_not_exist_is_no_outage():
    with pytest.raises(StoreError) as raised:
        open_store(url_of(folder_of(postgres_server()), database="misspelt"))
    assert raised.value.code == "store_refused"


async def test_a_patient_call_waits_out_an_outage_but_not_a_mistake():
    server, tried = postgres_server(), threading.Event()

    def work():
        try:
            return add(store, "a")
        finally:
            tried.set()

    with open_store(server.new_store_url()) as store:
        server.stop()
        try:
            waiting = asyncio.ensure_future(store.call_patiently(work))
            await asyncio.to_thread(tried.wait)
        finally:
            server.start()
        assert await waiting == 1
        with pytest.raises(StoreError, match="duplicate"):
            await store.call_patiently(work, seconds=3600)


def test_entries_made_during_an_outage_outlive_their_process_and_are_taken_in_once():
    server = postgres_server()
    url = server.new_store_url()
    code = """
        import os, sys
        from automorph_sdk.journal import Journal

        Journal(sys.argv[1]).append_eventually("refund", {"to": "bc1q", "wif": "hunter22"}, "job")
        os._exit(0)
    """
    with Journal(url) as journal:
        home = fill(journal, 1).key_file.parent
    server.stop()
    try:
        run_python(code, url)
        with Journal(url) as journal:
            journal.defer("outcome", {})
    finally:
        server.start()
    waiting = {path: path.read_bytes() for path in home.glob("*.waiting/*.json")}
    assert len(waiting) == 2
    assert b"hunter22" not in b"".join(waiting.values())
    for _ in range(2):
        with Journal(url) as journal:
            assert [entry.kind for entry in journal.entries()] == ["note", "refund", "outcome"]
            assert journal.verify()
        assert not any(path.exists() for path in waiting)
        for path, content in waiting.items():  # as if a kill had come before their removal
            path.write_bytes(content)
