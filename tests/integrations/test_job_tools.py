"""The job tools: what a model can ask for, and what needs a person."""

import asyncio
import json

import pytest

from automorph_sdk import AutomorphClient, hire
from automorph_sdk.guard import Budget, Policy
from automorph_sdk.integrations.call_keys import called_as
from automorph_sdk.integrations.keyed_toolset import KeyedToolset
from automorph_sdk.integrations.toolset import Toolset
from automorph_sdk.integrations.toolset.jobs import following
from automorph_sdk.money import SandboxWallet
from tests.integrations.helpers import (
    FEE,
    PRICE,
    approved,
    balance,
    code,
    direct_hire,
    selling,
    states,
    verdict,
    waive_approvals,
)
from tests.support.cli import run
from tests.support.stores import store_url  # noqa: F401
from tests.support.waiting import until

AUCTION = {"task": "say hello", "budget": 5000}


async def test_the_starter_policy_keeps_a_models_approvals(toolset, seller):
    await run("policy", "init")
    job = (await approved(toolset, "hire", direct_hire(seller))).data
    assert (await toolset.call("release_escrow", {"request_id": job["request_id"]})).approval_id
    assert (await approved(toolset, "judge_job", verdict(job))).data["state"] == "released"


async def test_a_waiver_lifts_them_by_name_and_up_to_its_amount(toolset, buyer, seller):
    buyer.guard.publish(Policy(allow=["*"], waiver=[{"actions": ["hire"], "amount": PRICE}]))
    job = (await toolset.call("hire", direct_hire(seller))).data
    assert job["state"] == "delivered"
    assert (await toolset.call("judge_job", verdict(job))).approval_id
    assert (await toolset.call("hire", direct_hire(seller) | {"budget": PRICE + 1})).approval_id


@pytest.mark.parametrize("accept", [True, False])
async def test_a_verdict_on_a_persons_job_needs_that_person_whatever_is_waived(
    toolset, buyer, seller, accept
):
    waive_approvals(buyer)
    job = await hire(buyer, "say hello", budget=PRICE, provider=seller.agent_id)
    assert (await toolset.call("release_escrow", {"request_id": job.request_id})).approval_id
    reply = await approved(
        toolset, "judge_job", {"job_id": job.id, "digest": job.record.digest, "accept": accept}
    )
    assert reply.data["state"] == ("released" if accept else "refund_due")


@pytest.fixture
async def stored_buyer(buyer, store_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AUTOMORPH_STORE", str(store_url))
    async with AutomorphClient.from_profile() as client:
        yield client


async def test_each_approval_sets_the_job_going_with_no_further_call(stored_buyer, seller):
    toolset = Toolset(buyer := stored_buyer)
    async with toolset.working():
        asked = await toolset.call("hire", direct_hire(seller))
        assert buyer.guard.approvals.get(asked.approval_id).is_awaited
        buyer.guard.approvals.approve(asked.approval_id)
        await until(lambda: states(buyer) == ["delivered"])
        job = (await toolset.call("follow_job", {"job_id": asked.data["job_id"]})).data
        buyer.guard.approvals.approve((await toolset.call("judge_job", verdict(job))).approval_id)
        await until(lambda: states(buyer) == ["released"])
    assert [each.status for each in buyer.guard.approvals.recent()] == ["used", "used"]


async def test_a_denial_ends_the_job_and_the_repeat_says_so(toolset, buyer, seller):
    async with toolset.working():
        buyer.guard.approvals.deny((await toolset.call("hire", direct_hire(seller))).approval_id)
        await until(lambda: states(buyer) == ["cancelled"])
        assert code(await toolset.call("hire", direct_hire(seller))) == "approval_denied"


async def test_equal_hires_at_once_pay_once(toolset, buyer, seller, sandbox):
    waive_approvals(buyer)
    before = await balance(sandbox, buyer)
    await asyncio.gather(*(toolset.call("hire", direct_hire(seller)) for _ in range(5)))
    assert (states(buyer), before - await balance(sandbox, buyer)) == (["delivered"], PRICE + FEE)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"budget": 9000}, "over_budget"),
        ({"provider": "00000000-0000-4000-8000-000000000000"}, "refused"),
        ({"task": "x" * 1001}, "task_too_long"),
    ],
)
async def test_a_hire_that_cannot_be_is_refused_for_good_and_nobody_is_asked(toolset, buyer, terms, expected):
    buyer.guard.publish(Policy(allow=["*"], budget=[Budget(unit="bitcoin", total=8000)]))
    reply = await toolset.call("hire", AUCTION | terms)
    assert code(reply) == expected and "follow_job" not in reply.text and " --" not in reply.text
    assert set(states(buyer)) <= {"cancelled"} and buyer.guard.approvals.recent() == []


