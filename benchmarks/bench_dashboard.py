"""The dashboard on 100,000 jobs and a million entries: how soon real Chromium shows a page or a search."""

import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager
from itertools import islice

from bench_journal import events
from harness import ROOT, Case, main, ours

sys.path.append(str(ROOT))
FIRST = "Proofread"


@contextmanager
def dashboard(home):
    words = [sys.executable, "-m", "automorph_sdk", "dashboard", "--json"]
    environment = os.environ | {"AUTOMORPH_HOME": home, "AUTOMORPH_STORE": f"{home}/state.db"}
    with subprocess.Popen(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.kill()


@asynccontextmanager
async def chromium():
    from playwright.async_api import async_playwright

    from tests.dashboard.support import CHROMIUM_FLAGS

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        yield await browser.new_page()
        await browser.close()


def fill(location, count):
    """Save `count` jobs of ten entries each, with their accounts. One in a hundred is open."""
    from automorph_sdk.guard import Guard
    from automorph_sdk.jobs import JobStore
    from automorph_sdk.money import Accounts, Movement
    from tests.dashboard.support import add_job

    rng, calls = random.Random(count), events(8 * count)
    with Guard(store=location) as guard:
        jobs, accounts, journal = JobStore(guard.store), Accounts(guard.store), guard.journal
        for start in range(0, count, 500):
            with guard.store.transaction():
                for number in range(start, start + 500):
                    state = "released" if number % 100 else rng.choice(["working", "delivered", "refund_due"])
                    task = (
                        f"{FIRST if number == 0 else 'Summarise'} report {number}, {rng.randbytes(40).hex()}"
                    )
                    price = rng.randrange(1000, 50_000)
                    job = add_job(jobs, task, state, age=60 * (count - number), price=price)
                    accounts.record(
                        Movement(job.id, "escrow", -price, "bitcoin", job=job.id, time=job.created)
                    )
                    journal.defer("run_started", {"parent": None, "job": True, "task": task}, job.id)
                    for call in islice(calls, 8):
                        journal.defer("intent", call, job.id)
                    journal.defer("run_completed" if job.finished else "job", {"result": state}, job.id)
            journal.flush()


async def show(page, url):
    """Wait for every part of the overview."""
    await page.goto("about:blank")
    await page.goto(url, wait_until="commit")
    parts = ["#needs .card", "#in-escrow strong", "#jobs .job", "#budgets .empty", "#runs .empty"]
    await page.wait_for_function(
        "parts => parts.every(part => document.querySelector(part)?.checkVisibility())", arg=parts
    )


@asynccontextmanager
async def signed_in(home, while_checking=False):
    import aiohttp

    async def keep_checking():
        headers = {"Authorization": f"Bearer {started['token']}"}
        async with aiohttp.ClientSession(started["url"], headers=headers, raise_for_status=True) as http:
            await http.post("/api/verify")
            while while_checking:
                await http.post("/api/verify")

    with dashboard(home) as started:
        async with chromium() as page:
            await show(page, started["link"])
            checking = asyncio.create_task(keep_checking())
            if not while_checking:
                await checking
            yield page, started["url"]
            checking.cancel()


async def open_page(home, while_checking):
    async with signed_in(home, while_checking) as (page, url):
        yield lambda: show(page, url)


async def search(home, where, text, answer):
    """From the search's address until its answer is drawn."""
    async with signed_in(home) as (page, url):

        async def work():
            await page.goto(f"{url}#/runs")
            await page.goto(f"{url}#/{where}?text={text}")
            await page.wait_for_function(
                "part => document.querySelector(part)?.checkVisibility()", arg=f"#{where} {answer}"
            )

        yield work


async def start_and_open(home, until_verdict):
    async with chromium() as page:

        async def work():
            with dashboard(home) as started:
                await show(page, started["link"])
                if until_verdict:
                    await page.wait_for_selector("#verdict.good", timeout=0)

        yield work


def cases(jobs=100_000):
    with tempfile.TemporaryDirectory() as home:
        fill(f"{home}/state.db", jobs)
        for what, contender, under in (
            ("open the page", ours(open_page, home, False), 1),
            ("open the page while the chain is checked", ours(open_page, home, True), 1),
            ("find the oldest job", ours(search, home, "jobs", FIRST, ".job"), 1),
            ("find the oldest entry", ours(search, home, "journal", FIRST, ".entry"), 1),
            ("search the journal in vain", ours(search, home, "journal", "nowhere", ".empty"), 1),
            ("start the command and open the page", ours(start_and_open, home, False), None),
            ("start the command and see the verdict", ours(start_and_open, home, True), None),
        ):
            name = f"dashboard, {jobs:,} jobs and {10 * jobs:,} entries: {what}"
            yield Case(name, contender, clock="wall", under=under, turns=3)


if __name__ == "__main__":
    main(cases)
