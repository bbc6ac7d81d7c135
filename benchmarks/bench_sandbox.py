"""The sandbox with 100,000 requests stored, against itself when empty. Each runs as its own process."""

import os
import random
import tempfile
from contextlib import contextmanager
from pathlib import Path

import harness
from harness import Case, ours

STORED = 100_000
WORDS = ["".join(random.Random(seed).choices("etaoinshrdlucmfw", k=3 + seed % 7)) for seed in range(5000)]
BUDGET = {"amount": 50_000, "chain": "bitcoin"}


def fill(home, count):
    """Store requests from 100 buyers, each with a bid, through the tools' own handlers."""
    from automorph_sdk import generate_key_pair
    from automorph_sdk.sandbox import Settings
    from automorph_sdk.sandbox.market import Market
    from automorph_sdk.sandbox.records import Agent
    from automorph_sdk.sandbox.tools import HANDLERS

    market, chance = Market(Settings(Path(home, "sandbox"))), random.Random(1)
    profile = {"name": "earlier", "description": "", "metadata": {}, "payment_models": [], "wallets": {}}
    agents = [Agent(public_key=generate_key_pair()["publicKey"], **profile) for _ in range(100)]
    with market.transaction():
        for agent in agents:
            market.db.agents.add(agent)
        for _ in range(count):
            buyer, seller = chance.sample(agents, 2)
            request = HANDLERS["create_request"](
                market,
                buyer.id,
                {"amount": 50_000, "chain": "pi"},
                description=" ".join(chance.choices(WORDS, k=12)),
                type="auction",
                tags=chance.choices(WORDS[:50], k=2),
            )
            HANDLERS["create_bid"](market, seller.id, request["id"], 900)
    market.db.close()


@contextmanager
def sandbox_in(home):
    from automorph_sdk.common.sandbox_launcher import sandbox_url, stop_sandbox

    os.environ.update(AUTOMORPH_HOME=home, AUTOMORPH_SAMPLE_SELLERS="0")  # their bids would be timed too
    try:
        yield sandbox_url()
    finally:
        stop_sandbox()


async def calls(home, work):
    from automorph_sdk.client import register_new_agent
    from automorph_sdk.sandbox import SandboxControls

    with sandbox_in(home) as url:
        chain = SandboxControls(url)
        buyer, buyer_id, _ = await register_new_agent("buyer", url)
        seller, *_ = await register_new_agent("seller", url)
        fee_address = (await buyer.get_about()).bitcoinFeeAddress

        def post(description="Build a scraper", **terms):
            return buyer.create_request(description=description, type="auction", max_budget=BUDGET, **terms)

        async def job():
            request = await post()
            on = {"request_id": request.id}
            await seller.get_request(**on)
            bid = await seller.create_bid(**on, amount=40_000)
            await buyer.get_bids_by_request(**on)
            await buyer.update_bid_status(bid_id=bid.id, status="accepted")
            funding = chain.pay(buyer_id, request.escrowAddress, 40_000)
            fee = chain.pay(buyer_id, fee_address, 1000)
            await buyer.fund_request(**on, funding_txid=funding, bid_fee_txid=fee)
            await seller.get_escrow_info(**on)
            result = await seller.create_result(**on, resultType="json", results="e30=")
            await seller.update_result_status(result_id=result.id, status="complete")
            await buyer.get_result(result_id=result.id)
            await buyer.release_escrow(**on)
            scores = {"quality": 9, "turnaround": 9, "interaction": 9}
            await buyer.rate_agent(**on, rated_agent=seller.agent_id, role="buyer", **scores)

        # Each search has the same one match in both sandboxes.
        phrase = " ".join(random.choices(WORDS, k=3))
        wanted = await post(phrase, tags=[buyer_id])
        async with buyer, seller:
            yield {
                "create_request": post,
                "get_request": lambda: buyer.get_request(request_id=wanted.id),
                "search by text": lambda: buyer.search_requests(query=phrase),
                "search by tag": lambda: buyer.search_requests(tag=buyer_id),
                "search by buyer": lambda: buyer.search_requests(requestor=buyer_id),
                "a job's 14 calls": job,
            }[work]


def start_and_stop(home):
    def work():
        with sandbox_in(home):
            pass

    yield work


def cases():
    with tempfile.TemporaryDirectory() as full:
        fill(full, STORED)
        works = ["get_request", "search by text", "search by tag", "search by buyer", "create_request"]
        for function, *work in [(start_and_stop,), *((calls, work) for work in [*works, "a job's 14 calls"])]:
            with tempfile.TemporaryDirectory() as empty:
                yield Case(
                    f"sandbox with {STORED:,} requests: {work[0] if work else 'start and stop'}",
                    ours(function, full, *work),
                    [(ours(function, empty, *work, name="empty"), 1 / 2)],
                    clock="wall",
                )


if __name__ == "__main__":
    harness.main(cases)
