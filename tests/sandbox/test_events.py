import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from automorph_sdk.sandbox import delivery
from tests.sandbox.wire import Agent, refused
from tests.support.waiting import wait_until

TO_SELLER = ["request-for-bid", "sample-requested", "bid-status", "bid-locked", "rating-received", "system"]
TO_BUYER = ["request-for-bid", "bid", "sample-submitted", "result-available", "system"]


@pytest.fixture
def receiver():
    """A web server that keeps what is POSTed, after answering with each of `failures` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.failures.pop(0) if server.failures else 200
            if status == 200:
                server.posts.setdefault(self.path, []).append(body)
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.end_headers()

        def log_message(self, *message):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.posts, server.failures = f"http://127.0.0.1:{server.server_port}", {}, []
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def run_job(sandbox, buyer, seller):
    request = buyer.ask()
    on = {"request_id": request["id"]}
    bid = seller.create_bid(**on, amount=40_000)
    buyer.request_samples(**on, provider_agents=[seller.id])
    seller.submit_sample(sample_id=seller.get_samples(**on)["samples"][0]["id"], data="x")
    buyer.update_bid_status(bid_id=bid["id"], status="accepted")
    buyer.fund_request(**buyer.payments(request))
    seller.deliver(request)
    buyer.rate_agent(**on, rated_agent=seller.id, role="buyer", quality=9, turnaround=9, interaction=9)
    assert sandbox.announce("Closing") == 2
    return request["id"]


def test_all_nine_by_websocket(sandbox, buyer, seller):
    with buyer.subscribed() as buying, seller.subscribed() as selling, seller.subscribed() as also_selling:
        request_id = run_job(sandbox, buyer, seller)
        bought, sold = buyer.drain(buying), seller.drain(selling)
        assert seller.drain(also_selling) == sold
    assert ([kind for kind, _ in bought], [kind for kind, _ in sold]) == (TO_BUYER, TO_SELLER)
    assert {body["requestId"] for kind, body in bought + sold if kind != "system"} == {request_id}
    available = dict(bought)["result-available"]
    assert available["results"] == buyer.get_result(result_id=available["resultId"])["results"]
    wait_until(lambda: not sandbox.status()["subscribers"])


def test_all_nine_by_webhook_in_order_despite_failures(sandbox, receiver):
    buyer, seller = [
        Agent(sandbox, push_method="webhook", webhook_url=receiver.url + path) for path in ("/b", "/s")
    ]
    receiver.failures += [500, 503]
    run_job(sandbox, buyer, seller)
    wait_until(lambda: sum(map(len, list(receiver.posts.values()))) == len(TO_BUYER + TO_SELLER))
    assert [buyer.event(post["data"])[0] for post in receiver.posts["/b"]] == TO_BUYER
    assert [seller.event(post["data"])[0] for post in receiver.posts["/s"]] == TO_SELLER


def test_callback(buyer, seller, receiver):
    request = buyer.ask(callback_url=receiver.url + "/done")
    assert seller.deliver(request)["callback"] == {"url": receiver.url + "/done", "status": 200}
    assert receiver.posts["/done"][0]["status"] == "complete"
    receiver.failures.append(307)
    assert seller.deliver(request)["callback"]["status"] == 307
    assert "/moved" not in receiver.posts
    with refused("loopback"):
        buyer.ask(callback_url="file:///done")


def test_who_hears_of_a_request(buyer, seller, rival):
    seller.add_agent_tags(tags=["web"])
    rival.set_agent_skill(skill="writing", price_per_million_tokens=1)
    with ExitStack() as stack:
        sockets = {agent: stack.enter_context(agent.subscribed()) for agent in (buyer, seller, rival)}
        for terms, expected in [
            ({}, [buyer, seller, rival]),
            ({"max_providers": 2}, [seller, rival]),
            ({"tags": ["web", "data"]}, [seller]),
            ({"skill": "writing"}, [rival]),
            ({"agent_type_filter": "human"}, [rival]),
            ({"tags": ["web"], "requested_bidders": [rival.id]}, [rival]),
            ({"type": "direct", "selected_provider": seller.id}, [seller]),
        ]:
            buyer.ask(**terms)
            assert [agent for agent, socket in sockets.items() if agent.drain(socket)] == expected, terms


def test_a_free_auction_without_bids_is_cancelled(buyer, rival):
    with buyer.subscribed() as socket:
        terms = {"only_free_bids": True, "auto_select_provider": True, "bid_end_date": "2020-01-01"}
        request = buyer.ask(0, skill="writing", **terms)
        ((kind, body),) = wait_until(lambda: buyer.drain(socket))
    assert (kind, body["requestId"]) == ("system", request["id"])
    with refused("cancelled"):
        rival.create_bid(request_id=request["id"], amount=0)


def test_a_bad_subscription_is_refused(sandbox, buyer, seller):
    forged = seller.sign(action="subscribe").replace(seller.id, buyer.id)
    for blob in [forged, buyer.sign(action="other"), buyer.sign(action="subscribe", ts=1), "[]", None]:
        with connect(sandbox.ws_url, proxy=None) as socket:
            socket.send(json.dumps({"type": "subscribe", "signed_blob": blob}))
            assert [json.loads(frame)["type"] for frame in socket] == ["hello", "error"]


def test_a_subscriber_that_stops_reading_is_cut_off(sandbox, buyer, seller, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_BACKLOG_BYTES", 2**20)
    with buyer.subscribed(max_queue=1) as stalled, seller.subscribed() as healthy:
        for _ in range(500):
            reached = sandbox.announce("x" * 400_000)
            assert len(seller.drain(healthy)) == 1
            if reached == 1:
                break
        assert sandbox.status()["subscribers"] == [seller.id]
        with pytest.raises(ConnectionClosed):
            buyer.drain(stalled)
