"""Sellers under load: a crowd of hires in the default window, and a restart with many old bids.

Run `python benchmarks/bench_selling.py [HIRES] [OLD_BIDS]`. Each seller is a process with its own profile.
"""

import asyncio
import os
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager

import psutil
from market import fresh_home

from automorph_sdk import JobError
from automorph_sdk.client import AutomorphClient, register_new_agent
from automorph_sdk.jobs import JobStore, hire
from automorph_sdk.jobs.records import SaleRecord
from automorph_sdk.jobs.states import SaleState

SELLER = """
import asyncio, sys
from automorph_sdk.client import AutomorphClient
from automorph_sdk.jobs import Seller

async def sell():
    async with AutomorphClient.from_profile(sys.argv[1]) as client:
        seller = Seller(client)
        seller.skill(price=int(sys.argv[2]))(lambda task: task.text.upper())
        async with seller:
            print(flush=True)
            await asyncio.to_thread(sys.stdin.read)

asyncio.run(sell())
"""


async def register(name):
    client, agent_id, _ = await register_new_agent(name, "sandbox", profile=name)
    await client.close()
    return agent_id, client.profile.store


@asynccontextmanager
async def selling(name, price):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SELLER, name, str(price), stdin=-1, stdout=-1
    )
    try:
        await process.stdout.readline()
        yield psutil.Process(process.pid)
    finally:
        await process.communicate(b"")


def cpu(process):
    return sum(process.cpu_times()[:2])


async def one_hire(client, **terms):
    try:
        return (await hire(client, "a task", budget=5000, check=lambda text: text == "A TASK", **terms)).state
    except JobError as error:
        return error.code


async def crowd(client, hires):
    for name in "abc":
        await register(name)
    async with selling("a", 1000) as winner, selling("b", 2000) as second, selling("c", 3000) as third:
        await one_hire(client)
        before, started = [cpu(each) for each in (winner, second, third)], time.monotonic()
        ends = Counter(await asyncio.gather(*(one_hire(client) for _ in range(hires))))
        print(f"{hires:,} hires, three sellers: {', '.join(f'{n} {end}' for end, n in ends.items())}", end="")
        print(f" in {time.monotonic() - started:.1f} s")
        for name, process, start in zip(
            ("cheapest", "second", "third"), (winner, second, third), before, strict=True
        ):
            print(f"  CPU of the {name} seller: {(cpu(process) - start) / hires * 1000:.1f} ms a request")


async def restart(client, old_bids):
    agent, location = await register("old")
    jobs, then = JobStore(location), time.time() - 3600
    with jobs.store, jobs.store.transaction():
        for number in range(old_bids):
            ids = {
                "id": f"{number:032x}",
                "request_id": str(number),
                "request": {"id": str(number)},
                "bid_id": "b",
            }
            terms = {"task": "a task", "chain": "bitcoin", "budget": 5000, "price": 1000, "buyer": "b"}
            jobs.add(SaleRecord(agent=agent, state=SaleState.BID, created=then, updated=then, **ids, **terms))
    started = time.monotonic()
    async with selling("old", 1000) as seller:
        end = await one_hire(client, window=0)
        print(
            f"A start with {old_bids:,} old bids: a new job is {end} after {time.monotonic() - started:.1f} s"
        )
        await asyncio.sleep(2)
        before = cpu(seller)
        await asyncio.sleep(10)
        share, megabytes = (cpu(seller) - before) / 10, seller.memory_info().rss / 1e6
        print(f"  then {share:.1%} of a core, and {megabytes:.0f} MB")


async def main(hires=1000, old_bids=10_000):
    await register("buyer")
    async with AutomorphClient.from_profile("buyer") as client:
        await crowd(client, hires)
        await restart(client, old_bids)


if __name__ == "__main__":
    os.environ["AUTOMORPH_SAMPLE_SELLERS"] = "0"
    with fresh_home():
        asyncio.run(main(*map(int, sys.argv[1:])))
