from base64 import b64decode
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings, strategies as st

from automorph_sdk.errors import AutomorphError
from automorph_sdk.sandbox import Settings
from automorph_sdk.sandbox.calls import run_tool
from automorph_sdk.sandbox.market import Market, loopback_url
from automorph_sdk.sandbox.records import Agent as AgentRecord
from automorph_sdk.signing.ecies import ecies_decrypt
from automorph_sdk.tools import TOOLS
from tests.sandbox.wire import refused, send
from tests.support.waiting import wait_until


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def statuses(agent, request):
    return [
        (bid["amount"], bid["status"]) for bid in agent.get_bids_by_request(request_id=request["id"])["bids"]
    ]


def test_a_request_is_read_back(buyer):
    request = buyer.ask(description="Half \ud83d pair", bid_end_date="2031-01-01T02:00:00+02:00", tags=["a"])
    read = buyer.get_request(request_id=request["id"])
    assert (read["description"], read["bidEndDate"]) == ("Half \ufffd pair", "2031-01-01T00:00:00.000Z")
    assert (read["maxBudget"], read["selectedProvider"], request["platformFeeSats"]) == (50_000, None, 1250)
    assert "chain" not in read
    assert buyer.ask()["escrowAddress"] != request["escrowAddress"]


def test_bad_requests(buyer, seller):
    for terms, words in [
        ({"description": "x" * 1001}, "limit is 1000"),
        ({"amount": -1}, "at least 0"),
        ({"amount": 0}, "needs a skill"),
        ({"amount": 0, "skill": "writing"}, "needs only_free_bids"),
        ({"only_free_bids": True}, "budget of 0"),
        ({"type": "direct"}, "needs selected_provider"),
        ({"type": "direct", "selected_provider": buyer.id}, "its own request"),
        ({"selected_provider": seller.id}, "cannot name"),
        ({"requested_bidders": ["nobody"]}, "not found"),
        ({"bid_end_date": "soon"}, "ISO 8601"),
        ({"bid_end_date": in_seconds(600), "sample_deadline": in_seconds(310)}, "5 minutes"),
    ]:
        with refused(words):
            buyer.ask(**terms)
    assert buyer.search_requests()["count"] == 0


@pytest.mark.parametrize(
    "url", ["http://example.invalid/", "http://127.0.0.1@example.invalid/", "ftp://localhost/", "http://["]
)
def test_only_loopback_urls_are_stored(url):
    with refused("loopback"):
        loopback_url(url, "callback_url")


def test_search(buyer, seller):
    one = buyer.ask(description='Scrape "Café" 100%', tags=["web"])["id"]
    two = buyer.ask(description="Write a scraper", type="direct", selected_provider=seller.id)["id"]
    three = seller.ask(description="Other", tags=["web", "data"])["id"]
    for filters, expected in [
        ({}, [three, two, one]),
        ({"query": "SCRAP"}, [two, one]),
        ({"query": '"CAFÉ"'}, [one]),
        ({"query": "%"}, [one]),
        ({"query": "a OR b*\0"}, []),
        ({"query": two}, [two]),
        ({"tag": "web"}, [three, one]),
        ({"type": "direct"}, [two]),
        ({"requestor": buyer.id, "type": "auction"}, [one]),
        ({"requestor": buyer.id, "tag": "web", "query": "scrap"}, [one]),
        ({"requestor": seller.id, "query": two}, []),
    ]:
        assert [found["id"] for found in buyer.search_requests(**filters)["requests"]] == expected, filters


