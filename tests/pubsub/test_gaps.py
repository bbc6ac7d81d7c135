"""Catching up against a server whose reads fail or make no sense."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import wait_until


def request(name, **fields):
    now = datetime.now(UTC)
    times = {"createdAt": now.isoformat(), "bidEndDate": (now + timedelta(hours=1)).isoformat()}
    known = {
        "requestorAgent": "buyer",
        "description": "",
        "tags": [],
        "maxBudget": 1,
        "deliveryMethod": "escrow",
    }
    return {"id": name, "type": "auction", **known, **times, **fields}


@pytest.fixture
def market(js_server, listen):
    """Return a function that lists these requests, cuts the socket, and waits for the gap to be told."""
    js_server.fault("answer", "get_agent_ratings", times=-1, signed={"ratings": []})
    listener = listen(js_server.ws_url, js_server.new_identity(), catch_up=True).wait_connected()

    def reconnect(*requests, count=None):
        listed = {"count": count or len(requests), "requests": requests}
        js_server.fault("answer", "search_requests", times=-1, plain=listed)
        js_server.control("drop-sockets")
        wait_until(lambda: listener.gaps)
        return listener

    return reconnect


def test_a_live_event_does_not_repeat_one_that_was_caught_up(js_server, market):
    listener = market(request("request-0"))
    js_server.send_events(2)
    wait_until(lambda: "request-1" in listener.ids)
    assert [(event.request_id, event.caught_up) for event in listener.events] == [
        ("request-0", True),
        ("request-1", False),
    ]


def test_one_bad_record_hides_no_other_and_is_reported(market):
    listener = market(
        request("bad", bidEndDate="soon"), request("over", bidEndDate="2020-01-01"), request("good")
    )
    assert listener.ids == ["good"]
    assert listener.gaps[0].problem.code == "malformed"


def test_a_capped_list_is_reported(market):
    listener = market(request("listed"), count=2)
    assert listener.ids == ["listed"]
    assert "only some" in str(listener.gaps[0].problem)


def test_a_passing_failure_is_told_and_polled_again(js_server, market):
    js_server.fault("status", "search_requests", status=503, headers={"Retry-After": "0"}, times=4)
    listener = market(request("late"))
    wait_until(lambda: len(listener.gaps) == 2)
    assert [(gap.recovered, gap.problem and gap.problem.status) for gap in listener.gaps] == [
        (0, 503),
        (1, None),
    ]
    assert listener.ids == ["late"]


def test_with_nowhere_to_poll_the_caller_is_told_and_events_go_on(js_server, listen):
    nowhere = f"{js_server.origin}/nowhere"
    listener = listen(
        js_server.ws_url, js_server.new_identity(), catch_up=True, mcp_url=nowhere
    ).wait_connected()
    js_server.control("drop-sockets")
    wait_until(lambda: listener.gaps)
    js_server.send_events()
    wait_until(lambda: listener.events)
    assert listener.codes == ["connection_lost", "catch_up_failed"]
    assert listener.gaps[0].problem.status == 404
