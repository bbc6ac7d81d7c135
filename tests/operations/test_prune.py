import json
from hashlib import sha256

import pytest

from automorph_sdk import JobError
from automorph_sdk.jobs import Job, JobStore, hire
from tests.support.cli import run
from tests.support.stores import postgres_server

TERMS = {"budget": 5000, "window": 0, "grace": 0}


@pytest.fixture(params=["sqlite", "postgres"], autouse=True)
def database(request, home, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("AUTOMORPH_STORE", postgres_server().new_store_url())


async def printed(*words):
    return json.loads((await run(*words, "--json")).stdout)


async def test_prune_archives_what_has_ended_and_keeps_what_guards_money(buyer, sandbox, tmp_path):
    paid = await hire(buyer, "once", key="june", check=bool, **TERMS)
    with_file = await hire(buyer, "a file", input={}, check=lambda _: True, **TERMS)
    kept_file = with_file.files[0]
    rejected = await hire(buyer, "bad", check=lambda _: False, **TERMS)
    await buyer.guard.store.call(buyer.guard.journal.flush)
    accounts, budgets = await printed("accounts"), buyer.guard.budgets.status()
    balance, folder = sandbox.balance(buyer.agent_id), tmp_path / "archive"

    assert (await printed("prune", "--to", folder))["jobs"] == 0
    assert not folder.exists()
    done = await printed("prune", "--days", 0, "--to", folder)
    assert done["jobs"] >= 2 and done["entries"]

    [archive] = folder.glob("jobs-*.jsonl")
    archived = {job["id"]: job for job in map(json.loads, archive.read_text().splitlines())}
    assert "ONCE" in archived[paid.id]["results"].values() and rejected.id not in archived
    assert [path.read_text() for path in folder.glob("files/*/*/loud.txt")] == ["LOUD"]
    with pytest.raises(FileNotFoundError):
        kept_file.read_bytes()
    journal = buyer.guard.journal
    assert (
        journal.newest(1, kind="jobs_archived")[0].data["sha256"] == sha256(archive.read_bytes()).hexdigest()
    )
    assert journal.verify().first == done["entries"] + 1
    assert journal.export_run(paid.id, archives=folder)["header"]["status"] == "completed"
    assert (await printed("accounts"), buyer.guard.budgets.status()) == (accounts, budgets)

    again = await hire(buyer, "once", key="june", check=bool, **TERMS)
    assert (again.id, again.state, sandbox.balance(buyer.agent_id)) == (paid.id, "released", balance)
    with pytest.raises(JobError, match="archived"):
        _ = again.result
    assert "archived" in (await run("jobs", "resume", with_file.id, code=13)).stderr
    shown = await printed("jobs", "resume", with_file.id)
    assert (shown["state"], shown["archived"], shown["files"]) == ("released", True, [])
    sandbox.advance(144)
    await (await Job.load(buyer, rejected.id)).refund()
    assert sandbox.balance(buyer.agent_id) > balance


async def test_the_files_that_a_killed_prune_left_go_with_the_next(buyer):
    done, kept = [await hire(buyer, "a file", input={}, check=lambda _: True, **TERMS) for _ in range(2)]
    JobStore(buyer.guard.store).remove_archived([done.id])
    left = done.files[0]
    await run("prune")
    assert (left.exists(), kept.files[0].read_text()) == (False, "LOUD")
