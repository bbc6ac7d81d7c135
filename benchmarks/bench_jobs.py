"""Whole jobs on the sandbox. Buyer, seller and sandbox are three processes, each with its state on disk."""

import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import harness
from harness import Case, ours

AUTOMORPH = str(Path(sys.executable).with_name("automorph"))
SELLER = """
from automorph_sdk.client import register_new_agent_sync
from automorph_sdk.jobs import Seller

client, _, _ = register_new_agent_sync("seller", "sandbox", profile="seller")
seller = Seller(client, concurrency=200)
seller.skill(price=1000)(lambda task: task.text * int(task.text.split()[0]))
seller.run()
"""


@contextmanager
def fresh_home():
    from automorph_sdk.common.sandbox_launcher import stop_sandbox

    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOMORPH_HOME"] = home
        try:
            yield
        finally:
            stop_sandbox()


async def whole_jobs(at_once, repeats=1):
    """From posting to the release and rating, with no bidding window. The result is the task, repeated."""
    from automorph_sdk.client import register_new_agent
    from automorph_sdk.jobs import hire

    async def job():
        task = f"{repeats} times".ljust(100, ".")
        done = await hire(client, task, budget=2000, window=0, check=lambda text: text == task * repeats)
        assert done.state == "released"

    os.environ["AUTOMORPH_SAMPLE_SELLERS"] = "0"
    with fresh_home():
        client, _, _ = await register_new_agent("buyer", "sandbox", profile="buyer")
        seller = await asyncio.create_subprocess_exec(sys.executable, "-c", SELLER)
        async with client:
            try:
                await job()
                yield lambda: asyncio.gather(*(job() for _ in range(at_once)))
            finally:
                seller.terminate()
                await seller.wait()


def first_command():
    def work():
        with fresh_home():
            words = [AUTOMORPH, "hire", "Count these words.", "--budget", "50000", "--yes"]
            subprocess.run(words, check=True, capture_output=True)

    yield work


def cases():
    yield Case("a whole job", ours(whole_jobs, 1), clock="wall", under=0.25)
    yield Case("a whole job, with a 1 MB result", ours(whole_jobs, 1, 10_000), clock="wall", under=0.25)
    yield Case("200 jobs at once", ours(whole_jobs, 200), clock="wall", turns=1)
    yield Case("`automorph hire` on a fresh home", ours(first_command), clock="wall", under=10, turns=3)


if __name__ == "__main__":
    harness.main(cases)
