"""The page, in real Chromium."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from automorph_sdk.client import register_new_agent
from automorph_sdk.dashboard import serve_dashboard
from automorph_sdk.errors import ApprovalDeniedError, HaltedError
from automorph_sdk.jobs import Seller, hire
from automorph_sdk.journal import verify_runproof
from tests.dashboard.support import CHROMIUM_FLAGS, ask, tamper
from tests.support.programs import require

expect.set_options(timeout=60_000)


@asynccontextmanager
async def chromium(folder):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch_persistent_context(
            folder, executable_path=require("chromium"), args=CHROMIUM_FLAGS
        )
        browser.set_default_timeout(60_000)
        try:
            yield browser
        finally:
            await browser.close()


@pytest.fixture
async def page(dashboard, tmp_path):
    """The signed-in page. It must raise nothing, break no rule of its policy, and stay in its origin."""
    async with chromium(tmp_path / "browser") as browser:
        page, faults, addresses = browser.pages[0], [], []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: addresses.append(request.url))
        page.on("websocket", lambda socket: addresses.append(socket.url.replace("ws:", "http:")))
        await page.goto(dashboard.link)
        await expect(page.locator("#connection")).to_have_text("Live")
        yield page
        assert faults == []
        assert f"{dashboard.url}api/live" in addresses
        assert [
            each for each in addresses if not each.startswith(dashboard.url) or dashboard.token in each
        ] == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def test_approve_deny_halt_and_watch_entries_arrive(page, guard):
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await expect(page.get_by_text("Nothing is recorded yet")).to_be_visible()
    newest, card = page.locator(".entry").first, page.locator(".approval")

    paying = asyncio.create_task(guard.admit_async("pay", {"to": "bob"}, spend=(2500, "bitcoin")))
    await expect(card.get_by_role("heading")).to_have_text("Pay 2,500 sats")
    await expect(card.get_by_label("Arguments")).to_have_text("tobob")
    await expect(page).to_have_title("(1) Automorph")
    await expect(newest).to_contain_text("approval requested")
    assert not paying.done()
    await button(card, "Approve").click()
    await (await paying).succeeded()
    await expect(newest).to_contain_text("pay · ok")
    await expect(page.locator(".budget .figure")).to_have_text("7,500 sats left")
    await expect(page.get_by_role("img", name="2,500 sats spent")).to_be_visible()
    await expect(page.get_by_role("meter", name="Last 24 hours")).to_have_attribute("aria-valuenow", "25")

    paying = asyncio.create_task(guard.admit_async("pay", spend=(10**19 + 1, "ethereum")))
    await expect(card).to_contain_text("10.000000000000000001 ETH")
    await card.get_by_label("Note").fill("too dear")
    guard.journal.append("note", "this must not take the focus or the typing")
    await expect(newest).to_contain_text("the typing")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    with pytest.raises(ApprovalDeniedError, match="too dear"):
        await paying

    await button(page, "Halt everything").dblclick()
    await expect(page.get_by_text("Everything is halted.")).to_be_visible()
    with pytest.raises(HaltedError):
        guard.admit("spend")
    await expect(newest).to_contain_text("spend · halted")
    guard.halt("another")
    await expect(button(page, "Resume")).to_have_count(2)
    await button(page, "Resume").first.dblclick(delay=300)
    await expect(button(page, "Halt everything")).to_be_visible()
    assert [halt.run for halt in guard.halts()] == ["another"]
    await expect(newest).to_contain_text("resume")
    guard.admit("spend").succeeded()
    await expect(newest).to_contain_text("spend · ok")

    await newest.locator("summary").click()
    for number in range(60):
        guard.journal.append("note", f"number {number}")
    await expect(button(page, "Show 60 new entries")).to_be_visible()
    await expect(newest).to_contain_text("spend · ok")
    await button(page, "Show 60 new entries").click()
    await expect(newest).to_contain_text("number 59")
    await button(page, "Show older entries").click()
    await expect(page.locator(".entry").last).to_contain_text("approval requested")

    await expect(page.locator("#verdict")).to_have_text("Trusted")
    tamper(guard, "bob", "eve")
    await button(page, "Verify again").click()
    await expect(page.locator("#verdict")).to_have_text("Failed")
    await expect(page.locator("#damage")).to_contain_text(re.compile("entry 1", re.IGNORECASE))


async def test_a_job_shows_its_steps_and_other_agents_text_stays_text(
    page, guard, receiver, automorph_sandbox
):
    markup = f'<img src="{receiver.url}" onerror="alert(1)"><b>'
    buyer, _, _ = await register_new_agent("buyer", automorph_sandbox.url, guard=guard)
    other, _, _ = await register_new_agent("<b>Eve</b>", automorph_sandbox.url)
    seller = Seller(other)
    seller.skill("summarization", price=900)(lambda task: f"Done {markup}")
    async with buyer, other, seller:
        hiring = asyncio.create_task(hire(buyer, f"Summarise {markup}", budget=1000, window=1))
        card = page.locator(".approval")
        await expect(card).to_contain_text(f"For the job: Summarise {markup}")
        await expect(card.get_by_role("heading")).to_have_text("Pay 1,900 sats")
        await button(card, "Approve").click()
        job = await hiring
        row = page.locator(".job")
        await expect(row).to_contain_text(re.compile("Buying from <b>Eve</b>900 satsDelivered"))
        await row.locator("summary").click()
        await expect(row.locator(".steps strong")).to_have_text(
            [step.name.capitalize() for step in job.record.steps]
        )
        await expect(row).to_contain_text(f"automorph jobs release {job.id[:8]}")
        await button(row, "Show the result").click()
        await expect(row).to_contain_text(f"Done {markup}")
        await button(row, "Halt this job").click()
        await expect(row.locator(".badge")).to_have_text("Halted")
        with pytest.raises(HaltedError):
            await job.release()

    await button(row, "Verify").click()
    await expect(page.locator("#toast")).to_contain_text("Trusted")
    async with page.expect_download() as download:
        await button(row, "Export proof").click()
    proof = json.loads((await (await download.value).path()).read_text())
    assert verify_runproof(proof, [guard.journal.public_key])

    with guard.run(markup), guard.acting(details={"about": {"results": markup}}):
        ask(guard, (5, markup), **{markup: [markup], "to": "bob\u202e\u200b\r\n❤️"})
    guard.halt(reason=markup)
    for data in (None, [], 5, {"spend": {"amount": [], "unit": 1}, "action": {"toString": 1}}, "x" * 20_000):
        guard.journal.append(markup, data)
    await expect(card.get_by_label("Arguments")).to_have_text(f"{markup}[0]{markup}tobobU+202EU+200B ❤️")
    await expect(card).to_contain_text(f"Aboutresults{markup}")
    await expect(page.locator("#halts")).to_contain_text(markup)
    await expect(page.locator(".run")).to_contain_text(markup)
    await page.locator(".entry", has_text="20,002 bytes").click()
    await button(page, "Load 20,002 bytes").click()
    await expect(page.locator(".entry").first).to_contain_text("x" * 20_000)
    await button(row, "Show entries").click()
    await expect(page.locator(".entry").last).to_contain_text("run started")
    assert await page.locator("b, img[onerror]").count() == 0
    assert receiver.requests == []

    await page.set_viewport_size({"width": 340, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340


async def test_signing_in_losing_the_connection_and_other_pages(guard, receiver, tmp_path):
    async with chromium(tmp_path / "browser") as browser:
        page = browser.pages[0]
        status = page.locator("#connection")
        async with serve_dashboard(guard) as first:
            await page.goto(first.url)
            await expect(page.get_by_text("Open the link from your terminal")).to_be_visible()
            await page.goto(first.link)
            await expect(status).to_have_text("Live")
            assert page.url == first.url
            await page.reload()
            await expect(status).to_have_text("Live")

            receiver.page = f'<iframe src="{first.url}"></iframe>'
            neighbour = await browser.new_page()
            await neighbour.goto(receiver.url)
            assert neighbour.frames[1].url.startswith("chrome-error:")
            assert await neighbour.evaluate("localStorage.length") == 0
            assert not any("Cookie" in headers for headers, _ in receiver.requests)
            await neighbour.close()

        await expect(page.get_by_text("Connection lost.")).to_be_visible()
        await button(page, "Halt everything").click()
        await expect(page.locator("#toast")).to_contain_text("did not answer")
        async with serve_dashboard(guard, port=int(first.url.strip("/").rpartition(":")[2])) as second:
            await expect(status).to_have_text("Signed out")
            await page.goto(second.link)
            await expect(status).to_have_text("Live")
            await expect(page.get_by_text("Connection lost.")).to_be_hidden()

    history = (tmp_path / "browser/Default/History").read_bytes()
    assert first.url.encode() in history
    assert first.token.encode() not in history
    assert second.token.encode() not in history