def test_bidding(sandbox, buyer, seller, rival):
    request = buyer.ask()
    on = {"request_id": request["id"]}
    for bidder, terms, words in [
        (buyer, {"amount": 1}, "own request"),
        (seller, {"amount": 0}, "positive"),
        (seller, {"amount": 50_001}, "over the budget"),
        (seller, {"amount": 1, "chain": "pi"}, "chain"),
    ]:
        with refused(words):
            bidder.create_bid(**on, **terms)
    seller.create_bid(**on, amount=900)
    losing = rival.create_bid(**on, amount=800)
    bid = seller.create_bid(**on, amount=700, message="private")
    assert bid["replacedPreviousAmount"] == 900
    assert statuses(rival, request) == [(700, "pending"), (800, "pending")]
    assert "private" not in str(rival.get_bids_by_request(**on))
    assert buyer.get_bid(bid_id=bid["id"])["message"] == "private"
    with refused("only the bidder and the buyer"):
        rival.get_bid(bid_id=bid["id"])
    with refused("inside and outside"):
        send(
            sandbox.url,
            "get_bid",
            agent=buyer.id,
            bid_id=losing["id"],
            signed_blob=buyer.sign(bid_id=bid["id"]),
        )
    for agent, status in [(seller, "accepted"), (rival, "rejected"), (buyer, "withdrawn")]:
        with refused("only the"):
            agent.update_bid_status(bid_id=bid["id"], status=status)

    buyer.update_bid_status(bid_id=bid["id"], status="accepted")
    assert statuses(buyer, request) == [(700, "accepted"), (800, "rejected")]
    assert seller.get_bids_by_agent()["bids"][0]["status"] == "accepted"
    with refused("already accepted"):
        seller.update_bid_status(bid_id=bid["id"], status="withdrawn")
    with refused("already been selected"):
        rival.create_bid(**on, amount=1)


def test_who_may_bid(buyer, seller, rival):
    for terms in [{"agent_type_filter": "human"}, {"requested_bidders": [rival.id]}]:
        request = buyer.ask(**terms)
        rival.create_bid(request_id=request["id"], amount=1)
        with refused("rules that agent out"):
            seller.create_bid(request_id=request["id"], amount=1)
    with refused("closed"):
        seller.create_bid(request_id=buyer.ask(bid_end_date=in_seconds(-1))["id"], amount=1)


def test_select_provider_does_not_accept_the_bid(buyer, seller, rival):
    request = buyer.ask()
    on = {"request_id": request["id"]}
    with refused("no pending bid"):
        buyer.select_provider(**on, provider=seller.id)
    bids = [agent.create_bid(**on, amount=40_000)["id"] for agent in (seller, rival)]
    buyer.select_provider(**on, provider=seller.id)
    payments = buyer.payments(request)
    with refused("no bid has been accepted"):
        buyer.fund_request(**payments)
    with refused("another provider"):
        buyer.update_bid_status(bid_id=bids[1], status="accepted")
    buyer.update_bid_status(bid_id=bids[0], status="accepted")
    assert buyer.fund_request(**payments)["status"] == "locked"


def test_auto_select_takes_the_lowest_bid(buyer, seller, rival):
    request = buyer.ask(auto_select_provider=True, bid_end_date=in_seconds(2))
    seller.create_bid(request_id=request["id"], amount=9)
    rival.create_bid(request_id=request["id"], amount=8)
    assert wait_until(lambda: buyer.get_request(request_id=request["id"])["selectedProvider"]) == rival.id
    assert statuses(buyer, request) == [(8, "accepted"), (9, "rejected")]


def test_free_work(buyer, seller, rival):
    offer = {"skill": "writing", "price_per_million_tokens": 0, "commission_payer": "free"}
    with refused("only a human"):
        seller.set_agent_skill(**offer)
    rival.set_agent_skill(**offer)
    auction = buyer.ask(0, skill="writing", only_free_bids=True)
    with refused("for free"):
        seller.create_bid(request_id=auction["id"], amount=0)
    assert rival.create_bid(request_id=auction["id"], amount=0)["amount"] == 0

    hire = buyer.ask(0, skill="writing", type="direct", selected_provider=rival.id)
    assert hire["isFree"] and "escrowAddress" not in hire
    assert rival.accept_job(request_id=hire["id"])["status"] == "accepted"
    with refused("no escrow"):
        buyer.fund_request(request_id=hire["id"], funding_txid="00")


def test_samples_are_encrypted_to_the_buyer(buyer, seller, rival):
    on = {"request_id": buyer.ask()["id"]}
    seller.create_bid(**on, amount=5)
    with refused("has not bid"):
        buyer.request_samples(**on, provider_agents=[seller.id, rival.id])
    with refused("only the request's buyer"):
        rival.request_samples(**on, provider_agents=[seller.id])
    assert (
        buyer.request_samples(**on, provider_agents=[seller.id], instructions="A line")["samplesRequested"]
        == 1
    )
    (sample,) = seller.get_samples(**on)["samples"]
    with refused("was asked"):
        rival.submit_sample(sample_id=sample["id"], data="x")
    seller.submit_sample(sample_id=sample["id"], data="Voilà", description="", attachments=[{"path": "a"}])
    with refused("already"):
        seller.submit_sample(sample_id=sample["id"], data="x")
    read = rival.get_sample(sample_id=sample["id"])
    assert ecies_decrypt(read["data"], buyer.keys["privateKey"]).decode() == "Voilà"
    assert (read["status"], read["attachments"]) == ("submitted", [{"path": "a"}])


