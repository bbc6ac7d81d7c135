import asyncio
import subprocess
import sys

import pytest

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.store import Store
from tests.support.stores import postgres_server


async def heard(listener, count):
    payloads = []
    while len(payloads) < count:
        payloads += await listener.wait()
    return payloads


async def test_only_committed_notifications_on_the_channel_are_heard(store_url):
    with Store(store_url) as store:
        store.notify("jobs", "before")
        async with store.listen("jobs") as listener:
            assert listener.is_live
            assert await listener.wait(0) == []
            with pytest.raises(KeyError), store.transaction():
                store.notify("jobs", "undone")
                raise KeyError
            store.notify("other", "elsewhere")
            with store.transaction():
                store.notify("jobs", "it's; 100%")
                store.notify("jobs")
            assert await heard(listener, 2) == ["it's; 100%", ""]


async def test_another_process_is_heard_in_a_new_store(store_url):
    program = "import sys; from automorph_sdk.store import Store; Store(sys.argv[1]).notify('jobs', 'j1')"
    with Store(store_url) as store:
        async with store.listen("jobs") as listener:
            await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, store_url], check=True)
            assert await heard(listener, 1) == ["j1"]


async def test_a_listener_wakes_its_waiter_after_an_outage_and_goes_on():
    server = postgres_server()
    with Store(server.new_store_url()) as store:
        async with store.listen("jobs") as listener:
            server.stop()
            server.start()
            assert await listener.wait() == []
            store.notify("jobs", "back")
            assert await heard(listener, 1) == ["back"]


def test_a_channel_is_a_plain_word():
    with pytest.raises(InvalidArgumentsError):
        Store(":memory:").listen("jobs; DROP TABLE jobs")
