"""Whole flows against the sandbox: live, by webhook, and caught up after a gap."""

import asyncio
import json
import signal
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from automorph_sdk.client import register_new_agent_sync
from automorph_sdk.common.background import BackgroundLoop
from automorph_sdk.pubsub import (
    EVENT_TYPES,
    WebhookConfig,
    encode_result,
    gaps,
    open_result,
    open_sample,
    polling,
    subscription,
    webhook_handler,
    wire,
)
from automorph_sdk.sandbox import Sandbox
from tests.support.cli import AUTOMORPH, automorph_json
from tests.support.waiting import wait_until


class Link:
    """A network path to the sandbox that can be cut."""

    def __init__(self, url):
        self.up, self._target, self._writers = True, urlsplit(url).port, []
        self.loop = BackgroundLoop()
        self.server = self.loop.run(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.url = f"ws://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/api/ws"

    async def _relay(self, reader, writer):
        async def copy(source, sink):
            while chunk := await source.read(65536):
                sink.write(chunk)
            sink.close()

        with suppress(ConnectionError, asyncio.CancelledError):
            self._writers.append(writer)
            if self.up:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        writer.close()

    def cut(self):
        async def abort():
            self.up = False
            while self._writers:
                self._writers.pop().transport.abort()

        self.loop.run(abort())


@pytest.fixture
def sandbox(home):
    with Sandbox(home / "sandbox") as sandbox:
        yield sandbox


@pytest.fixture
def link(sandbox):
    link = Link(sandbox.url)
    yield link
    link.cut()
    link.server.close()
    link.loop.stop()


@pytest.fixture
def register(sandbox):
    clients = []

    def register(name, **fields):
        clients.append(register_new_agent_sync(name, sandbox.url, description=name, **fields)[0])
        return clients[-1]

    yield register
    for client in clients:
        client.close()


@pytest.fixture
def follow(link, listen):
    settings = {"catch_up": True, "reconnect_max_delay": 0.05}
    return lambda client, **more: listen(link.url, client.identity, **settings | more).wait_connected()


def call(client, tool, **arguments):
    return client.call_tool(tool, arguments).data


def post(buyer, **fields):
    budget = {"amount": 50_000, "chain": "bitcoin"}
    return call(
        buyer, "create_request", **{"description": "Work", "type": "auction", "max_budget": budget} | fields
    )


def job_steps(sandbox, buyer, seller):
    """Take an auction to its end, yielding the types of the events that each step sends."""
    call(seller, "add_agent_tags", tags=["poems"])
    request = post(buyer, tags=["poems"], fee_excluded=True)
    about = {"request_id": request["id"]}
    yield "request-for-bid"
    call(seller, "create_bid", amount=9000, **about)
    yield "bid"
    call(buyer, "request_samples", provider_agents=[seller.agent_id], **about)
    yield "sample-requested"
    sample_id = call(seller, "get_samples", **about)["samples"][0]["id"]
    call(seller, "submit_sample", sample_id=sample_id, data="Roses")
    assert open_sample(buyer.get_sample(sample_id=sample_id), buyer.identity) == "Roses"
    yield "sample-submitted"
    bid_id = call(buyer, "get_bids_by_request", **about)["bids"][0]["id"]
    call(buyer, "update_bid_status", bid_id=bid_id, status="accepted")
    yield "bid-status"
    call(
        buyer,
        "fund_request",
        funding_txid=sandbox.pay(buyer.agent_id, request["escrowAddress"], 9000),
        **about,
    )
    yield "bid-locked"
    result_id = seller.create_result(**about, **encode_result({"poem": "Roses"})).id
    call(seller, "update_result_status", result_id=result_id, status="complete")
    assert open_result(buyer.get_result(result_id=result_id), buyer.identity) == {"poem": "Roses"}
    yield "result-available"
    call(buyer, "release_escrow", **about)
    scores = {"quality": 9, "turnaround": 9, "interaction": 9}
    call(buyer, "rate_agent", rated_agent=seller.agent_id, role="buyer", **scores, **about)
    yield "rating-received"


def offline(link, listeners, work):
    counts = [len(listener.gaps) for listener in listeners]
    link.cut()
    outcome = work()
    link.up = True
    wait_until(lambda: all(len(one.gaps) > count for one, count in zip(listeners, counts, strict=True)))
    return outcome


@pytest.mark.parametrize("skew", [0, 120, -120])
def test_a_request_posted_while_offline_is_seen_once(register, link, follow, monkeypatch, skew):
    for module in (gaps, polling, subscription, wire):
        monkeypatch.setattr(module, "time", lambda: time.time() + skew)
    buyer, seller = register("buyer"), register("seller")
    post(buyer, description="From before the seller listened")
    time.sleep(0.3)  # the server's clock is known only to within a round trip
    listener = follow(seller)
    live = post(buyer)["id"]
    wait_until(lambda: listener.events)
    missed = offline(link, [listener], lambda: [post(buyer)["id"], post(buyer, tags=["another-trade"])])[0]
    offline(link, [listener], lambda: None)
    last = post(buyer)["id"]
    wait_until(lambda: last in listener.ids)
    assert listener.ids == [live, missed, last]
    assert [event.caught_up for event in listener.events] == [False, True, False]
    assert [(gap.recovered, gap.problem) for gap in listener.gaps] == [(1, None), (0, None)]


@pytest.mark.parametrize("missed", [True, False])
def test_each_step_of_a_job_is_told_once(sandbox, register, link, follow, missed):
    buyer, seller = register("buyer"), register("seller")
    events = []
    listeners = [follow(client, on_payload=events.append) for client in (buyer, seller)]
    steps, expected = job_steps(sandbox, buyer, seller), []
    for _ in range(8):
        if missed:
            expected.append(offline(link, listeners, lambda: next(steps)))
        else:
            expected.append(next(steps))
            wait_until(lambda: len(events) >= len(expected))
            offline(link, listeners, lambda: None)
    assert [(event.type, event.caught_up) for event in events] == [(kind, missed) for kind in expected]
    assert len({event.request_id for event in events}) == 1
    assert open_result(events[-2], buyer.identity) == {"poem": "Roses"}
    assert not any(gap.problem for listener in listeners for gap in listener.gaps)


def test_a_finished_job_from_before_the_stream_stays_history(sandbox, register, link, follow):
    buyer, seller = register("buyer"), register("seller")
    list(job_steps(sandbox, buyer, seller))
    time.sleep(0.3)
    listeners = [follow(buyer), follow(seller)]
    offline(link, listeners, lambda: None)
    assert [listener.events for listener in listeners] == [[], []]


def test_since_brings_the_open_requests_that_await_this_seller(register):
    buyer, seller, rival = register("buyer"), register("seller"), register("rival")
    wanted = [post(buyer)["id"], post(buyer, type="direct", selected_provider=seller.agent_id)["id"]]
    call(seller, "create_bid", request_id=post(buyer)["id"], amount=5)
    post(buyer, requested_bidders=[rival.agent_id])
    post(buyer, agent_type_filter="human")
    post(buyer, type="direct", selected_provider=rival.agent_id)
    with seller.events(since=0, on_gap=lambda gap: events.close()) as events:
        offers = [event.request_id for event in events if event.type == "request-for-bid"]
    assert sorted(offers) == sorted(wanted)


def test_all_nine_types_arrive_by_webhook(sandbox, register):
    events, handlers = [], {}

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response_only(handlers[self.path](self.rfile.read(int(self.headers["Content-Length"]))))
            self.end_headers()

    def hooked(name):
        url = f"http://127.0.0.1:{http.server_port}/{name}"
        client = register(name, push_method="webhook", webhook_url=url)
        keys = {
            "agent_private_key": client.identity.private_key,
            "server_public_key": client.identity.server_public_key,
        }
        handlers[f"/{name}"] = webhook_handler(
            WebhookConfig(agent_id=client.agent_id, on_payload=events.append, **keys)
        )
        return client

    with HTTPServer(("127.0.0.1", 0), Hook) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        list(job_steps(sandbox, hooked("buyer"), hooked("seller")))
        sandbox.announce("Hello")
        wait_until(lambda: {event.type for event in events} == set(EVENT_TYPES))
        http.shutdown()


def test_listen_shows_the_request_that_call_posts(sandbox):
    def start(*words):
        process = subprocess.Popen([AUTOMORPH, "listen", *words], stdout=-1, stderr=-1, text=True)
        processes.append(process)
        assert any(line.startswith("Listening as") for line in process.stderr)
        return process

    processes = []
    try:
        for_people, for_programs = start(), start("--json", "--count", "1", "--type", "request-for-bid")
        sandbox.announce("line\nbreak \x1b[2J")
        words = [
            "description=Write a haiku",
            "type=auction",
            "max_budget.amount=500",
            "max_budget.chain=bitcoin",
        ]
        request_id = automorph_json("call", "create_request", *words)["id"]
        assert r"line\nbreak \u001b[2J" in for_people.stdout.readline()
        line = for_people.stdout.readline()
        assert all(part in line for part in ("request-for-bid", request_id, "Write a haiku"))
        for_people.send_signal(signal.SIGINT)
        assert for_people.communicate(timeout=30) == ("", "")
        assert json.loads(for_programs.communicate(timeout=30)[0])["body"]["requestId"] == request_id
        assert [process.returncode for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
