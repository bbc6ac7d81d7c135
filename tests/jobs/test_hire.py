"""The buyer's side, against real sellers and hand-made ones."""

import asyncio
import re
import sys
from unittest.mock import MagicMock

import pytest

from automorph_sdk import InvalidArgumentsError, JobError
from automorph_sdk.client import AutomorphClient, SyncAutomorphClient, register_new_agent
from automorph_sdk.jobs import Job, JobStore, SyncJob, hire, hire_sync, sandbox_wallet
from automorph_sdk.jobs.buyer import terms
from automorph_sdk.pubsub import encode_result
from tests.jobs.support import (
    FEE,
    PAYOUT,
    PRICE,
    PlainWallet,
    accept,
    call,
    post_result,
    steps,
)
from tests.support.waiting import until


async def test_a_checked_result_is_paid_for_and_rated_only_when_asked(world, buyer):
    seller = await world.seller()
    job = await hire(buyer, " a task\n", budget=50_000, check=lambda text: text == "A TASK", window=0)
    assert (job.state, job.price, job.result) == ("released", PRICE, "A TASK")
    assert steps(job) == ["posted", "chosen", "paid", "locked", "delivered", "released"]
    assert (world.gain(buyer), world.gain(seller.client)) == (-PRICE - FEE, PAYOUT)
    assert (await call(seller.client, "get_agent_ratings"))["providerCount"] == 0
    await job.rate(3, 4, 5)
    assert (await call(seller.client, "get_agent_ratings"))["providerAverage"] == 4


async def test_without_a_check_nothing_is_released_until_a_verdict(world, buyer):
    seller = await world.seller()
    job = await hire(buyer, "a task", budget=50_000, window=0)
    await job.run()
    assert (job.state, job.actions, world.gain(seller.client)) == ("delivered", ("release", "reject"), 0)
    await job.release()
    assert world.gain(seller.client) == PAYOUT
    with pytest.raises(JobError, match="is released, where release is not valid"):
        await job.release()


async def test_the_cheapest_bid_wins_unless_a_function_chooses(world, buyer):
    sellers = [
        await world.seller(
            price=price, offer={"message": f"m{price}", "sample": lambda task: task.instructions}
        )
        for price in (9000, 7000)
    ]
    job = await Job.create(buyer, "a task", budget=50_000, samples="show me")
    await job.post()

    async def sampled():
        bids = await job.gather(wait=0)
        return len([bid for bid in bids if bid.sample]) == 2

    await until(sampled)
    assert (await job.run(check=accept)).record.provider == sellers[1].client.agent_id
    await job.rate(10, 10, 10)

    seen = []
    job = await Job.create(world.twin(buyer), "a task", budget=50_000, samples="show me", window=0)
    await job.post()
    await until(sampled)
    await job.run(choose=lambda bids: seen.extend(bids) or bids[-1])
    assert [(bid.amount, bid.message, bid.rating, bid.ratings, bid.sample) for bid in seen] == [
        (7000, "m7000", 10, 1, "show me"),
        (9000, "m9000", None, 0, "show me"),
    ]
    assert job.price == 9000


async def test_a_direct_hire_costs_the_sellers_price(world, buyer):
    seller = await world.seller(price=500)
    job = await hire(buyer, "a task", budget=PRICE, provider=seller.client.agent_id.upper(), check=accept)
    assert (job.state, job.price, world.gain(buyer)) == ("released", 500, -500 - FEE)


@pytest.mark.parametrize("direct", [False, True])
async def test_free_work_moves_no_money(world, buyer, direct):
    human = await world.agent("volunteer", agent_type="human")
    await world.seller(client=human, skill="writing", price=0)
    provider = human.agent_id if direct else None
    job = await hire(buyer, "a task", budget=0, skill="writing", provider=provider, check=accept, window=0)
    assert (job.state, job.result, job.price, world.gain(buyer)) == ("released", "A TASK", 0, 0)


@pytest.mark.parametrize("chain", ["ethereum", "pi"])
async def test_other_chains(world, buyer, chain):
    price = 10**18 if chain == "ethereum" else PRICE
    seller = await world.seller(price=price, offer={"chain": chain})
    before = world.sandbox.balance(seller.client.agent_id, chain)
    await hire(buyer, "a task", budget=2 * price, chain=chain.title(), check=accept, window=0)
    assert world.sandbox.balance(seller.client.agent_id, chain) - before == price * 975 // 1000


async def test_choosing_nobody_cancels(world, buyer):
    await world.seller()
    with pytest.raises(JobError, match="no bid was chosen") as raised:
        await hire(buyer, "a task", budget=50_000, window=0, choose=lambda bids: None)
    assert (raised.value.code, raised.value.job.state, world.gain(buyer)) == ("no_bids", "cancelled", 0)


async def test_with_no_bid_the_job_is_cancelled(buyer, monkeypatch):
    monkeypatch.setitem(terms._SANDBOX_LIMITS, "first_bid", 0.05)
    with pytest.raises(JobError, match="nobody bid"):
        await hire(buyer, "a task", budget=50_000, window=0)
    assert await Job.unfinished(buyer) == []


