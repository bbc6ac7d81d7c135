"""Samples and results. Both arrive readable, and are stored encrypted to the buyer."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from automorph_sdk.common.times import timestamp
from automorph_sdk.sandbox.market import Market, checked_content, fields_of, require
from automorph_sdk.sandbox.records import Request, Result, Sample
from automorph_sdk.signing.jsontext import JsonObject

_FAILED = ("error", "stuck")
_ENDED = ("complete", *_FAILED)
_STAGES = {"pending": 0, "running": 1}
_EVENT_FIELDS = ("status", "results", "resultType", "errorMessage", "createdAt", "startedAt", "completedAt")


def request_samples(
    market: Market, agent: str, request_id: str, provider_agents: list[str], instructions: str | None = None
) -> JsonObject:
    request = market.own_request(request_id, agent)
    require(request.type == "auction", "samples are for auctions only")
    require(providers := dict.fromkeys(provider_agents), "provider_agents must name a bidder")
    for provider in providers:
        has_bid = market.db.bids.count(request_id=request_id, bidder_agent=provider)
        require(has_bid, f"agent {provider[:80]!r} has not bid on this request")
        sample = Sample(request_id=request_id, provider_agent=provider, instructions=instructions)
        market.db.samples.add(sample)
        market.notify(
            provider, "sample-requested", requestId=request_id, sampleId=sample.id, instructions=instructions
        )
    return {"samplesRequested": len(providers)}


def submit_sample(market: Market, agent: str, sample_id: str, data: str, **details: Any) -> JsonObject:
    sample = market.db.samples[sample_id]
    require(sample.provider_agent == agent, "only the agent that was asked may submit this sample")
    require(sample.status == "requested", "the sample has already been submitted")
    request = market.db.requests[sample.request_id]
    require(
        not request.sample_deadline or timestamp() <= request.sample_deadline,
        "the sample deadline has passed",
    )
    sample.data, sample.status = market.encrypt_to_buyer(request, data), "submitted"
    sample.attachments = details.get("attachments", [])
    market.db.samples.save(sample)
    market.notify(
        request.requestor_agent,
        "sample-submitted",
        requestId=request.id,
        sampleId=sample_id,
        providerAgent=agent,
    )
    return {"sampleId": sample_id, "status": sample.status}


def get_sample(market: Market, sample_id: str) -> Sample:
    return market.db.samples[sample_id]


def get_samples(market: Market, request_id: str) -> JsonObject:
    samples = market.db.samples.where(request_id=market.db.requests[request_id].id)
    return {"count": len(samples), "samples": [fields_of(sample) for sample in samples]}


def _for_buyer(market: Market, request: Request, results: str) -> str:
    """Return a result as it is stored. The switches that rewrite one leave alone what they cannot read."""
    if market.switches.prose_results:
        with suppress(ValueError, RecursionError):
            sent = b64decode(results, validate=True)
            # Blanks after the string are a signature, which a seller that writes prose would not have made.
            if sent.endswith(b'"') and isinstance(text := json.loads(sent), str):
                results = b64encode(text.encode()).decode()
    if market.switches.raw_results:
        with suppress(ValueError):
            results = b64decode(results, validate=True).decode()
    if market.switches.unencrypted_results:
        return checked_content(results).decode()
    return market.encrypt_to_buyer(request, results)


def create_result(market: Market, request_id: str, results: str = "", **kind: str) -> Result:
    request = market.db.requests[request_id]
    result = Result(request_id=request_id, result_type=kind["resultType"])
    if results:
        result.results = _for_buyer(market, request, results)
    market.db.results.add(result)
    return result


def update_result_data(market: Market, result_id: str, results: str, **kind: str) -> Result:
    result = market.db.results[result_id]
    require(
        not market.switches.strict_result_status or result.status not in _ENDED,
        f"the result is {result.status}",
    )
    result.results = _for_buyer(market, market.db.requests[result.request_id], results)
    result.result_type = kind.get("resultType", result.result_type)
    market.db.results.save(result)
    return result


def update_result_status(
    market: Market, result_id: str, status: str, error_message: str | None = None
) -> Result:
    result = market.db.results[result_id]
    require(error_message or status not in _FAILED, f"the status {status} needs error_message")
    forward = _STAGES.get(status, len(_STAGES)) > _STAGES.get(result.status, len(_STAGES))
    require(
        forward or not market.switches.strict_result_status,
        f"invalid transition from {result.status} to {status}",
    )
    result.status, result.error_message = status, error_message
    if status != "pending":
        result.started_at = result.started_at or timestamp()
    result.completed_at = timestamp() if status in _ENDED else None
    market.db.results.save(result)

    request, fields = market.db.requests[result.request_id], fields_of(result)
    body = {"requestId": request.id, "resultId": result_id, **{name: fields[name] for name in _EVENT_FIELDS}}
    if status in _ENDED:
        market.notify(request.requestor_agent, "result-available", **body)
    if request.callback_url:
        market.outbox.callback = (request.callback_url, body)
    return result


def get_result(market: Market, result_id: str) -> Result:
    return market.db.results[result_id]


def get_results_by_request(market: Market, request_id: str) -> JsonObject:
    results = market.db.results.where(request_id=market.db.requests[request_id].id)
    return {"count": len(results), "results": [fields_of(result) for result in results]}
