"""The real command, driven by the official clients, with each approval given by another process."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.integrations.gateway_support import (  # noqa: F401
    FEE,
    PRICE,
    balance,
    buyer,
    http_client,
    sandbox,
    seller,
)
from tests.support.cli import AUTOMORPH, automorph, automorph_json, host_entry, http_gateway, run
from tests.support.programs import missing, require

# ruff: noqa: F811

HERE = Path(__file__).parent


async def person_runs(command):
    await run(*shlex.split(command)[1:])


async def python_buys(client):
    async def call(name, **arguments):
        reply = await client.call_tool(name, arguments)
        assert not reply.is_error, reply
        if reply.structured_content.get("status") != "approval_pending":
            return reply.structured_content
        approvals.append(name)
        await person_runs(reply.structured_content["command"])
        return await call(name, **arguments)

    approvals = []
    job = await call("hire", task="say hello", budget=5000)
    while "result" not in job:
        job = await call("follow_job", job_id=job["job_id"])
    job = await call("judge_job", job_id=job["job_id"], digest=job["digest"], accept=True)
    assert approvals == ["hire", "judge_job"]
    return job


async def typescript_buys(entry, token=""):
    if not (HERE.parent / "js/node_modules").is_dir():
        missing("`npm ci` in tests/js")
    words = [require("node"), HERE / "gateway_client.mjs", json.dumps(entry)]
    environment = os.environ | {"AUTOMORPH_GATEWAY_TOKEN": token}
    node = await asyncio.create_subprocess_exec(*words, stdin=-1, stdout=-1, env=environment)
    try:
        for _ in range(2):
            await person_runs(json.loads(await node.stdout.readline())["command"])
            node.stdin.write(b"\n")
        job = json.loads(await node.stdout.readline())
        assert await node.wait() == 0
    finally:
        if node.returncode is None:
            node.kill()
    assert "hire" in job["tools"] and "get_sdk_key" not in job["tools"]
    return job


async def assert_both_paid(jobs, sandbox, buyer, before):
    for job in jobs:
        assert (job["state"], job["result"]) == ("released", {"untrusted": "SAY HELLO"})
    assert before - await balance(sandbox, buyer) == 2 * (PRICE + FEE)


async def test_both_official_clients_finish_a_job_over_stdio(sandbox, buyer, seller):
    before, entry = await balance(sandbox, buyer), host_entry()
    async with Client(StdioServerParameters(**entry)) as client:
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert tools["get_request"].read_only_hint and tools["release_escrow"].destructive_hint
        assert "untrusted" in client.instructions
        first = await python_buys(client)
    await assert_both_paid([first, await typescript_buys(entry)], sandbox, buyer, before)


async def test_both_finish_one_over_http_on_tokens_that_are_then_revoked(sandbox, buyer, seller):
    before = await balance(sandbox, buyer)
    parent = automorph("token", "issue", "lead", "--budget", "12_000", "--depth", "1").stdout.strip()
    with http_gateway() as url:
        words = ("token", "issue", "writer", "--budget", "5000:Bitcoin", "--gateway", url)
        child = automorph(
            *words, AUTOMORPH_GATEWAY_TOKEN=parent, AUTOMORPH_HOME="/dev/null/none"
        ).stdout.strip()
        async with http_client(url, parent) as client:
            first = await python_buys(client)
        await assert_both_paid([first, await typescript_buys({"url": url}, child)], sandbox, buyer, before)

        listed = automorph_json("token")
        left = {row["subject"]: row["budgets"][0]["left"] for row in listed}
        assert left == {"lead": 2000, "lead/writer": 0}
        assert "2,000 sats" in automorph("token").stdout
        automorph("token", "revoke", listed[0]["id"])
        assert "revoked" in automorph(*words, code=9, AUTOMORPH_GATEWAY_TOKEN=child).stderr
    recorded = json.dumps([entry.data for entry in buyer.guard.journal.entries()])
    assert listed[1]["id"] in recorded
    assert parent[-40:] not in recorded and child[-40:] not in recorded


def test_stdout_carries_nothing_but_mcp_even_on_first_use(sandbox, tmp_path):
    (tmp_path / "noisy.py").write_text("print('loading')\nclass Wallet:\n    pay = print\n")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    words = [AUTOMORPH, "gateway", "--wallet", "noisy:Wallet", "--tools", "get_about, hire"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(words, stdin=-1, stdout=-1, stderr=-1, text=True, env=environment) as process:
        for number, (method, params) in enumerate([("initialize", hello), ("tools/list", {})]):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        process.wait()  # with its input still open
        rest, notes = process.communicate()
    assert [tool["name"] for tool in answer["result"]["tools"]] == ["hire", "get_about"]
    assert (rest, process.returncode) == ("", 0)
    assert "local sandbox" in notes


def test_the_printed_block_keeps_the_options_and_holds_no_secret():
    secrets = {"AUTOMORPH_TOKEN": "hunter2", "AUTOMORPH_STORE": "postgresql://me:hunter2@localhost/db"}
    entry = host_entry("--profile", "work", "--issuer", "me", "--issuer-keys", "keys.json", **secrets)
    assert "hunter2" not in json.dumps(entry) and entry["env"].keys() > secrets.keys()
    assert {"work", str(Path("keys.json").absolute())} < set(entry["args"])
    assert host_entry("--http")["url"] == "http://127.0.0.1:8765/mcp"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("gateway --port 1", "needs --http"),
        ("gateway --issuer me", "go together"),
        ("token issue a --budget 0.5", "whole base units"),
        ("token issue a --expires 60", "a number and a unit"),
    ],
)
def test_a_wrong_option_is_named(words, cause):
    assert cause in automorph(*words.split(), code=2).stderr
