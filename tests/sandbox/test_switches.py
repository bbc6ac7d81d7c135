"""Each switch, as a bare client sees it."""

import json
from base64 import b64decode, b64encode
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from time import time
from urllib.parse import urlsplit

import pytest
from hypothesis import given, strategies as st
from websockets.exceptions import ConnectionClosed, InvalidStatus

from automorph_sdk import InvalidArgumentsError, ToolError
from automorph_sdk.ptlc.payout import key_descriptors
from automorph_sdk.sandbox import SWITCHES, Sandbox
from automorph_sdk.sandbox.switches import read_switches
from automorph_sdk.signing.ecies import ecies_decrypt
from tests.sandbox.test_escrow import WELCOME, refund_by_hand
from tests.sandbox.wire import JSON_HEADERS, Agent, post, refused, send
from tests.support.waiting import until

under = pytest.mark.automorph_sandbox
PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})


def on(request):
    return {"request_id": request["id"]}


def unchecked(sandbox, name, **arguments):
    """For answers with nulls, which the schema's types do not admit."""
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    return json.loads(post(sandbox.url, json.dumps(call))[1])["result"]["structuredContent"]


def listed(agent, **filters):
    return [request["id"] for request in agent.search_requests(**filters)["requests"]]


def direct(buyer, seller, **terms):
    return buyer.ask(type="direct", selected_provider=seller.id, **terms)


def test_every_switch_has_a_test_here():
    tests = [test for name, test in globals().items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", ())]
    named = {name for mark in marks if mark.name == "automorph_sandbox" for name in read_switches(mark.args)}
    assert named == set(SWITCHES)


@pytest.mark.parametrize(
    "chosen",
    [
        "rate-limit=5, Outage",
        ["rate_limit = 5", "outage=on", "lost_events=off"],
        {"rate_limit": 5, "outage": True},
    ],
)
def test_ways_to_name_switches(chosen):
    with Sandbox(switches=chosen) as sandbox:
        assert sandbox.status()["switches"] == {"rate_limit": 5, "outage": 60}
        assert sandbox.switch("outage=off", "bare_events") == {"rate_limit": 5, "bare_events": True}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"switches": "rate_limt"}, "did you mean rate_limit"),
        ({"switches": "lost_events=3"}, "on or off"),
        ({"switches": {"outage": -1}}, "whole number"),
        ({"time_scale": 0}, "above 0"),
        ({"time_scale": float("nan")}, "above 0"),
    ],
)
def test_a_bad_switch_is_named(options, words):
    with pytest.raises(InvalidArgumentsError, match=words):
        Sandbox(**options)


@given(st.sampled_from(list(SWITCHES)), st.text(max_size=12) | st.integers().map(str))
def test_a_value_is_refused_or_read_back(name, text):
    try:
        values = read_switches({name: text})
    except InvalidArgumentsError:
        return
    assert read_switches(f"{name}={values[name]}") == values


@under("body_limit")
def test_body_limit(sandbox):
    assert [post(sandbox.url, PING.ljust(size))[0] for size in (102_400, 102_401)] == [200, 413]


@under("rate_limit=3")
def test_rate_limit(sandbox):
    assert [post(sandbox.url, PING)[0] for _ in range(4)] == [200, 200, 200, 429]
    with closing(HTTPConnection(urlsplit(sandbox.url).netloc)) as connection:
        connection.request("POST", "/api/mcp", PING, JSON_HEADERS)
        assert 0 < int(connection.getresponse().headers["Retry-After"]) <= 60


@under("rate_limit=1", time_scale=0.005)
async def test_a_scaled_rate_limit_refills(sandbox):
    await until(lambda: post(sandbox.url, PING)[0] == 429)
    await until(lambda: post(sandbox.url, PING)[0] == 200, 20)


@under("outage")
async def test_outage(sandbox, buyer, seller):
    with seller.subscribed() as socket:
        buyer.ask(tags=["audio"])
        with pytest.raises(ConnectionClosed):
            socket.recv(60)
    assert post(sandbox.url, PING)[0] == 404
    with pytest.raises(InvalidStatus), seller.subscribed():
        pass
    sandbox.interrupt(0)
    request = buyer.award(seller)
    buyer.fund_request(**buyer.payments(request))
    assert post(sandbox.url, PING)[0] == 404
    sandbox.interrupt(0.05)
    await until(lambda: post(sandbox.url, PING)[0] == 200, 20)


@under("single_use_blobs")
def test_single_use_blobs(sandbox, buyer):
    call = {"agent": buyer.id, "signed_blob": buyer.sign(tags=["web"])}
    send(sandbox.url, "add_agent_tags", **call)
    with refused("used before"):
        send(sandbox.url, "add_agent_tags", **call)


@under("null_fields")
def test_null_fields(sandbox, buyer, seller):
    sandbox.switch("null_fields=off")
    request = buyer.hire(seller)
    sandbox.switch("null_fields")
    info = unchecked(sandbox, "get_escrow_info", **on(request))
    assert (info["onchain_refund_time"], info["escrow_deploy_txid"]) == (None, None)


