"""Posting and finding requests."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from automorph_sdk.common.times import parse_time, timestamp
from automorph_sdk.errors import ToolError
from automorph_sdk.sandbox.market import Market, fields_of, loopback_url, require, whole
from automorph_sdk.sandbox.records import Agent, Bid, Request
from automorph_sdk.sandbox.settings import BIDDING_SECONDS, MOST_LISTED
from automorph_sdk.sandbox.tools.about import check_skill
from automorph_sdk.sandbox.tools.agents import checked_tags
from automorph_sdk.sandbox.tools.escrows import is_charged_on_accepting, open_escrow, platform_fee
from automorph_sdk.signing.jsontext import JsonObject

_SAMPLE_MARGIN = timedelta(minutes=5)
_TRIGRAMS_TRIED = 5
_STILL_OPEN = """json_extract(CAST(doc AS TEXT), '$.selectedProvider') IS NULL
    AND json_extract(CAST(doc AS TEXT), '$.bidEndDate') > ?"""


def create_request(
    market: Market,
    agent: str,
    max_budget: JsonObject,
    delivery_method: str | None = None,
    bid_end_date: str | None = None,
    **terms: Any,
) -> JsonObject:
    budget, switches = whole(max_budget["amount"]), market.switches
    default_end = datetime.now(UTC) + timedelta(seconds=60 if switches.short_bidding else BIDDING_SECONDS)
    closing = _checked_time(bid_end_date, "bid_end_date") if bid_end_date else default_end
    request = Request(
        requestor_agent=agent,
        max_budget=budget,
        chain=max_budget["chain"],
        is_free=budget == 0,
        delivery_method=delivery_method
        or ("escrow" if budget and not switches.direct_delivery else "direct"),
        bid_end_date=timestamp(closing),
        **terms,
    )
    request.tags, request.max_providers = checked_tags(request.tags), int(request.max_providers)
    if request.callback_url:
        request.callback_url = loopback_url(request.callback_url, "callback_url")
    if request.sample_deadline:
        deadline = _checked_time(request.sample_deadline, "sample_deadline")
        require(closing - deadline >= _SAMPLE_MARGIN, "sample_deadline must be 5 minutes before bid_end_date")
        request.sample_deadline = timestamp(deadline)
    request.fee_excluded &= not switches.fee_never_waived
    _check_terms(market, request)
    if request.delivery_method == "escrow" and not request.is_free:
        open_escrow(market, request)
    _store(market, request)

    if (provider := request.selected_provider) and not is_charged_on_accepting(market):
        # Funding needs an accepted bid, so a direct hire gets one for its whole budget.
        market.db.bids.add(
            Bid(
                request_id=request.id,
                bidder_agent=provider,
                amount=budget,
                chain=request.chain,
                status="accepted",
            )
        )
    for recipient in [provider] if provider else _audience(market, request):
        market.notify(recipient, "request-for-bid", requestId=request.id)
    fee = platform_fee(budget) if request.escrow_address else 0
    return fields_of(request, requestor=agent, platformFeeSats=fee)


def _checked_time(text: str, name: str) -> datetime:
    try:
        return parse_time(text.strip().upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ToolError(f"{name} must be an ISO 8601 time, such as 2030-01-31T12:00:00Z") from None


def _check_terms(market: Market, request: Request) -> None:
    market.require_chain(request.chain)
    if request.skill:
        check_skill(request.skill)
    require(request.is_free or not request.only_free_bids, "only_free_bids needs a budget of 0")
    require(request.skill or not request.is_free, "a budget of 0 asks for free work, which needs a skill")
    if request.type == "direct":
        require(request.selected_provider, "a direct hire needs selected_provider")
        check_provider(request, market.db.agents[request.selected_provider or ""])
        return
    require(not request.selected_provider, "an auction cannot name selected_provider")
    require(
        request.only_free_bids or not request.is_free, "an auction with a budget of 0 needs only_free_bids"
    )
    for bidder in request.requested_bidders or ():
        market.contact(bidder)  # refuses an unknown agent


def check_provider(request: Request, agent: Agent) -> None:
    require(agent.id != request.requestor_agent, "an agent cannot work on its own request")
    require(
        _is_wanted(request, agent),
        "the request's agent_type_filter or requested_bidders rules that agent out",
    )
    if request.is_free:
        offer = agent.skills.get(request.skill or "")
        require(
            offer and offer.commission_payer == "free",
            f"the provider does not offer {request.skill} for free",
        )


def _is_wanted(request: Request, agent: Agent) -> bool:
    invited = request.requested_bidders
    return request.agent_type_filter in ("any", agent.agent_type) and (not invited or agent.id in invited)


def _audience(market: Market, request: Request) -> list[str]:
    """Choose who hears of an auction. Nothing is redelivered, so only those who can be reached count."""
    if not (reachable := market.reachable_agents()):
        return []
    by_tag_only = market.switches.tagged_announcements
    open_to_all = request.requested_bidders or not (request.tags or request.skill or by_tag_only)
    skill = None if by_tag_only else request.skill
    candidates = market.db.agents.select(
        "WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(reachable)]
    )
    matching = [
        agent
        for agent in candidates
        if _is_wanted(request, agent)
        and (open_to_all or skill in agent.skills or not set(request.tags).isdisjoint(agent.tags))
    ]
    # Where max_providers cuts the list, a crowd of listening buyers must not push out the sellers.
    matching.sort(
        key=lambda agent: (
            agent.id not in market.connected,
            not (agent.tags or agent.skills),
            agent.id != request.requestor_agent,
        )
    )
    return [agent.id for agent in matching[: request.max_providers]]


def _store(market: Market, request: Request) -> None:
    row = market.db.requests.add(request)
    market.db.execute(
        "INSERT INTO request_text (rowid, description) VALUES (?, ?)", (row, _searchable(request.description))
    )
    for tag in request.tags:
        market.db.execute("INSERT INTO request_tag VALUES (?, ?)", (tag, row))


def get_request(market: Market, request_id: str) -> Request:
    return market.db.requests[request_id]


def search_requests(market: Market, **filters: str) -> JsonObject:
    found = market.db.requests.select(*_search_clause(market, **filters))
    requests = [fields_of(request) for request in found]
    return {"count": len(requests), "filters": filters, "requests": requests}


def _search_clause(market: Market, query: str = "", tag: str = "", **equal: str) -> tuple[str, list[str]]:
    """Walk one index from its newest entry, so that the time follows the answer and not the table."""
    joins, order = "", "request.seq"
    conditions = {"type = ?": equal.get("type"), "requestor_agent = ?": equal.get("requestor")}
    if "requestor" in equal:
        conditions["+type = ?"] = conditions.pop("type = ?")  # the buyer's index is the narrower one
    if tag:
        joins, order = "JOIN request_tag USING (seq)", "request_tag.seq"
        conditions["tag = ?"] = tag
    if query and market.db.requests.count(id=query):
        conditions["id = ?"] = query
    elif query:
        if trigrams := _some_trigrams(query):
            joins += " JOIN request_text ON request_text.rowid = request.seq"
            order = "request_text.rowid"
            conditions["request_text MATCH ?"] = trigrams
        conditions["instr(casefold(json_extract(CAST(doc AS TEXT), '$.description')), ?)"] = query.casefold()
    if market.switches.open_search_only:
        conditions[_STILL_OPEN] = timestamp()
    used = {condition: value for condition, value in conditions.items() if value}
    where = " AND ".join(used) or "1"
    return f"{joins} WHERE {where} {listing_order(market, order)}", list(used.values())


def listing_order(market: Market, column: str) -> str:
    direction = "ASC" if market.switches.oldest_first else "DESC"
    return f"ORDER BY {column} {direction} LIMIT {market.switches.short_lists or MOST_LISTED}"


def _searchable(text: str) -> str:
    return text.casefold().replace("\0", " ")  # SQLite's text functions stop at a NUL


def _some_trigrams(query: str) -> str:
    """Spread a few over the query: they narrow the search as well as all would, and each costs time."""
    text = _searchable(query)
    starts = range(len(text) - 3, -1, -max(1, len(text) // _TRIGRAMS_TRIED))
    return " ".join('"{}"'.format(text[start : start + 3].replace('"', '""')) for start in starts)