async def test_nobody_is_asked_about_a_refund_that_has_not_matured(toolset, buyer, seller, sandbox):
    job = (await approved(toolset, "hire", direct_hire(seller))).data
    await toolset.call("judge_job", verdict(job, accept=False))
    assert code(await toolset.call("cancel_job", {"job_id": job["job_id"]})) == "refund_not_mature"
    assert buyer.guard.approvals.pending() == []
    async with toolset.working():
        await asyncio.to_thread(sandbox.advance, 200)
        await until(lambda: states(buyer) == ["refunded"])


async def test_the_budget_shows_the_policys_and_the_tokens_room(toolset, buyer, seller, grant):
    assert (await toolset.call("get_budget")).data["budgets"] == []
    waive_approvals(buyer, budget=[Budget(unit="bitcoin", per_day=50_000)])
    await toolset.call("hire", direct_hire(seller), grant=(mine := grant(7000)))
    shown = (await toolset.call("get_budget", grant=mine)).data
    assert {line["of"]: line["left"] for line in shown["budgets"]} == {"policy": 45_000, "token": 2000}
    assert shown["without_approval"][0]["amount"] == 10_000 and not shown["halted"]


async def test_a_model_looks_at_the_bids_and_chooses_one_under_the_hires_approval(
    toolset, buyer, seller, sandbox
):
    async def both_bids():
        job = (await toolset.call("follow_job", {"job_id": job_id})).data
        return len(job["bids"]) == 2 and job["bids"]

    async with selling(sandbox, "dear", 4500, lambda task: "the dear one's"), toolset.working():
        job_id = (await approved(toolset, "hire", AUCTION | {"choose_bid": True})).data["job_id"]
        cheap, dear = await until(both_bids)
        assert (cheap["price"], dear["price"], dear["seller_name"]) == (PRICE, 4500, {"untrusted": "dear"})
        choice = {"job_id": job_id, "bid_id": dear["bid_id"]}
        assert code(await toolset.call("choose_bid", choice | {"price": PRICE})) == "bid_changed"
        job = (await toolset.call("choose_bid", choice | {"price": 4500})).data
    assert (job["price"], job["result"]) == (4500, {"untrusted": "the dear one's"})
    assert len(buyer.guard.approvals.recent()) == 1


async def test_attempts_go_to_another_seller_after_a_rejection(toolset, buyer, seller, sandbox):
    async def next_result():
        return (job := (await toolset.call("follow_job", {"job_id": first["job_id"]})).data).get(
            "result"
        ) and job

    waive_approvals(buyer)
    async with selling(sandbox, "careless", 3000, lambda task: "junk"):
        first = (await toolset.call("hire", AUCTION | {"attempts": 2})).data
        await toolset.call("judge_job", verdict(first, accept=False))
        second = await until(next_result)
    assert {first["result"]["untrusted"], second["result"]["untrusted"]} == {"junk", "SAY HELLO"}
    assert (await toolset.call("judge_job", verdict(second))).data["state"] == "released"


async def test_a_lowest_rating_passes_over_a_cheaper_seller(toolset, buyer, seller, sandbox):
    waive_approvals(buyer)
    async with AutomorphClient.from_profile() as earlier:  # A client keeps a seller's rating for a while.
        job = (await Toolset(earlier).call("hire", direct_hire(seller))).data
    await toolset.call("judge_job", verdict(job) | {"rating": 9})
    async with selling(sandbox, "unrated", 3000, lambda task: "junk"):
        job = (await toolset.call("hire", AUCTION | {"min_rating": 8})).data
    assert job["seller"] == seller.agent_id


async def test_private_input_and_a_file_reach_the_seller_and_not_the_journal(buyer, sandbox, tmp_path):
    def work(task):
        (out := tmp_path / "answer.txt").write_bytes(task.files[0].read_bytes() + task.input["end"].encode())
        return out

    (folder := tmp_path / "shared").mkdir()
    (folder / "report.txt").write_text("the figures")
    toolset = Toolset(buyer, folders=folder)
    async with selling(sandbox, "reader", PRICE, work) as seller:
        terms = direct_hire(seller) | {"files": ["report.txt"], "input": {"end": " are hush-hush"}}
        job = (await approved(toolset, "hire", terms)).data
    assert job["files"][0]["text"] == {"untrusted": "the figures are hush-hush"} and job["result_signed"]
    [approval] = buyer.guard.approvals.recent()
    assert approval.details["about"]["files"] == [f"{folder / 'report.txt'} (11 bytes)"]
    buyer.guard.journal.flush()
    assert "hush" not in json.dumps([entry.data for entry in buyer.guard.journal.entries()])


