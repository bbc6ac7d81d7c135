"""The command line and the gateway at a marketplace with no play wallet, where a person's own one pays."""

import json
import re
from decimal import Decimal

import pytest
from mcp import Client, StdioServerParameters

from automorph_sdk.client import register_new_agent
from automorph_sdk.ptlc import payout_address
from tests.jobs.proxy import Proxy
from tests.jobs.support import FEE, PAYOUT, PRICE
from tests.support.cli import automorph_json, host_entry, run, typed

HIRE = ("hire", "a task", "--budget", "50000", "--window", "0")
PAY, TXID, RELEASE = "Pay 10,000 sats, plus a fee", "Transaction id", "Release 10,000 sats"
WALLET = """
from automorph_sdk.sandbox import SandboxControls

class Wallet:
    def pay(self, payment):
        return SandboxControls({url!r}).pay(payment.payer, payment.address, payment.amount)
"""


@pytest.fixture
async def buyer(world):
    market = await world.enter_async_context(Proxy(world.sandbox.url, hides_play_chain=True))
    client, _, _ = await register_new_agent("buyer", market.url, profile="default")
    world.push_async_callback(client.close)
    return client


@pytest.fixture
async def seller(world):
    return (await world.seller()).client


@pytest.fixture
def pay_the_link(world, buyer):
    """What a person's wallet does with the last BIP 21 link on the screen."""

    def pay(screen):
        address, coins = re.findall(r"bitcoin:(\w+)\?amount=([\d.]+)", screen)[-1]
        return world.sandbox.pay(buyer.agent_id, address, int(Decimal(coins).scaleb(8)))

    return pay


async def test_a_person_pays_both_links_and_yes_does_not_release(world, buyer, seller, pay_the_link):
    assert "takes a terminal" in (await run(*HIRE, "--yes", code=2)).stderr
    pasted = (TXID, lambda screen: f" {pay_the_link(screen).upper()} ")
    code, screen = await typed((*HIRE, "--yes"), (TXID, "done"), pasted, pasted, (RELEASE, "y"))
    assert code == 0 and "64 hexadecimal digits" in screen and RELEASE in screen and "█" in screen
    assert (world.gain(buyer), world.gain(seller)) == (-PRICE - FEE, PAYOUT)


async def test_ctrl_c_after_paying_leads_to_a_question_and_no_second_link(world, buyer, seller, pay_the_link):
    code, screen = await typed(HIRE, (PAY, "y"), (TXID, pay_the_link), (TXID, None))
    txid, (job,) = pay_the_link(screen), automorph_json("jobs")
    assert code == 130 and "may have been paid" in (await run("jobs", "resume", job["id"], code=13)).stderr

    code, screen = await typed(("jobs", "resume", job["id"]), (TXID, txid), (RELEASE, "y"))
    assert code == 0 and "been paid already?" in screen and "bitcoin:" not in screen
    assert (world.gain(buyer), world.gain(seller)) == (-PRICE - FEE, PAYOUT)


async def test_a_rejected_result_gives_a_refund_to_broadcast(world, buyer, seller, pay_the_link):
    pasted = (TXID, pay_the_link)
    code, _ = await typed(HIRE, (PAY, "y"), pasted, pasted, (RELEASE, "n"))
    (job,) = automorph_json("jobs")
    assert (code, job["state"]) == (13, "refund_due")

    address = payout_address(buyer.identity.public_key, "regtest")
    refund = json.loads((await run("jobs", "refund", job["id"], "--to", address, "--json")).stdout)
    world.sandbox.advance(144)
    world.sandbox.broadcast(refund["txHex"])
    await run("jobs", "refund", job["id"], "--sent")
    assert automorph_json("jobs")[0]["state"] == "refunded"
    assert (world.gain(buyer), world.gain(seller)) == (-FEE - refund["fee"], 0)


def gateway(*options, **environment):
    return Client(StdioServerParameters(**host_entry(*options, **environment)))


async def approved(model, name, **arguments):
    asked = (await model.call_tool(name, arguments)).structured_content
    await run("approvals", "approve", asked["approval_id"])
    return (await model.call_tool(name, arguments)).structured_content


def direct_hire(seller):
    return {"task": "a task", "budget": PRICE, "provider": seller.agent_id}


async def test_the_gateway_pays_with_its_wallet_and_names_no_refund_address(world, buyer, seller, tmp_path):
    (tmp_path / "mine.py").write_text(WALLET.format(url=world.sandbox.url))
    async with gateway("--wallet", "mine:Wallet", PYTHONPATH=str(tmp_path)) as model:
        job = await approved(model, "hire", **direct_hire(seller))
        assert job["result"] == {"untrusted": "A TASK"}
        await approved(model, "judge_job", job_id=job["job_id"], digest=job["digest"], accept=True)
        assert (world.gain(buyer), world.gain(seller)) == (-PRICE - FEE, PAYOUT)

        job = await approved(model, "hire", **direct_hire(seller))
        await model.call_tool(
            "judge_job", {"job_id": job["job_id"], "digest": job["digest"], "accept": False}
        )
        refused = await model.call_tool("cancel_job", {"job_id": job["job_id"]})
    assert (refused.structured_content["error"]["code"], world.gain(seller)) == ("needs_person", PAYOUT)


async def test_with_no_wallet_the_gateway_leaves_paying_to_a_person(world, buyer, seller, pay_the_link):
    async with gateway() as model:
        stopped = await approved(model, "hire", **direct_hire(seller))
    assert (stopped["error"]["code"], world.gain(buyer)) == ("no_wallet", 0)

    words = re.search(r"`automorph (jobs resume .*?)`", stopped["error"]["hint"])[1].split()
    code, _ = await typed(words, (PAY, "y"), (TXID, pay_the_link), (TXID, pay_the_link), (RELEASE, "y"))
    assert (code, world.gain(buyer), world.gain(seller)) == (0, -PRICE - FEE, PAYOUT)
