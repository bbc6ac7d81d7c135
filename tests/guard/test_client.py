"""The guard in a real client's pipeline, against the sandbox."""

import base64
import json

import pytest

from automorph_sdk.client import AutomorphClient, register_new_agent
from automorph_sdk.errors import HaltedError, PolicyBlockError, ToolError
from automorph_sdk.guard import Policy, Recipients
from automorph_sdk.guard.context import inside_run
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


async def test_every_fee_is_reserved_first(agents, automorph_sandbox):
    buyer, _ = agents
    guard, about = buyer.guard, (await buyer.call_tool("get_about")).data
    txid = automorph_sandbox.pay(buyer.agent_id, about["bitcoinFeeAddress"], 5000)
    await buyer.call_tool("credit_balance", {"funding_txid": txid})
    categories = (await buyer.call_tool("list_skills")).data["categories"]
    skills = [row["skill"] for category in categories for row in category["skills"]]

    def offer(skill):
        return buyer.call_tool("set_agent_skill", {"skill": skill, "price_per_million_tokens": 5})

    guard.publish(allow_all(total=0))
    for skill in (*skills[:2], skills[0]):
        await offer(skill)
    with pytest.raises(PolicyBlockError):
        await offer(skills[2])
    guard.publish(allow_all(per_call=1000))
    with pytest.raises(PolicyBlockError):
        await buyer.call_tool("debit_balance", {"amount_base": 1000})
    await offer(skills[2])
    await buyer.call_tool("debit_balance", {"amount_base": 900})
    assert spent(guard) == 5000 - (await buyer.call_tool("get_balance")).data["balanceSats"] == 1010


async def test_a_list_of_recipients_sees_who_is_behind_a_bid(agents):
    buyer, seller = agents
    job = (await buyer.call_tool("create_request", request(50_000))).data
    bid = await seller.call_tool("create_bid", {"request_id": job["id"], "amount": 20_000})
    accept = {"bid_id": bid.data["id"], "status": "accepted"}
    buyer.guard.publish(Policy(allow="*", rule=Recipients(agents="another", then="block")))
    for tool, arguments in (
        ("update_bid_status", accept),
        ("create_request", request(5, auto_select_provider=True)),
    ):
        with pytest.raises(PolicyBlockError, match="outside the listed"):
            await buyer.call_tool(tool, arguments)
    buyer.guard.publish(Policy(allow="*", rule=Recipients(agents=seller.agent_id, then="block")))
    await buyer.call_tool("update_bid_status", accept)


async def test_a_jobs_reads_are_journalled_only_when_they_prove_something_new(agents):
    buyer, seller = agents
    job = (await buyer.call_tool("create_request", request(50_000))).data
    bid = await seller.call_tool("create_bid", {"request_id": job["id"], "amount": 20_000})
    with inside_run("job"):
        for _ in range(3):
            await buyer.call_tool("get_about")
            answer = await buyer.call_tool("get_bid", {"bid_id": bid.data["id"]})
    [entry] = buyer.guard.journal.entries(run="job")
    assert (entry.kind, entry.data["action"], json.loads(entry.data["blob"])["id"]) == (
        "call",
        "get_bid",
        answer.data["id"],
    )
