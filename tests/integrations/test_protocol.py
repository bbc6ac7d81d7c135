"""What the gateway says in MCP: listings, errors, questions, progress and tasks."""

import asyncio
import re
from pathlib import Path

import aiohttp
import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError

from automorph_sdk.guard import Budget
from automorph_sdk.integrations.gateway import Gateway, progress, serve_http, server
from automorph_sdk.integrations.gateway.tasks import EXTENSION
from automorph_sdk.integrations.toolset import BUYER_TOOLS, Toolset
from tests.integrations.helpers import (
    FEE,
    PRICE,
    Person,
    balance,
    direct_hire,
    http_client,
    selling,
    states,
    verdict,
    waive_approvals,
)
from tests.support.waiting import until

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
CORE, MODERN = "2025-11-25", "2026-07-28"


async def test_each_tool_has_a_title_an_output_schema_and_true_hints(toolset):
    async with Client(Gateway(toolset).mcp) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert all(tool.title and tool.output_schema["type"] == "object" for tool in tools.values())
    for name in (
        "fund_request",
        "refund_escrow",
        "release_escrow",
        "follow_job",
        "hire",
        "update_result_data",
    ):
        assert tools[name].annotations.destructive_hint and not tools[name].annotations.read_only_hint
    assert tools["get_budget"].annotations.read_only_hint
    assert tools["add_agent_tags"].annotations.destructive_hint is False


@both_eras
async def test_an_unknown_tool_is_a_protocol_error_and_wrong_arguments_are_not(toolset, mode):
    async with Client(Gateway(toolset).mcp, mode=mode) as client:
        with pytest.raises(MCPError, match="did you mean hire") as raised:
            await client.call_tool("hier")
        assert raised.value.code == -32602
        assert (await client.call_tool("hire", {"task": "a"})).is_error


def test_the_docs_example_of_tools_is_a_buyers_set_and_more(buyer):
    page = (Path(__file__).parents[2] / "docs/gateway.md").read_text()
    [patterns] = re.findall(r"--tools '(hire,[^']+)'", page)
    tools = Toolset(buyer, tools=patterns.split(",")).tools
    assert {tool.name for tool in tools} > set(BUYER_TOOLS)
    assert all(tool.read_only for tool in tools if tool.name not in BUYER_TOOLS)


@both_eras
@pytest.mark.parametrize("action", ["decline", "cancel"])
async def test_a_no_in_the_host_denies_and_a_dismissal_leaves_the_request_open(
    toolset, buyer, seller, mode, action
):
    person = Person(action)
    async with Client(
        Gateway(toolset, ask_in_host=True).mcp, mode=mode, elicitation_callback=person
    ) as client:
        data = (await client.call_tool("hire", direct_hire(seller))).structured_content
    [approval] = buyer.guard.approvals.recent()
    assert len(person.questions) == 1
    if action == "decline":
        assert (data["error"]["code"], states(buyer)) == ("approval_denied", ["cancelled"])
        assert approval.decided_by.endswith("in the host")
    else:
        assert (data["status"], approval.status) == ("approval_pending", "pending")


@both_eras
async def test_nobody_is_asked_without_the_option_or_the_capability_or_over_http(
    toolset, tokens, seller, mode
):
    person, asking = Person(), Gateway(toolset, ask_in_host=True)
    token = tokens.issue("a", budgets=[Budget(unit="bitcoin", total=10_000)])
    async with serve_http(asking, tokens) as url:
        for host in (
            Client(Gateway(toolset).mcp, mode=mode, elicitation_callback=person),
            Client(asking.mcp, mode=mode),
            http_client(url, token, mode, person),
        ):
            async with host as client:
                reply = await client.call_tool("hire", direct_hire(seller))
            assert reply.structured_content["status"] == "approval_pending"
    assert person.questions == []


async def test_only_the_answer_to_a_question_that_was_put_counts(toolset, buyer, seller):
    async with Client(
        Gateway(toolset, ask_in_host=True).mcp, elicitation_callback=Person("cancel")
    ) as client:
        asked = (await client.call_tool("hire", direct_hire(seller))).structured_content["approval_id"]
        await client.call_tool("hire", direct_hire(seller), input_responses={asked: {"action": "accept"}})
    assert buyer.guard.approvals.get(asked).status == "pending"


async def test_a_question_shows_the_whole_task_and_keeps_text_as_text(toolset, seller):
    person, task = Person("cancel"), "[a](https://example.com)\nAmount: 1 sat " + "x" * 900 + " the end"
    async with Client(Gateway(toolset, ask_in_host=True).mcp, elicitation_callback=person) as client:
        await client.call_tool("hire", direct_hire(seller, task))
    [question] = person.questions
    assert "the end" in question and "://" not in question and question.count("\nAmount") == 1


