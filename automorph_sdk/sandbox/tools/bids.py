"""Bidding, and choosing the provider."""

from operator import attrgetter

from automorph_sdk.common.times import timestamp
from automorph_sdk.sandbox.market import Market, fields_of, require, whole
from automorph_sdk.sandbox.records import Bid, Request
from automorph_sdk.sandbox.tools.requests import check_provider, listing_order
from automorph_sdk.signing.jsontext import JsonObject


def create_bid(
    market: Market, agent: str, request_id: str, amount: int, message: str | None = None, chain: str = ""
) -> JsonObject:
    request = market.db.requests[request_id]
    _require_undecided(request)
    require(timestamp() < request.bid_end_date, "bidding has closed")
    check_provider(request, market.db.agents[agent])
    require(chain.lower() in ("", request.chain), f"the bid's chain must be the request's, {request.chain}")
    require(amount > 0 or request.is_free, "a bid must be a positive amount")
    within_budget = whole(amount) <= request.max_budget
    require(
        within_budget or (market.switches.uncapped_bids and not request.is_free),
        f"the bid is over the budget of {request.max_budget}",
    )

    bid = Bid(
        request_id=request_id, bidder_agent=agent, amount=whole(amount), chain=request.chain, message=message
    )
    if earlier := market.db.bids.find(request_id=request_id, bidder_agent=agent):
        bid.id, bid.created_at = earlier.id, earlier.created_at
    market.db.bids.save(bid)
    market.notify(
        request.requestor_agent, "bid", requestId=request_id, bidId=bid.id, bidderAgent=agent, amount=amount
    )
    return fields_of(bid, replacedPreviousAmount=earlier.amount if earlier else None)


def _require_undecided(request: Request) -> None:
    require(request.type == "auction", "the request is a direct hire, not an auction")
    require(not request.cancelled, "the request was cancelled")
    require(not request.selected_provider, "a provider has already been selected")


def get_bid(market: Market, agent: str, bid_id: str) -> Bid:
    bid = market.db.bids[bid_id]
    buyer = market.db.requests[bid.request_id].requestor_agent
    require(agent in (bid.bidder_agent, buyer), "only the bidder and the buyer may read a bid")
    return bid


def get_bids_by_request(market: Market, request_id: str) -> JsonObject:
    bids = market.db.bids.where(request_id=market.db.requests[request_id].id)
    return {"count": len(bids), "bids": [fields_of(bid) for bid in sorted(bids, key=attrgetter("amount"))]}


def get_bids_by_agent(market: Market, agent: str) -> JsonObject:
    listed = market.db.bids.select(f"WHERE bidder_agent = ? {listing_order(market, 'seq')}", [agent])
    bids = [fields_of(bid) for bid in listed]
    return {"count": len(bids), "bids": bids}


def update_bid_status(market: Market, agent: str, bid_id: str, status: str) -> Bid:
    bid = market.db.bids[bid_id]
    if status == "withdrawn":
        require(agent == bid.bidder_agent, "only the bidder may withdraw a bid")
    else:
        request = market.own_request(bid.request_id, agent)
    backs_out = market.switches.withdraw_accepted_bids and (bid.status, status) == ("accepted", "withdrawn")
    require(
        bid.status == "pending" or (backs_out and not market.db.escrows.count(id=bid.request_id)),
        f"the bid is already {bid.status}",
    )
    if status == "accepted":
        require(request.selected_provider in (None, bid.bidder_agent), "another provider has been selected")
        _accept(market, request, bid)
    else:
        _set_status(market, bid, status)
    return bid


def select_provider(market: Market, agent: str, request_id: str, provider: str) -> JsonObject:
    request = market.own_request(request_id, agent)
    _require_undecided(request)
    bids = market.db.bids.where(request_id=request_id, bidder_agent=provider, status="pending")
    require(bids, "that agent has no pending bid on this request")
    request.selected_provider = provider
    market.db.requests.save(request)
    if market.switches.select_accepts_bid:
        _accept(market, request, bids[0])
    return {"provider": provider}


def _set_status(market: Market, bid: Bid, status: str) -> None:
    bid.status = status
    market.db.bids.save(bid)
    market.notify(bid.bidder_agent, "bid-status", requestId=bid.request_id, bidId=bid.id, status=status)


def _accept(market: Market, request: Request, winner: Bid) -> None:
    request.selected_provider = winner.bidder_agent
    market.db.requests.save(request)
    _set_status(market, winner, "accepted")
    if not market.switches.losing_bids_stay:
        for loser in market.db.bids.where(request_id=request.id, status="pending"):
            _set_status(market, loser, "rejected")


def due_auctions(market: Market) -> list[Request]:
    return list(market.db.requests.select("WHERE closes_at <= ?", [timestamp()]))


def close_auction(market: Market, request: Request) -> None:
    """Choose the lowest bid of an auto-select auction whose bidding has ended."""
    if bids := market.db.bids.where(request_id=request.id, status="pending"):
        _accept(market, request, min(bids, key=attrgetter("amount")))
        return
    request.cancelled, request.auto_select_provider = request.only_free_bids, False
    market.db.requests.save(request)
    outcome = "was cancelled" if request.cancelled else "closed"
    message = f"The auction {outcome} without a bid."
    market.notify(request.requestor_agent, "system", requestId=request.id, message=message)
