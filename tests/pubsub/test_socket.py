import json
import ssl
import threading
import time
from itertools import pairwise

import pytest
import trustme
from hypothesis import given, strategies as st

from automorph_sdk import ServerKeyError, create_signed_input, verify_blob
from automorph_sdk.pubsub import backlog, recent, subscription, wire
from automorph_sdk.pubsub.addresses import mcp_url, socket_url
from automorph_sdk.signing.signer import LocalSigner
from tests.pubsub.support import AGENT, SECRET, blob, frame, json_values
from tests.support.waiting import wait_until


def test_untrusted_events_go_to_on_error_and_never_to_a_handler(server, listen):
    listener = listen(server.url)
    answer = create_signed_input("agent-1", {"count": 0}, SECRET)
    server.send(
        blob(secret=b"x"), blob(age=301), blob(age=-400), blob(agent_id="other"), answer, None, blob(9)
    )
    wait_until(lambda: listener.events)
    assert listener.ids == ["r9"]
    assert listener.codes == ["forged", "stale", "stale", "wrong_agent", "malformed", "malformed"]


def test_events_that_share_a_mac_both_arrive_and_an_exact_repeat_does_not(server, listen):
    now = int(time.time() * 1000)
    first, second = blob(1, ts=now), blob(2, ts=now)
    assert verify_blob(first, "agent-1", SECRET)["hmac"] == verify_blob(second, "agent-1", SECRET)["hmac"]
    listener = listen(server.url)
    server.send(first, second, first)
    server.drop()
    listener.wait_connected(2)
    server.send(second, blob(3))
    wait_until(lambda: "r3" in listener.ids)
    assert listener.ids == ["r1", "r2", "r3"]


def test_a_server_that_closes_at_once_gets_growing_delays(server, listen):
    server.stays_open = False
    listener = listen(server.url, reconnect_delay=0.04)
    wait_until(lambda: len(server.arrivals) >= 6)
    delays = [later - earlier for earlier, later in pairwise(server.arrivals[:6])]
    assert all(delay >= 0.6 * 0.04 * 2**n for n, delay in enumerate(delays))
    assert set(listener.statuses) == {"connecting", "disconnected"}
    assert listener.gaps == []


def test_connected_means_confirmed(server, listen):
    server.confirmation = None
    listener = listen(server.url, timeout=0.2)
    wait_until(lambda: server.frames and "timeout" in listener.codes)
    assert "connected" not in listener.statuses


def test_without_a_pin_the_first_key_is_kept(server, listen):
    listener = listen(server.url, server_public_key=None).wait_connected()
    server.hello["hmacServerKey"] = AGENT["publicKey"]
    server.start_sending([frame(blob())], then_close=True)
    with pytest.raises(ServerKeyError):
        listener.connection.wait(30)
    assert listener.ids == ["r0"]


def test_a_pin_stands_in_for_a_missing_hello(server, listen, monkeypatch):
    monkeypatch.setattr(subscription, "HELLO_SECONDS", 0.05)
    server.hello = None
    listener = listen(server.url)
    server.send(blob())
    wait_until(lambda: listener.ids == ["r0"])


def test_the_secret_is_derived_once_for_a_connection(server, listen, monkeypatch):
    derived = []
    monkeypatch.setattr(LocalSigner, "shared_secret", lambda *keys: derived.append(1) or SECRET)
    listener = listen(server.url)
    server.send(*map(blob, range(5)))
    wait_until(lambda: len(listener.events) == 5)
    assert derived == [1]


def test_a_silent_server_is_dropped_and_the_gap_is_told(server, listen):
    server.answers_pings = False
    listener = listen(server.url, ping_interval=0.05)
    wait_until(lambda: listener.gaps)
    assert "no answer to a ping" in str(listener.errors[0])
    assert listener.statuses[:5] == ["connecting", "connected", "disconnected", "connecting", "connected"]
    assert listener.gaps[0].start <= listener.gaps[0].end
    assert listener.gaps[0].problem.code == "catch_up_off"


def test_the_servers_ping_is_answered_and_its_error_is_passed_on(server, listen):
    listener = listen(server.url).wait_connected()
    server.start_sending(['{"type":"ping"}', '{"type":"error","message":"slow down"}'])
    wait_until(lambda: {"type": "pong"} in server.frames and listener.errors)
    assert "slow down" in str(listener.errors[0])


