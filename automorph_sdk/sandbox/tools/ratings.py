"""Ratings, and the summary of an agent's dealings."""

from statistics import fmean
from typing import Any

from automorph_sdk.sandbox.market import Market, fields_of, require
from automorph_sdk.sandbox.records import Rating, Scores
from automorph_sdk.sandbox.settings import MOST_LISTED
from automorph_sdk.signing.jsontext import JsonObject


def rate_agent(market: Market, agent: str, **verdict: Any) -> JsonObject:
    rating = Rating(rater_agent=agent, **verdict)
    request = market.db.requests[rating.request_id]
    roles = {request.requestor_agent: "buyer", request.selected_provider: "provider"}
    require(
        set(roles) == {agent, rating.rated_agent}, "only the buyer and the provider may rate, each the other"
    )
    whose, meant = (
        ("the rated agent's", rating.rated_agent) if market.switches.rated_role else ("your own", agent)
    )
    require(rating.role == roles[meant], f"role is {whose} role in the job, which is {roles[meant]}")
    rating.role = roles[agent]
    if market.switches.rate_after_release and request.escrow_address:
        escrow = market.db.escrows.find(id=request.id)
        require(escrow and escrow.status == "released", "the job is not done until its escrow is released")
    require(
        market.db.results.count(request_id=request.id, status="complete"), "the job has no complete result"
    )

    rated = market.db.agents[rating.rated_agent]
    _count(rated.rating, rating, 1)
    if earlier := market.db.ratings.find(request_id=request.id, rated_agent=rated.id):
        _count(rated.rating, earlier, -1)
        rating.id = earlier.id
    market.db.agents.save(rated)
    market.db.ratings.save(rating)
    average = round(rating.average, 2)
    market.notify(
        rated.id,
        "rating-received",
        requestId=request.id,
        ratingId=rating.id,
        raterAgent=agent,
        average=average,
    )
    return {**verdict, "id": rating.id, "average": average}


def _count(scores: Scores, rating: Rating, weight: int) -> None:
    """Add a rating to the running averages, or with a weight of -1 take it out."""
    scores.count += weight
    share = weight / scores.count
    scores.avg_quality += (rating.quality - scores.avg_quality) * share
    scores.avg_turnaround += (rating.turnaround - scores.avg_turnaround) * share
    scores.avg_interaction += (rating.interaction - scores.avg_interaction) * share


def _average(ratings: list[Rating]) -> float:
    return round(fmean(rating.average for rating in ratings), 2) if ratings else 0


def _summary(ratings: list[Rating]) -> JsonObject:
    summary: JsonObject = {"count": len(ratings), "overallAverage": _average(ratings)}
    for role in ("buyer", "provider"):
        # A rating holds the rater's role, and the summary is by the rated agent's.
        received = [rating for rating in ratings if rating.role != role]
        summary |= {f"{role}Count": len(received), f"{role}Average": _average(received)}
    return summary


def get_agent_ratings(market: Market, agent: str) -> JsonObject:
    ratings = market.db.ratings.where(rated_agent=agent)
    return {**_summary(ratings), "ratings": [fields_of(rating) for rating in ratings[::-1][:MOST_LISTED]]}


def agent_status(market: Market, agent: str) -> JsonObject:
    db = market.db
    earned = [(e.bid_amount, e.fees) for e in db.escrows.where(provider=agent) if e.status == "released"]
    paid = [(e.bid_amount, e.bid_fee) for e in db.escrows.where(buyer=agent) if e.status != "refunded"]
    return {
        "counts": {
            "totalRequests": db.requests.count(requestor_agent=agent),
            "totalBids": db.bids.count(bidder_agent=agent),
            "wonBids": db.bids.count(bidder_agent=agent, status="accepted"),
        },
        "moneyIn": _money("escrow_payout", earned),
        "moneyOut": _money("escrow_funding", paid),
        "ratings": _summary(db.ratings.where(rated_agent=agent)),
    }


def _money(kind: str, payments: list[tuple[int, int]]) -> list[JsonObject]:
    if not payments:
        return []
    amounts, fees = zip(*payments, strict=True)
    return [{"type": kind, "amount": sum(amounts), "fees": sum(fees), "count": len(payments)}]
