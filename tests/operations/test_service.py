import asyncio
import json
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from automorph_sdk.common.observer import trace_id
from automorph_sdk.jobs import submit
from tests.support.cli import AUTOMORPH, running
from tests.support.stores import postgres_server

SERVICE = """
    import asyncio, logging, sys, click
    from automorph_sdk.cli.service_options import as_service, service_options
    from automorph_sdk.guard import Guard

    @click.command()
    @click.argument("store")
    @service_options
    def command(store, service):
        async def serve():
            async with as_service(service, "test", Guard(store=store), "agent"):
                try:
                    await asyncio.Event().wait()
                finally:
                    logging.getLogger("other").warning("stopping")
                    await asyncio.to_thread(sys.stdin.readline)

        asyncio.run(serve())

    command()
"""


@contextmanager
def started(*arguments):
    command = [sys.executable, "-c", textwrap.dedent(SERVICE), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def next_record(process):
    return json.loads(process.stderr.readline())


def health(url):
    try:
        answer = urlopen(url)
    except HTTPError as error:
        answer = error
    with answer:
        return answer.status, json.load(answer)


def test_health_follows_the_store_and_sigterm_stops_cleanly():
    server = postgres_server()
    with started(server.new_store_url(), "--health", "0", "--log-format", "json") as process:
        url = next_record(process)["health"]
        assert url.startswith("http://127.0.0.1:")
        assert health(url) == (200, {"status": "ok"})
        server.stop()
        try:
            assert health(url) == (503, {"status": "failing", "code": "store"})
        finally:
            server.start()
        assert health(url)[0] == 200
        process.terminate()
        assert next_record(process)["message"] == "stopping"
        assert health(url) == (503, {"status": "stopping"})
        process.stdin.close()
        assert (next_record(process)["state"], process.wait()) == ("stopped", 0)


def test_a_second_signal_ends_a_slow_stop():
    with started(":memory:", "--log-format", "json") as process:
        assert next_record(process)["state"] == "started"
        process.terminate()
        next_record(process)
        process.terminate()
        assert process.wait() == -signal.SIGTERM


@pytest.mark.parametrize("address", ["http://x:1", "70000", "a b:1", "taken"])
def test_an_unusable_health_address_is_named(address, dead_url):
    with started(
        ":memory:", "--health", dead_url.rpartition(":")[2] if address == "taken" else address
    ) as process:
        assert "health" in process.stderr.read()
        assert process.wait()


async def test_the_worker_logs_a_job_as_json_under_its_trace_and_stops_cleanly(buyer):
    job = await submit(buyer, "owls", budget=5000, window=0, check="any")

    def watch():
        words = (AUTOMORPH, "worker", "--check", "any=true", "--health", "0", "--log-format", "json")
        with running(*words, stderr=subprocess.PIPE) as process:
            records = [next_record(process), next_record(process)]
            assert "play money" in records[0]["message"]
            assert health(records[1]["health"])[0] == 200
            while records[-1].get("state") != "released":
                records.append(next_record(process))
            process.terminate()
            return [*records, *map(json.loads, process.stderr)], process.wait()

    records, status = await asyncio.to_thread(watch)
    assert (records[-1]["state"], status) == ("stopped", 0)
    assert {record["trace_id"] for record in records if "job" in record} == {f"{trace_id(job.id):032x}"}