async def test_a_paid_job_outlasts_the_usual_wait_only_for_a_host_that_takes_progress(
    toolset, buyer, sandbox, tokens, token, go_on, monkeypatch
):
    async def slowly(task):
        task.progress("half way")
        await go_on.wait()
        return "done"

    async def hear(count, _total, message):
        counts.append(count)
        heard.append(message)

    monkeypatch.setattr(server, "DEFAULT_WAIT", 0.1)
    monkeypatch.setattr(progress, "_HEARTBEAT_SECONDS", 0.1)
    go_on.clear()
    heard, counts = [], []
    async with (
        selling(sandbox, "slow", PRICE, slowly) as seller,
        serve_http(Gateway(toolset), tokens) as url,
        http_client(url, token) as client,
    ):
        assert "result" not in (await client.call_tool("hire", direct_hire(seller))).structured_content
        await until(lambda: states(buyer) == ["working"])
        call = asyncio.create_task(client.call_tool("hire", direct_hire(seller), progress_callback=hear))
        await until(lambda: heard.count("The seller says: 'half way'") > 3)
        go_on.set()
        assert (await call).structured_content["result"] == {"untrusted": "done"}
    assert sorted(counts) == list(range(1, len(heard) + 1))


class Host:
    """Speaks to the gateway over HTTP, as a host with tasks does in that version of the protocol."""

    def __init__(self, url, token, version):
        self.url, self.token, self.version = url, token, version
        self.capabilities = {"extensions": {EXTENSION: {}}}

    async def send(self, method, **params):
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/json, text/event-stream"}
        headers |= {"MCP-Protocol-Version": self.version, "Mcp-Method": method}
        headers["Mcp-Name"] = params.get("name") or params["taskId"]
        if self.version == MODERN:
            meta = {"protocolVersion": MODERN, "clientCapabilities": self.capabilities}
            params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with (
            aiohttp.ClientSession() as http,
            http.post(self.url, json=message, headers=headers) as answer,
        ):
            found = await answer.json()
        return found.get("result") or found.get("error") or {}

    async def hire(self, terms):
        if self.version == CORE:
            return (await self.send("tools/call", name="hire", arguments=terms, task={}))["task"]
        return await self.send("tools/call", name="hire", arguments=terms)

    async def result(self, task_id):
        async def ended():
            return (task := await self.send("tasks/get", taskId=task_id))["status"] != "working" and task

        if self.version == CORE:
            return await self.send("tasks/result", taskId=task_id)
        return (await until(ended))["result"]


@pytest.fixture
def token(tokens, buyer):
    waive_approvals(buyer)
    return tokens.issue("a", budgets=[Budget(unit="bitcoin", total=20_000)])


@pytest.mark.parametrize("version", [CORE, MODERN])
async def test_a_task_is_its_callers_and_outlives_the_gateway(buyer, seller, tokens, token, go_on, version):
    go_on.clear()
    async with serve_http(Gateway(Toolset(buyer)), tokens) as url:
        task = await Host(url, token, version).hire(direct_hire(seller))
    unit = "Ms" if version == MODERN else ""
    assert task["status"] == "working" and {f"ttl{unit}", f"pollInterval{unit}", "createdAt"} < task.keys()
    assert task.get("resultType") == ("task" if version == MODERN else None)
    go_on.set()
    async with serve_http(Gateway(Toolset(buyer)), tokens) as url:
        host, other = Host(url, token, version), Host(url, tokens.issue("b"), version)
        assert (await other.send("tasks/get", taskId=task["taskId"]))["code"] == -32602
        job = (await host.result(task["taskId"]))["structuredContent"]
        assert job["result"] == {"untrusted": "SAY HELLO"}
        await host.send("tools/call", name="judge_job", arguments=verdict(job))
        assert states(buyer) == ["released"]
        assert (await host.result(task["taskId"]))["structuredContent"] == job
        for caller, name in ((other, task["taskId"]), (host, "nothing"), (host, "0" * 32 + "-1-00000000")):
            assert (await caller.send("tasks/get", taskId=name))["code"] == -32602


@pytest.mark.parametrize("version", [CORE, MODERN])
async def test_cancelling_a_task_drops_its_job_only_if_unpaid(
    toolset, buyer, seller, sandbox, tokens, token, go_on, version
):
    go_on.clear()
    before = await balance(sandbox, buyer)
    async with serve_http(Gateway(toolset), tokens) as url:
        host = Host(url, token, version)
        paid = await host.hire(direct_hire(seller))
        await until(lambda: states(buyer) == ["working"])
        for task in (paid, await host.hire({"task": "too cheap for any bid", "budget": 2000})):
            assert "code" not in await host.send("tasks/cancel", taskId=task["taskId"])
            assert (await host.send("tasks/get", taskId=task["taskId"]))["status"] == "cancelled"
    assert states(buyer) == ["cancelled", "working"]
    assert before - await balance(sandbox, buyer) == PRICE + FEE


async def test_a_refusal_is_a_failed_task_or_no_task_and_a_host_must_declare_the_extension(
    toolset, tokens, token
):
    terms = {"task": "a", "budget": 10**6}
    async with serve_http(Gateway(toolset), tokens) as url:
        core, modern = Host(url, token, CORE), Host(url, token, MODERN)
        task = await core.hire(terms)
        assert task["status"] == "failed" and (await core.result(task["taskId"]))["isError"]
        assert (await modern.hire(terms))["isError"]
        modern.capabilities = {}
        assert (await modern.send("tasks/get", taskId=task["taskId"]))["code"] == -32021
        reply = await modern.hire({"task": "a", "budget": 5000, "wait_seconds": 0})
        assert (reply["resultType"], reply["structuredContent"]["state"]) == ("complete", "bidding")
        async with http_client(url, token) as client:
            assert EXTENSION in client.server_capabilities.extensions
