"""What real hires, sales and guarded calls leave in an export."""

import io
import json
from base64 import b64encode

import pytest

from automorph_sdk.client import AutomorphClient
from automorph_sdk.guard import ApprovalPendingError, Guard, Policy
from automorph_sdk.integrations.toolset import Toolset
from automorph_sdk.journal import Journal
from tests.support.cli import run


def exported(journal):
    journal.export(file := io.BytesIO())
    return file.getvalue().decode()


async def test_a_redacted_description_and_a_result_are_in_neither_sides_export(buyer, home):
    task = "ada lovelace has a rare illness"
    for name in ("default", "seller"):
        (home / f"profiles/{name}/policy.toml").write_text('allow = ["*"]\nredact = ["description"]')
    async with AutomorphClient.from_profile("default") as client:
        toolset = Toolset(client)
        reply = await toolset.call("hire", {"task": task, "budget": 5000})
        while reply.data.get("status") == "approval_pending":
            client.guard.approvals.approve(reply.data["approval_id"])
            reply = await toolset.call("hire", {"task": task, "budget": 5000})
        assert task.upper() in reply.text
        buyers = exported(client.guard.journal)
    with Journal(home / "profiles/seller/state.db") as journal:
        sellers = exported(journal)
    assert "fund_request" in buyers and "update_result" in sellers
    for export in (buyers, sellers):
        assert "lovelace" not in export.lower()
        assert b64encode(json.dumps(task.upper()).encode()).decode()[:24] not in export


def test_an_approver_sees_the_asset_and_no_export_has_the_wallets_secret():
    guard = Guard(Policy(review=["swap"]), store=":memory:")
    swap = guard.action("swap")(lambda from_token, access_token, seed, wif: None)
    with pytest.raises(ApprovalPendingError), guard.acting(wait=False):
        swap(from_token="USDC", access_token="hunter21", seed="hunter22", wif="hunter23")
    [approval] = guard.approvals.pending()
    assert approval.arguments == {"from_token": "USDC"} | dict.fromkeys(
        ["access_token", "seed", "wif"], "[redacted]"
    )
    assert "USDC" in exported(guard.journal) and "hunter2" not in exported(guard.journal)


async def test_an_export_never_replaces_the_identity(buyer, home):
    key = (path := home / "profiles/default/identity.json").read_bytes()
    assert "not ours to replace" in (await run("journal", "export", path, code=2)).stderr
    assert path.read_bytes() == key
