"""A sandbox and its sellers, each in a process of its own, for the benchmarks of whole jobs."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

PRICE = 1000
SELLER = f"""
import asyncio, sys
from automorph_sdk import AutomorphClient, Seller, register_new_agent
from automorph_sdk.client import Profile

async def repeat(task):
    return task.text * int(task.text.split()[0])

async def main():
    if not Profile(sys.argv[1]).has_agent:
        await (await register_new_agent("seller", "sandbox", profile=sys.argv[1]))[0].close()
    client = AutomorphClient.from_profile(sys.argv[1])
    seller = Seller(client, concurrency=200)
    seller.skill(price={PRICE})(repeat)
    async with client, seller:
        print(flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


def task_text(repeats=1):
    """The seller's result is this task, repeated."""
    return f"{repeats} times".ljust(100, ".")


@contextmanager
def fresh_home():
    from automorph_sdk.common.sandbox_launcher import stop_sandbox

    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOMORPH_HOME"] = home
        try:
            yield home
        finally:
            stop_sandbox()


@contextmanager
def market(sellers=1):
    """Yield the sandbox's URL. Profiles that are made meanwhile are in a home that goes with it."""
    from automorph_sdk.common.sandbox_launcher import sandbox_url

    os.environ["AUTOMORPH_SAMPLE_SELLERS"] = "0"
    with fresh_home():
        url = sandbox_url()
        del os.environ["AUTOMORPH_SAMPLE_SELLERS"]
        with selling(sellers):
            yield url


@contextmanager
def selling(count):
    """Run sellers, each in a process and a profile of its own, and yield the processes."""
    words = [sys.executable, "-c", SELLER]
    running = [subprocess.Popen([*words, f"seller{n}"], stdin=-1, stdout=-1) for n in range(count)]
    try:
        for seller in running:
            seller.stdout.readline()
        yield running
    finally:
        for seller in running:
            seller.communicate()