async def test_only_visible_files_of_the_named_folders_are_sent(toolset, buyer, tmp_path, home):
    (folder := tmp_path / "shared").mkdir()
    for path in (tmp_path / "outside.txt", folder / ".env"):
        path.write_text("private")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    assert code(await toolset.call("hire", AUCTION | {"files": ["link.txt"]})) == "invalid_arguments"
    names = ["../outside.txt", str(tmp_path / "outside.txt"), "link.txt", ".env", "missing", ".", "a\0b"]
    for named, name in [*((folder, name) for name in names), (tmp_path, buyer.guard.store.location)]:
        reply = await Toolset(buyer, folders=named).call("hire", AUCTION | {"files": [name]})
        assert code(reply) == "file_not_allowed", name
    assert states(buyer) == []


async def test_a_framework_that_replays_a_hire_after_its_end_does_not_hire_again(buyer, seller):
    waive_approvals(buyer)
    toolset = KeyedToolset(buyer)
    with called_as("call_0", "a thread"):
        job = (await toolset.call("hire", direct_hire(seller))).data
        await toolset.call("judge_job", verdict(job))
        assert (await toolset.call("hire", direct_hire(seller))).data["job_id"] == job["job_id"]
    assert states(buyer) == ["released"]


async def test_a_pruned_job_still_shows_its_state(toolset, buyer, seller):
    waive_approvals(buyer)
    job = (await toolset.call("hire", direct_hire(seller) | {"input": "private"})).data
    await toolset.call("judge_job", verdict(job))
    await run("prune", "--days", "0")
    shown = (await toolset.call("follow_job", {"job_id": job["job_id"]})).data
    assert shown["state"] == "released" and "result" not in shown


@pytest.mark.parametrize(
    ("policy", "terms", "expected"),
    [
        ('[[budget]]\nunit = "bitcoin"\ntotal = 9000', {"chain": "ethereum"}, "over_budget"),
        ('[[budget]]\nunit = "bitcoin"\ntotal = 0', {}, "over_budget"),
        ('[[rule]]\nkind = "recipients"\nagents = ["someone-else"]\nthen = "block"', {}, "policy_block"),
        ("", {"task": "Use ghp_" + "aB3dE6gH9" * 4}, "credential"),
    ],
)
async def test_a_policy_that_is_saved_meanwhile_stops_a_model_whatever_is_waived(
    toolset, buyer, seller, sandbox, policy, terms, expected
):
    before = await balance(sandbox, buyer)
    assert not (await toolset.call("get_about")).is_error
    waiver = '[[waiver]]\nactions = ["hire"]\namount = 9000'
    (buyer.profile.directory / "policy.toml").write_text(f'allow = ["*"]\n{waiver}\n{policy}')
    assert code(await toolset.call("hire", AUCTION | terms)) == expected
    assert (states(buyer), await balance(sandbox, buyer)) == (["cancelled"], before)


async def test_a_hire_that_is_cancelled_while_it_pays_is_paid_in_full_and_goes_on(buyer, seller, sandbox):
    class Slow(SandboxWallet):
        async def pay(self, payment):
            paying.set()
            await cancelled.wait()
            return await super().pay(payment)

    waive_approvals(buyer)
    paying, cancelled, before = asyncio.Event(), asyncio.Event(), await balance(sandbox, buyer)
    toolset = Toolset(buyer, wallet=Slow(sandbox.url))
    async with toolset.working():
        call = asyncio.create_task(toolset.call("hire", direct_hire(seller)))
        await paying.wait()
        call.cancel()
        await asyncio.wait([call])
        cancelled.set()
        await until(lambda: states(buyer) == ["delivered"])
    assert before - await balance(sandbox, buyer) == PRICE + FEE


async def test_with_the_marketplace_down_the_worker_starts_and_a_hire_says_why(buyer, dead_url, monkeypatch):
    monkeypatch.setattr(following, "_OUTAGE_SECONDS", 0)
    toolset = Toolset(client := AutomorphClient(dead_url, buyer.identity, guard=buyer.guard))
    async with toolset.working():
        assert not (await toolset.call("get_budget")).is_error
        reply = await toolset.call("hire", AUCTION)
    await client.close()
    assert (code(reply), buyer.guard.approvals.recent()) == ("connection_failed", [])
