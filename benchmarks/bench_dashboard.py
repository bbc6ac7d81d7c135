"""The dashboard on a million journal entries: how soon real Chromium shows the page, with its data."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager

from bench_journal import filled
from harness import ROOT, Case, main, ours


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

    sys.path.append(str(ROOT))
    from tests.dashboard.support import CHROMIUM_FLAGS

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        yield await browser.new_page()
        await browser.close()


async def show(page, url):
    """Budgets are the last part to be sent."""
    await page.goto(url, wait_until="commit")
    await page.wait_for_function(
        "() => document.querySelector('.entry') && document.querySelector('#budgets .shown')"
    )


async def open_page(home, while_checking):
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
            yield lambda: show(page, started["url"])
            checking.cancel()


async def start_and_open(home, until_verdict):
    async with chromium() as page:

        async def work():
            with dashboard(home) as started:
                await show(page, started["link"])
                if until_verdict:
                    await page.wait_for_selector("#verdict.good")
                await page.goto("about:blank")

        yield work


def cases():
    with tempfile.TemporaryDirectory() as home:
        filled(f"{home}/state.db", 10**6, 100).close()
        for what, contender, under in (
            ("open the page", ours(open_page, home, False), 1),
            ("open the page while the chain is checked", ours(open_page, home, True), 1),
            ("start the command and open the page", ours(start_and_open, home, False), None),
            ("start the command and see the verdict", ours(start_and_open, home, True), None),
        ):
            yield Case(f"dashboard, a million entries: {what}", contender, clock="wall", under=under, turns=3)


if __name__ == "__main__":
    main(cases)