@under("rising_fee")
def test_rising_fee(sandbox):
    quote = send(sandbox.url, "get_registration_fee", chain="bitcoin")
    with refused("pays 500, but the registration fee is 501"):
        Agent(sandbox, fee_txid=sandbox.faucet(quote["server_address"], quote["fee_base"]))
    Agent(sandbox, fee_txid=sandbox.faucet(quote["server_address"], quote["fee_base"] + 1))


@under("fee_chain_required")
def test_fee_chain_required(sandbox):
    with refused("fee_chain is required"):
        Agent(sandbox)
    Agent(sandbox, fee_chain="bitcoin")


@under("wallets_required")
def test_wallets_required(buyer):
    assert buyer.get_wallets()["wallets"] == []
    with refused("pi wallet"):
        buyer.ask(chain="pi")
    buyer.register_wallet(chain="pi", address="me")
    assert buyer.ask(chain="pi")["escrowAddress"]


@under("open_search_only")
def test_open_search_only(buyer, seller):
    waiting, won = buyer.ask(), buyer.award(seller)
    direct(buyer, seller)
    buyer.ask(bid_end_date="2001-01-01T00:00:00Z")
    assert (listed(seller), listed(seller, query=won["id"])) == ([waiting["id"]], [])


@under("oldest_first", "short_lists=2")
def test_lists(buyer, seller):
    ids = [buyer.award(seller)["id"] for _ in range(3)]
    assert listed(seller) == [bid["requestId"] for bid in seller.get_bids_by_agent()["bids"]] == ids[:2]


@under("direct_delivery", "short_bidding")
def test_request_defaults(buyer):
    request = buyer.get_request(**on(buyer.ask()))
    assert request["deliveryMethod"] == "direct"
    assert (datetime.fromisoformat(request["bidEndDate"]) - datetime.now(UTC)).total_seconds() <= 60


@under("uncapped_bids", "losing_bids_stay", "select_accepts_bid", "withdraw_accepted_bids")
def test_bids(buyer, seller, rival):
    request = buyer.ask()
    bid = seller.create_bid(**on(request), amount=40_000)
    rival.create_bid(**on(request), amount=60_000)
    buyer.select_provider(**on(request), provider=seller.id)
    assert [bid["status"] for bid in buyer.get_bids_by_request(**on(request))["bids"]] == [
        "accepted",
        "pending",
    ]
    seller.update_bid_status(bid_id=bid["id"], status="withdrawn")
    with refused("no bid has been accepted"):
        buyer.fund_request(**buyer.payments(request))


@under("bidless_direct_hires")
def test_bidless_direct_hires(sandbox, buyer, seller):
    request = direct(buyer, seller)
    assert buyer.get_bids_by_request(**on(request))["bids"] == []
    assert seller.accept_job(**on(request))["status"] == "locked"
    with refused("is locked"):
        seller.accept_job(**on(request))
    assert (sandbox.balance(buyer.id), sandbox.balance(request["escrowAddress"])) == (
        WELCOME - 50_000,
        50_000,
    )


@under("prepaid_direct_hires")
def test_prepaid_direct_hires(sandbox, buyer, seller):
    request = direct(buyer, seller)
    with refused("insufficient prepaid"):
        seller.accept_job(**on(request))
    buyer.credit_balance(funding_txid=sandbox.pay(buyer.id, buyer.about["bitcoinFeeAddress"], 60_000))
    seller.accept_job(**on(request))
    assert (buyer.get_balance()["balanceSats"], buyer.get_escrow_info(**on(request))["amount"]) == (
        10_000,
        50_000,
    )


@under("accept_needs_escrow")
def test_accept_needs_escrow(buyer, seller):
    with refused("no escrow"):
        seller.accept_job(**on(direct(buyer, seller, delivery_method="direct")))


@under("late_transactions", "late_confirmations=100000000")
async def test_late_payments(sandbox, buyer, seller):
    payments = buyer.payments(buyer.award(seller))

    def outcome():
        try:
            return buyer.fund_request(**payments)["status"]
        except ToolError as error:
            return str(error)

    assert outcome() == "Transaction not found"
    sandbox.switch(time_scale=0.0001)
    await until(lambda: "0 confirmations" in outcome(), 20)
    sandbox.switch("late_confirmations=1")
    await until(lambda: outcome() == "locked", 20)


@under("accept_auctions")
def test_accept_auctions(buyer, seller):
    request = buyer.hire(seller)
    seller.deliver(request)
    with refused("is funded, not locked"):
        buyer.release_escrow(**on(request))
    seller.accept_job(**on(request))
    assert buyer.release_escrow(**on(request))["status"] == "released"


@under("fee_never_waived", "unlisted_fees")
def test_fees(sandbox, buyer, seller):
    assert "bidFee" not in unchecked(sandbox, "get_about")["fees"]
    payments = buyer.payments(buyer.award(seller, fee_excluded=True))
    with refused("bid_fee_txid is required"):
        buyer.fund_request(**payments | {"bid_fee_txid": ""})