def test_back_pressure_holds_the_server_and_is_not_taken_for_its_death(server, listen, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_QUEUED_BYTES", 1 << 20)
    gate, sent, received = threading.Event(), [], []

    def large_frames():
        for number in range(300):
            sent.append(number)
            yield frame(blob(body={"number": number, "padding": "x" * 200_000}))

    def handle(event):
        gate.wait()
        received.append(event.body["number"])

    listener = listen(server.url, on_payload=handle, ping_interval=0.5)
    server.start_sending(large_frames())
    wait_until(lambda: server.frames.count({"type": "pong"}) >= 3)
    assert len(sent) < 300
    gate.set()
    wait_until(lambda: len(received) == 300)
    assert received == list(range(300))
    assert listener.statuses == ["connecting", "connected"]


def test_events_held_up_by_a_slow_handler_do_not_go_stale(server, listen, monkeypatch):
    gate, skipped = threading.Event(), [0]
    for module in (subscription, wire):
        monkeypatch.setattr(module, "time", lambda: time.time() + skipped[0])
    listener = listen(server.url, max_queued=4, ping_interval=0.5, on_request_for_bid=lambda p: gate.wait())
    server.send(*map(blob, range(50)))
    wait_until(lambda: {"type": "pong"} in server.frames)  # reading has paused
    skipped[0] = 3600
    gate.set()
    wait_until(lambda: len(listener.events) == 50)
    server.send(blob(50, age=-3600), blob(51))  # an hour later, an old one is stale again
    wait_until(lambda: listener.errors)
    assert (listener.ids[-1], listener.codes) == ("r50", ["stale"])


def test_events_still_unread_when_the_socket_drops_are_delivered(server, listen):
    gate = threading.Event()
    listener = listen(server.url, max_queued=4, on_request_for_bid=lambda p: gate.wait()).wait_connected()
    server.start_sending([frame(blob(n)) for n in range(200)], then_close=True).result()
    wait_until(lambda: not server.subscribers)
    gate.set()
    listener.wait_connected(2)
    assert listener.ids == [f"r{n}" for n in range(200)]


def test_a_two_megabyte_event_arrives_whole_and_an_oversized_one_is_reported(server, listen, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 3 << 20)
    listener = listen(server.url)
    server.send(blob(body={"text": "x" * 2_000_000}))
    server.start_sending(["x" * (4 << 20)])
    wait_until(lambda: listener.gaps)
    assert listener.events[0].body == {"text": "x" * 2_000_000}
    assert "exceeds limit" in str(listener.errors[0])


def test_no_frame_drops_the_socket_or_raises_a_foreign_error(server, listen):
    listener = listen(server.url).wait_connected()
    frames = [b"\xff", "[" * 5000, frame("\ud800"), frame('{"hmac":"","ts":1e999}')]

    @given(
        st.binary(max_size=20)
        | json_values.map(json.dumps)
        | json_values.map(frame)
        | st.builds(
            lambda kind, words: json.dumps({"type": kind, "message": words}),
            st.just("error") | json_values,
            json_values,
        )
        | json_values.map(lambda body: frame(json.dumps(json.loads(blob(kind="bid")) | {"body": body})))
        | json_values.map(
            lambda value: frame(json.dumps(json.loads(blob()) | {"body": {"requestId": value}}))
        )
    )
    def collect(message):
        frames.append(message)

    collect()
    server.start_sending([*frames, frame(blob("last"))])
    wait_until(lambda: "rlast" in listener.ids)
    assert set(listener.codes) <= {"malformed", "forged", "refused"}
    assert listener.statuses == ["connecting", "connected"]


def test_a_redirect_is_followed_only_within_the_origin(serve, listen):
    server, other = serve(), serve()

    def redirect(socket, request):
        if target := {"/near": "/api/ws", "/far": other.origin}.get(request.path):
            response = socket.respond(307, "")
            response.headers["Location"] = target
            return response
        return None

    server.on_request = redirect
    listen(server.url.replace("/api/ws", "/near")).wait_connected()
    far = listen(server.url.replace("/api/ws", "/far"))
    wait_until(lambda: far.errors)
    assert (far.codes[0], other.arrivals) == ("redirect", [])


def test_tls_is_verified_and_a_private_authority_can_be_named(serve, listen, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = serve(ssl=context).url.replace("ws:", "wss:")
    listen(url, ssl=tmp_path / "ca.pem").wait_connected()
    distrustful = listen(url)
    wait_until(lambda: distrustful.errors)
    assert distrustful.codes[0] == "tls"


def test_the_token_is_asked_for_at_each_try_and_loopback_skips_the_proxy(serve, listen):
    server, proxy = serve(), serve()
    tokens = iter([None, "first", "second"])
    listener = listen(server.url, token=lambda: next(tokens).strip(), proxy=proxy.origin)
    server.drop()
    listener.wait_connected(2)
    assert [request.headers["Authorization"] for request in server.requests] == [
        "Bearer first",
        "Bearer second",
    ]
    assert (listener.codes[0], proxy.arrivals) == ("connection_failed", [])


@pytest.mark.parametrize(
    ("url", "socket", "mcp"),
    [
        ("https://m.test", "wss://m.test/api/ws", "https://m.test/api/mcp"),
        (" WSS://m.test/ ", "wss://m.test/api/ws", "https://m.test/api/mcp"),
        ("https://m.test/v2/api/mcp/?k=1", "wss://m.test/v2/api/ws?k=1", "https://m.test/v2/api/mcp?k=1"),
        ("wss://m.test/ws", "wss://m.test/ws", "https://m.test/api/mcp"),
        ("ws://[::1]:80/api/ws", "ws://[::1]:80/api/ws", "http://[::1]:80/api/mcp"),
        ("Sandbox", "sandbox", "sandbox"),
    ],
)
def test_each_address_gives_the_other(url, socket, mcp):
    assert (socket_url(url), mcp_url(url)) == (socket, mcp)


def test_only_the_oldest_fingerprints_are_forgotten(monkeypatch):
    monkeypatch.setattr(recent, "REMEMBERED", 10)
    seen = recent.Recent()
    for number in range(35):
        seen.add(number)
    assert [number for number in range(35) if number in seen] == list(range(20, 35))
