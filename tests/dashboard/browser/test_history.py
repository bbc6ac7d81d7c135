"""Where is the money, and what happened?"""

import asyncio
import csv
import json
import re
import sqlite3
import time
from contextlib import closing
from functools import partialmethod

import pytest
from playwright.async_api import expect

from automorph_sdk.errors import HaltedError
from automorph_sdk.jobs.reputation import SellerRecords
from automorph_sdk.journal import Journal, verify_runproof
from automorph_sdk.money import Accounts, BitcoinWallet, Movement
from tests.dashboard.support import add_job, button, change_job, downloaded, tamper
from tests.support.bitcoin import node  # noqa: F401

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def go(page, name):
    await page.locator("#tabs").get_by_role("link", name=name).click()


async def test_the_first_of_130_jobs_is_found_with_its_result_entries_and_proof(page, guard, jobs):
    first = add_job(jobs, "Translate the Straße lease", age=1000, result="Der Vertrag")
    with guard.run(first.id), guard.store.transaction():
        for number in range(129):
            add_job(
                jobs,
                f"Task {number}",
                "earned" if number == 7 else "released",
                role="seller" if number == 7 else "buyer",
            )
    guard.journal.flush()
    await go(page, "Jobs")
    rows = page.locator(".job")
    for newest in ("Task 128", "Task 78"):
        await expect(rows.first).to_contain_text(newest)
        await page.get_by_role("link", name="Next page").click()
    await expect(rows).to_have_count(30)
    await expect(rows.last).to_contain_text("Translate")
    await page.get_by_label("Role").select_option("Selling")
    await expect(rows).to_have_text([re.compile("Task 7.*Earned")])
    await page.get_by_role("searchbox").fill("STRASSE")
    await expect(page.get_by_text("Nothing matches.")).to_be_visible()
    await page.get_by_label("Role").select_option("Buying")
    await expect(rows).to_have_count(1)
    await page.reload()
    await expect(page.get_by_role("searchbox")).to_have_value("STRASSE")
    await rows.click()
    await expect(page).to_have_url(re.compile(f"#/jobs/{first.id}$"))
    await page.reload()

    await button(page, "Read the result").click()
    change_job(jobs, first, fee=1234)
    await expect(page.locator("#job")).to_contain_text(re.compile("Der Vertrag.*1,234 sats"))
    await expect(page.get_by_role("region", name="Entries of this job")).to_contain_text("run started")
    await button(page, "Verify").click()
    await expect(page.locator(".verified")).to_contain_text("Trusted 2 entries")
    _, proof = await downloaded(button(page, "Export proof"))
    assert verify_runproof(json.loads(proof), [guard.journal.public_key])

    await page.get_by_role("link", name="Show entries").click()
    await expect(page.get_by_role("heading", name=f"Entries of the run {first.id}")).to_be_visible()
    guard.journal.append("note", "of another run", "other")
    guard.journal.append("note", "a late one", first.id)
    await expect(page.locator(".entry").first).to_contain_text("a late one")
    await expect(page.locator(".entry")).to_have_count(3)
    await page.goto(page.url.partition("#")[0] + "#/jobs/0000")
    await expect(page.locator("#job")).to_contain_text("there is no job")


async def test_an_archived_job_says_so_in_place_of_its_result(page, dashboard, jobs):
    job = add_job(jobs, result="Long ago")
    assert jobs.remove_archived([job.id]) == 1
    await page.goto(f"{dashboard.url}#/jobs/{job.id}")
    await expect(page.locator("#job")).to_contain_text("ResultArchived")
    await expect(button(page, "Read the result")).to_have_count(0)


async def test_money_comes_first_with_true_counts_and_play_money_apart(page, guard, jobs):
    add_job(jobs, "Holds real money", "working", age=9000, price=40_000)
    add_job(jobs, "Holds play money", "delivered", age=9001, price=700, play_money=True, result="x")
    add_job(jobs, "Holds ether", "paid", age=9002, price=10**19 + 1, chain="ethereum")
    add_job(jobs, "A sale", "delivered", age=9003, role="seller", price=300)
    with guard.store.transaction():
        for number in range(110):
            add_job(jobs, "Refused", "draft" if number % 2 else "cancelled")
    guard.budgets.hold("posted-elsewhere", 2500, "bitcoin")
    await expect(page.locator("#jobs .summary")).to_have_text("59 open")
    await expect(page.locator(".job").first).to_contain_text("Holds real money")
    await expect(page.locator(".job").nth(1)).to_contain_text("700 satsPlay money")
    await expect(page.locator("#in-escrow p")).to_have_text(
        [
            "40,000 satsfor 1 job",
            "700 satsfor 1 job Play money",
            "10.000000000000000001 ETHfor 1 job",
            "300 satsto come, from 1 sale",
        ]
    )
    await expect(page.locator("#on-hold")).to_contain_text("2,500 sats")
    await expect(page.locator("#play")).to_be_hidden()
    await page.locator("#in-escrow").click()
    await expect(page.locator(".job")).to_have_count(4)