async def test_a_missing_result_leads_to_the_refund(world, buyer, funded):
    job = await funded(timeout=0)
    await job.run(check=accept)
    assert (job.state, job.result, job.record.refund_matures) == ("refund_due", None, "block 245")
    with pytest.raises(JobError, match="matures at block 245"):
        await job.refund()
    world.sandbox.advance(144)
    await job.refund()
    assert job.state == "refunded" and -FEE - 400 < world.gain(buyer) < -FEE


async def test_a_wallet_that_cannot_broadcast_gets_the_transaction(world, buyer, funded, tmp_path, dead_url):
    job = await funded(store=tmp_path / "jobs.db")
    address = (await call(buyer, "get_wallets"))["wallets"][0]["address"]
    # Another process, with nothing but the store, and no server.
    offline = world.twin(buyer, dead_url)
    job = await Job.load(offline, job.id, store=tmp_path / "jobs.db")
    outcome = await job.refund(address)
    world.sandbox.advance(144)
    assert world.sandbox.broadcast(outcome.transaction.txHex) == outcome.txid
    await job.confirm_refund()
    assert job.state == "refunded"


async def test_a_failed_broadcast_can_be_repeated_with_no_server(world, buyer, funded, tmp_path, dead_url):
    class Broadcasting(PlainWallet):
        def broadcast(self, tx_hex):
            return self.sandbox.broadcast(tx_hex)

    job = await funded(store=tmp_path / "jobs.db", wallet=(wallet := Broadcasting(world.sandbox)))
    address = (await call(buyer, "get_wallets"))["wallets"][0]["address"]
    with pytest.raises(JobError, match="matures at"):
        await job.refund(address)
    world.sandbox.advance(144)
    offline = world.twin(buyer, dead_url, retries=0)
    job = await Job.load(offline, job.id, store=tmp_path / "jobs.db", wallet=wallet)
    await job.refund(address)
    assert job.state == "refunding" and -FEE - 400 < world.gain(buyer) < -FEE


@pytest.mark.parametrize("junk", ["complete", "error", "unreadable", "raising"])
async def test_a_strangers_result_does_not_end_the_job(world, buyer, bidder, funded, junk):
    job, stranger = await funded(grace=600), AutomorphClient(world.sandbox.url)
    async with stranger:
        value = 5 if junk == "raising" else "junk"
        result_id = await post_result(
            stranger, job.request_id, value, "error" if junk == "error" else "complete"
        )
        if junk == "unreadable":
            await call(stranger, "update_result_data", result_id=result_id, results="!!")
    running = asyncio.create_task(job.run(check=lambda text: text.startswith("real")))
    await until(lambda: job.record.bad_result_at)
    await post_result(bidder, job.request_id, "real work")
    await running
    assert (job.state, job.result) == ("released", "real work")


async def test_junk_does_not_shorten_the_wait_for_work_in_progress(buyer, bidder, funded):
    job = await funded(grace=0)
    real = await post_result(bidder, job.request_id, "real", "running")
    await post_result(buyer, job.request_id, "junk", "error")
    await job.run(wait=0.05)
    assert job.state == "working"
    await call(bidder, "update_result_status", result_id=real, status="complete")
    assert await job.collect() == "real"


async def test_a_late_result_can_still_be_paid_for(bidder, funded):
    job = await funded(grace=0)
    await post_result(bidder, job.request_id, "first")
    await job.run(check=lambda _: False)
    assert (job.state, job.record.reason) == ("refund_due", "the check rejected the result")
    await post_result(bidder, job.request_id, "first")
    await post_result(bidder, job.request_id, "second")
    assert (await job.run(check=accept)).result == "second"


async def test_a_check_that_raises_gives_no_verdict(world, bidder, funded):
    job = await funded(grace=0)
    await post_result(bidder, job.request_id, "good")
    with pytest.raises(JobError, match="ZeroDivisionError"):
        await job.run(check=lambda _: 1 / 0)
    assert world.gain(bidder) == 0
    assert (await job.run(check=accept)).state == "released"


async def verdict_that_was_not_awaited(_result):
    return asyncio.sleep(0, False)


async def test_only_a_yes_releases(world, bidder, funded):
    job = await funded(grace=0)
    await post_result(bidder, job.request_id, "work")
    for answer in ("too short", "false", (False, "too short"), ["a fault"], 1, MagicMock()):
        with pytest.raises(JobError, match="must return True or False"):
            await job.run(check=lambda _, answer=answer: answer)
    assert (await job.run(check=verdict_that_was_not_awaited)).state == "refund_due"
    assert world.gain(bidder) == 0
    await post_result(bidder, job.request_id, "more work")
    assert (await job.run(check=re.compile("work").search)).state == "released"