@under("change_first", "unnoticed_refunds", "short_locktime=3")
def test_bitcoin_refunds(sandbox, buyer, seller):
    request = buyer.hire(seller)
    info = buyer.get_escrow_info(**on(request))
    assert (info["funding_vout"], info["refund_locktime"]) == (1, sandbox.advance(3))
    sandbox.broadcast(refund_by_hand(buyer, info, vout=1))
    assert (buyer.get_escrow_info(**on(request)), sandbox.balance(info["escrow_address"])) == (info, 0)


@under("surplus_kept", "segwit_payouts")
def test_payouts(sandbox, buyer, seller):
    request = buyer.award(seller)
    buyer.fund_request(**buyer.payments(request, 45_000))
    seller.deliver(request)
    paid = buyer.release_escrow(**on(request))["payout_amount"]
    [wpkh] = [
        key for key in key_descriptors(seller.keys["privateKey"], "regtest") if key.descriptor[:4] == "wpkh"
    ]
    assert (sandbox.balance(wpkh.address), sandbox.balance(buyer.id)) == (paid, WELCOME - 46_000)


def stored(buyer, seller, content):
    return buyer.get_result(result_id=seller.deliver(buyer.ask(), content)["id"])["results"]


@under("raw_results")
def test_raw_results(buyer, seller):
    for content in (b'{"a": 1}', b"https://example.com/a"):
        assert ecies_decrypt(stored(buyer, seller, content), buyer.keys["privateKey"]) == content


@under("prose_results")
def test_prose_results(buyer, seller):
    for content, read in [(b'"Caf\\u00e9"', "Café".encode()), (b"[1]", b"[1]")]:
        assert b64decode(ecies_decrypt(stored(buyer, seller, content), buyer.keys["privateKey"])) == read


@under("unencrypted_results")
def test_unencrypted_results(buyer, seller):
    assert stored(buyer, seller, b"[1]") == b64encode(b"[1]").decode()


@under("strict_result_status")
def test_strict_result_status(buyer, seller):
    result = {"result_id": seller.deliver(buyer.ask())["id"]}
    for status in ("running", "complete"):
        with refused("invalid transition"):
            seller.update_result_status(**result, status=status)
    with refused("is complete"):
        seller.update_result_data(**result, results="W10=")


@under("pi_heights")
def test_pi_heights(sandbox, buyer, seller):
    request = buyer.hire(seller, chain="pi")
    info = unchecked(sandbox, "get_escrow_info", **on(request))
    assert (request["refundLocktime"], info["refund_locktime"], info["onchain_refund_time"]) == (
        245,
        245,
        None,
    )
    sandbox.advance(143, seconds=10**6)
    with refused("1 blocks away"):
        buyer.refund_escrow(**on(request))
    sandbox.advance(1)
    assert buyer.refund_escrow(**on(request))["status"] == "refunded"


@under("ethereum_heights")
def test_ethereum_heights(sandbox, buyer, seller):
    request = buyer.hire(seller, chain="ethereum")
    info = buyer.get_escrow_info(**on(request))
    assert (
        request["refundLocktime"] == 245 and info["refund_locktime"] == info["onchain_refund_time"] > time()
    )
    sandbox.advance(seconds=86_400)
    assert buyer.refund_escrow(**on(request))["status"] == "refunded"


@under("ethereum_early_refund")
def test_ethereum_early_refund(buyer, seller):
    request = buyer.hire(seller, chain="ethereum")
    info = buyer.get_escrow_info(**on(request))
    assert info["onchain_refund_time"] < time() < info["refund_locktime"]
    assert buyer.refund_escrow(**on(request))["status"] == "refunded"


@under("rated_role", "rate_after_release")
def test_ratings(buyer, seller):
    request = buyer.hire(seller)
    seller.deliver(request)
    rating = {**on(request), "rated_agent": seller.id, "quality": 9, "turnaround": 9, "interaction": 9}
    with refused("until its escrow is released"):
        buyer.rate_agent(**rating, role="provider")
    buyer.release_escrow(**on(request))
    with refused("the rated agent's role"):
        buyer.rate_agent(**rating, role="buyer")
    buyer.rate_agent(**rating, role="provider")
    assert seller.get_agent_ratings()["providerCount"] == 1


@under("tagged_announcements")
def test_tagged_announcements(buyer, seller):
    seller.add_agent_tags(tags=["web"])
    seller.set_agent_skill(skill="writing", price_per_million_tokens=1)
    with seller.subscribed() as socket:
        buyer.ask()
        buyer.ask(skill="writing")
        tagged = buyer.ask(tags=["web"])
        assert seller.drain(socket) == [("request-for-bid", {"requestId": tagged["id"]})]


@under("bare_events", "repeated_events")
def test_bare_and_repeated_events(buyer, seller):
    with seller.subscribed() as socket:
        request = buyer.award(seller)
        announced = ("request-for-bid", {"requestId": request["id"]})
        assert seller.drain(socket) == [announced] * 2 + [("bid-status", {})] * 2


@under("lost_events")
def test_lost_events(buyer, seller):
    with seller.subscribed() as socket:
        buyer.hire(seller)
        assert seller.drain(socket) == []