async def test_spending_and_earnings_by_day_and_the_accounts(page, guard):
    day = 86_400
    Accounts(guard.store).record(
        Movement("a", "escrow", -4000, "bitcoin", time=time.time() - 3 * day),
        Movement("b", "refund", 1000, "bitcoin", note="=1+1"),
        Movement("c", "payout", 2000, "bitcoin"),
        Movement("d", "escrow", -9, "bitcoin", play_money=True),
        Movement("e", "escrow", -70_000, "bitcoin", time=time.time() - 40 * day),
    )
    await go(page, "Money")
    await expect(page.locator("#wallet")).to_contain_text("This profile has no wallet")
    real, play = (page.locator("#cashflow .card").nth(index) for index in range(2))
    await expect(real.get_by_role("img", name="3,000 sats spent and 2,000 sats earned")).to_be_visible()
    await expect(real.locator(".bars > div").nth(26)).to_have_attribute(
        "title", re.compile("4,000 sats spent")
    )
    await expect(play).to_contain_text("Play money9 satsspent")
    name, content = await downloaded(button(page, "Accounts as CSV"))
    rows = list(csv.DictReader(content.decode().splitlines()))
    assert (name, sum(int(row["amount"]) for row in rows)) == ("accounts.csv", -71_009)


async def test_the_wallet_shows_its_balance_address_and_a_silent_node(page, node, monkeypatch):  # noqa: F811
    monkeypatch.setattr("automorph_sdk.dashboard.views.wallet._SYNC_SECONDS", 0)
    wallet, _ = await asyncio.to_thread(
        BitcoinWallet.create, network="regtest", node=node.esplora_url, passphrase="known to no dashboard"
    )
    await go(page, "Money")
    address = wallet.address()
    await expect(page.locator("#wallet code")).to_have_text(address)
    node.send(address, 50_000)
    node.mine()
    await expect(page.locator("#balance")).to_contain_text("50,000 satsregtest, test coins")
    node.esplora.tamper = lambda *_: None
    await expect(page.locator("#balance")).to_contain_text(re.compile("50,000 sats.*may be out of date"))


async def test_each_seller_has_a_record_that_leads_to_its_jobs(page, guard, jobs):
    sellers = SellerRecords(guard.store)
    sellers.note(add_job(jobs, "A good one"), "accepted")
    for outcome in ("rejected", "rejected", "late"):
        sellers.note(
            add_job(jobs, "A bad one", "refunded", provider="seller-2", provider_name="Junk"), outcome
        )
    await go(page, "Sellers")
    await expect(page.locator(".seller")).to_have_text(
        [re.compile("JunkKeeps failing.*2 rejected1 late"), re.compile("Digest.*4,000 sats paid1 accepted")]
    )
    await page.locator(".seller").first.click()
    await expect(page.locator(".job")).to_have_text([re.compile("A bad one")] * 3)


async def test_an_old_open_run_stays_and_can_be_halted(page, guard, jobs):
    with guard.run("nightly"):
        for number in range(60):
            guard.journal.append("run_started", {"parent": None}, f"short-{number}")
            guard.journal.append("run_completed", {}, f"short-{number}")
        await page.reload()
        await page.locator(".run", has_text="nightly").click()
        await button(page, "Halt this run").click()
        await expect(page.locator(".run .badge")).to_have_text(["Halted", "Running"])
        with pytest.raises(HaltedError):
            guard.admit("spend")
    await go(page, "Runs")
    await expect(page.locator(".run").first).to_contain_text("short-59")


async def test_the_journal_is_live_searched_and_paged(page, guard, monkeypatch):
    # Each search covers only ten entries, as it covers only a part of a long journal.
    monkeypatch.setattr("automorph_sdk.journal.search._WINDOW", 10)
    monkeypatch.setattr(Journal, "search", partialmethod(Journal.search, seconds=0))
    await go(page, "Journal")
    await expect(page.get_by_text("Nothing is recorded yet")).to_be_visible()
    rows = page.locator(".entry")
    guard.journal.append("alert", "the needle")
    await rows.first.locator("summary").click()
    with guard.store.transaction():
        for number in range(60):
            guard.journal.append("note", f"number {number}")
    await expect(button(page, "Show new entries")).to_be_visible()
    await expect(rows).to_have_count(1)
    await button(page, "Show new entries").click()
    await expect(rows.first).to_contain_text("number 59")
    await page.get_by_role("link", name="Next page").click()
    await expect(rows).to_have_count(11)
    await page.go_back()
    await expect(rows).to_have_count(50)
    await page.get_by_role("searchbox").fill("Needle")
    await expect(rows).to_have_text([re.compile("the needle")])
    await page.get_by_label("Kind").select_option("Halt")
    await expect(page.get_by_text("Nothing matches.")).to_be_visible()


@pytest.mark.parametrize("changed", ["its own entry", "another entry", "its index"])
async def test_verifying_one_job_finds_a_changed_row_and_the_verdict_stays_failed(page, guard, jobs, changed):
    job = add_job(jobs)
    guard.journal.append("note", "another entry")
    with guard.run(job.id):
        guard.journal.append("note", "its own entry", job.id)
    guard.journal.flush()
    await go(page, "Journal")
    await expect(page.locator("#journal .summary")).to_contain_text("4 entries")
    await page.goto(page.url.replace("journal", f"jobs/{job.id[:8]}"))
    if changed == "its index":
        with closing(sqlite3.connect(guard.store.path)) as database, database:
            database.execute("UPDATE journal SET run = NULL WHERE position = 3")
    else:
        tamper(guard, changed, changed.upper())
    await button(page, "Verify").click()
    await expect(page.locator(".verified .badge")).to_have_text("Failed")
    await expect(page.locator("#verdict")).to_have_text("Failed")
    await go(page, "Journal")
    async with page.expect_response("**/api/verify") as answer:
        await button(page, "Verify again").click()
    assert (await (await answer.value).json())["verdict"] == "failed"
    await expect(page.locator("#damage")).to_contain_text("The journal cannot be trusted")
