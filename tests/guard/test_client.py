"""The guard in a real client's pipeline, against the sandbox."""

import base64

import pytest

from automorph_sdk.client import AutomorphClient, register_new_agent
from automorph_sdk.errors import HaltedError, PolicyBlockError, ToolError
from tests.guard.helpers import allow_all, spent


@pytest.fixture
async def agents(automorph_sandbox, guards, store_url):
    first, _, _ = await register_new_agent("buyer", automorph_sandbox.url)
    await first.close()
    seller, _, _ = await register_new_agent("seller", automorph_sandbox.url)
    guard = guards(allow_all(total=60_000), store_url)
    async with seller, AutomorphClient(automorph_sandbox.url, first.identity, guard=guard) as buyer:
        yield buyer, seller


def request(amount, **more):
    return {
        "description": "Work",
        "type": "auction",
        "max_budget": {"amount": amount, "chain": "bitcoin"},
    } | more


async def test_a_whole_job_costs_its_bid_and_fee(agents, automorph_sandbox):
    buyer, seller = agents
    job = (await buyer.call_tool("create_request", request(50_000))).data
    assert spent(buyer.guard) == 50_000
    bid = await seller.call_tool("create_bid", {"request_id": job["id"], "amount": 20_000})
    await buyer.call_tool("update_bid_status", {"bid_id": bid.data["id"], "status": "accepted"})
    fee_address = (await buyer.call_tool("get_about")).data["bitcoinFeeAddress"]
    funding = {"request_id": job["id"]}
    for field, address, amount in (
        ("funding_txid", job["escrowAddress"], 20_000),
        ("bid_fee_txid", fee_address, 1000),
    ):
        async with await buyer.guard.admit_async("pay", spend=(amount, "bitcoin"), job=job["id"]):
            funding[field] = automorph_sandbox.pay(buyer.agent_id, address, amount)
    await buyer.call_tool("fund_request", funding)
    delivery = {"request_id": job["id"], "resultType": "json", "results": base64.b64encode(b"1").decode()}
    result = (await seller.call_tool("create_result", delivery)).data
    await seller.call_tool("update_result_status", {"result_id": result["id"], "status": "complete"})
    await buyer.call_tool("release_escrow", {"request_id": job["id"]})
    assert spent(buyer.guard) == 21_000
    assert buyer.guard.budgets.reservations() == []


async def test_a_refused_call_reaches_no_server(agents):
    buyer, _ = agents
    with pytest.raises(PolicyBlockError):
        await buyer.call_tool("create_request", request(60_001))
    with pytest.raises(PolicyBlockError):
        await buyer.call_raw("create_request", request(60_001), signed_input=True)
    with pytest.raises(PolicyBlockError):
        await buyer.call_tool("create_request", request(5, description=buyer.identity.private_key))
    with pytest.raises(ToolError):
        await buyer.call_tool("create_request", request(5, type="direct", selected_provider="nobody"))
    buyer.guard.halt()
    with pytest.raises(HaltedError):
        await buyer.call_raw("a_newer_tool", {})
    assert (await buyer.call_tool("search_requests")).data["requests"] == []
    assert spent(buyer.guard) == 0