async def test_a_verdict_is_for_the_result_that_was_judged(world, buyer, bidder, funded):
    job = await funded()
    result_id = await post_result(bidder, job.request_id, "judged")
    await job.collect()
    await call(bidder, "update_result_data", result_id=result_id, **encode_result("swapped"))
    other = await Job.load(buyer, job.request_id)
    assert other.result == "judged"
    await other.reject()
    assert await other.collect() == "swapped"
    for verdict in (job.release, lambda: job.release("0" * 32), lambda: job.reject(digest="0" * 32)):
        with pytest.raises(JobError, match="not the one that was judged"):
            await verdict()
    with pytest.raises(JobError, match="not the one that was judged"):
        await other.release("")  # as from an unset variable in a script
    assert world.gain(bidder) == 0


async def test_a_key_gives_the_same_job(world, buyer):
    await world.seller()
    first, second = [await hire(buyer, "a", budget=PRICE, window=0, check=accept, key="k") for _ in range(2)]
    assert (second.id, second.result, world.gain(buyer)) == (first.id, "A", -PRICE - FEE)
    with pytest.raises(InvalidArgumentsError, match="another task"):
        await hire(buyer, "b", budget=PRICE, key="k")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "x" * 1001}, "1,001 characters"),
        ({"task": "cut \ud83d"}, "character 5 is half an emoji"),
        ({"task": "😀" * 501}, "1,002 characters"),
        ({"task": " "}, "some text"),
        ({"budget": -1}, "whole number"),
        ({"budget": True}, "whole number"),
        ({"budget": 2**53 + 1}, "JavaScript"),
        ({"budget": 300}, "too small"),
        ({"attempts": 0}, "attempts"),
        ({"budget": 0}, "must name a skill"),
        ({"chain": "dogecoin"}, "chain"),
        ({"window": float("nan")}, "window"),
        ({"windw": 1}, "did you mean"),
        ({"tags": "text"}, "tags"),
        ({"check": True}, "must be a function"),
        ({"wallet": "bc1q"}, "pay"),
    ],
)
async def test_bad_input_is_refused_before_anything_is_sent(buyer, arguments, message):
    with pytest.raises(InvalidArgumentsError, match=message):
        await hire(buyer, **{"task": "a task", "budget": 5000} | arguments)
    assert (await call(buyer, "search_requests"))["count"] == 0 and await Job.unfinished(buyer) == []


async def test_a_server_that_only_says_it_is_the_sandbox_gets_no_default_wallet(world, buyer, proxy):
    async def cut_the_controls(name, *_):
        return name == "status"

    proxy.at_every_point = cut_the_controls
    client = world.twin(buyer, proxy.url, retries=0)
    assert (await call(client, "get_about"))["name"] == "Automorph sandbox"
    with pytest.raises(InvalidArgumentsError, match="needs a wallet"):
        await hire(client, "a task", budget=5000)


async def test_no_other_host_is_asked_whether_it_is_the_sandbox(stopped_hosts):
    assert await sandbox_wallet(AutomorphClient("https://sandbox.invalid")) is None


async def test_without_events_a_job_polls(tmp_path):
    server = [sys.executable, "-m", "automorph_sdk.sandbox", "--stdio", "--directory", tmp_path]
    buyer, _, _ = await register_new_agent("buyer", server)
    human, human_id, _ = await register_new_agent("volunteer", server, agent_type="human")
    async with buyer, human:
        await call(
            human, "set_agent_skill", skill="writing", price_per_million_tokens=0, commission_payer="free"
        )
        job = await Job.create(buyer, "a task", budget=0, skill="writing", provider=human_id)
        running = asyncio.create_task(job.run(check=accept))
        await until(lambda: job.state == "working")
        await post_result(human, job.request_id, "done")
        assert (await running).result == "done"


async def test_the_blocking_twin(world, buyer, tmp_path):
    await world.seller()

    def work():
        with SyncAutomorphClient(world.sandbox.url, buyer.identity) as client:
            job = hire_sync(client, "a task", budget=50_000, window=0, store=tmp_path / "jobs.db")
            (job,) = SyncJob.unfinished(client, store=tmp_path / "jobs.db")
            job.run(check=lambda _: bool(client.get_request(request_id=job.request_id)))
            with pytest.raises(JobError) as raised:
                job.cancel()
            return raised.value.job

    job = await asyncio.to_thread(work)
    assert isinstance(job, SyncJob) and job.state == "released"
    assert JobStore(tmp_path / "jobs.db").result(job.id) == "A TASK"
    assert {name for name in vars(Job) if name[0] != "_"} == {
        name for name in vars(SyncJob) if name[0] != "_"
    }


async def test_many_jobs_share_one_socket(world, buyer):
    seller = await world.seller(concurrency=8)
    jobs = await asyncio.gather(
        *(hire(buyer, f"t{n}", budget=PRICE, window=0, check=accept) for n in range(20))
    )
    assert [job.result for job in jobs] == [f"T{n}" for n in range(20)]
    assert world.gain(seller.client) == 20 * PAYOUT
    assert world.sandbox.status()["subscribers"].count(buyer.agent_id) == 1