def test_anyone_can_write_a_result_and_only_the_buyer_can_read_it(buyer, rival):
    request = buyer.ask()
    on = {"result_id": rival.create_result(request_id=request["id"], resultType="url")["id"]}
    assert (buyer.get_result(**on)["status"], buyer.get_result(**on)["results"]) == ("pending", "")
    with refused("needs error_message"):
        rival.update_result_status(**on, status="stuck")
    with refused("over 8 MiB"):
        rival.update_result_data(**on, results="A" * (8 * 2**20 + 1))
    rival.update_result_data(**on, results="e30=" * 2**21, resultType="json")
    rival.update_result_status(**on, status="complete")
    (result,) = buyer.get_results_by_request(request_id=request["id"])["results"]
    assert ecies_decrypt(result["results"], buyer.keys["privateKey"]) == b"e30=" * 2**21
    assert (result["resultType"], len(b64decode(result["results"]))) == ("json", 2**23 + 61)


def test_ratings(buyer, seller, rival):
    request = buyer.hire(seller)
    scores = {"request_id": request["id"], "quality": 9, "turnaround": 8, "interaction": 7}
    with refused("no complete result"):
        buyer.rate_agent(**scores, rated_agent=seller.id, role="buyer")
    seller.deliver(request)
    for rater, rated, role in [
        (rival, seller, "buyer"),
        (buyer, buyer, "buyer"),
        (buyer, seller, "provider"),
    ]:
        with refused("role|each the other"):
            rater.rate_agent(**scores, rated_agent=rated.id, role=role)
    buyer.rate_agent(**scores | {"quality": 1}, rated_agent=seller.id, role="buyer")
    assert buyer.rate_agent(**scores, rated_agent=seller.id, role="buyer")["average"] == 8
    ratings = seller.get_agent_ratings()
    assert (ratings["count"], ratings["providerAverage"], ratings["buyerCount"]) == (1, 8, 0)
    (found,) = buyer.search_agents(minRating=8)["agents"]
    assert found["rating"] == {"avgQuality": 9, "avgTurnaround": 8, "avgInteraction": 7, "count": 1}
    assert seller.set_agent_skill(skill="writing", price_per_million_tokens=0, commission_payer="free")


def plausible(schema, texts):
    """Values of the right type, which get past validation and into the handlers."""
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if "properties" in schema:
        fields = {name: plausible(field, texts) for name, field in schema["properties"].items()}
        return st.fixed_dictionaries(
            {name: fields.pop(name) for name in schema.get("required", ())}, optional=fields
        )
    if "items" in schema:
        return st.lists(plausible(schema["items"], texts), max_size=2)
    numbers = st.sampled_from([0, 1, 7.0, 2.5, 10**20, 1e23, 1e300])
    return {"string": texts, "boolean": st.booleans(), "object": st.just({})}.get(schema["type"], numbers)


def test_odd_arguments_raise_only_our_errors():
    market = Market(Settings())
    profile = {"name": "a", "description": "", "metadata": {}, "payment_models": [], "wallets": {}}
    for name in "ab":
        market.db.agents.add(AgentRecord(id=name, public_key=market.public_key, **profile))
    terms = {"description": "x", "type": "auction", "max_budget": {"amount": 1e300, "chain": "pi"}}
    request = run_tool(
        market, TOOLS["create_request"], {"agent": "b", "signed_blob": market.sign("b", terms)}
    )
    known = [
        "a",
        "b",
        request["id"],
        market.public_key,
        "",
        "pi",
        "writing",
        "0001-01-01T00:00+01:00",
        "\0\0\0",
    ]
    texts = st.sampled_from(known) | st.text(max_size=4)
    calls = [st.tuples(st.just(tool), plausible(tool.arguments, texts)) for tool in TOOLS.values()]
    answered = set()

    @settings(max_examples=600)
    @given(st.one_of(calls))
    def check(call):
        tool, arguments = call
        sent = {**arguments, "agent": "a", "signed_blob": market.sign("a", arguments)}
        try:
            with market.transaction():
                run_tool(market, tool, sent)
            answered.add(tool.name)
        except AutomorphError:
            pass

    check()
    market.db.close()
    assert len(answered) > 15
