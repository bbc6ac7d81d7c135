"""The real command, driven by the official clients."""

import asyncio
import json
import os
import shlex
import signal
from pathlib import Path

import aiohttp
import pytest
from mcp import Client, StdioServerParameters

from automorph_sdk.common import observer
from tests.integrations.helpers import (
    FEE,
    PRICE,
    Person,
    balance,
    direct_hire,
    http_client,
    http_gateway,
    states,
    verdict,
    waive_approvals,
)
from tests.support.cli import AUTOMORPH, automorph, automorph_json, host_entry, run, running
from tests.support.programs import missing, require
from tests.support.waiting import until

HERE = Path(__file__).parent
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
TELEMETRY = """
import os
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export as metric_export
from opentelemetry.sdk.trace import TracerProvider, export

out = open(os.environ["REPORT"], "a")
trace.set_tracer_provider(tracer := TracerProvider())
tracer.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(out=out)))
reader = metric_export.PeriodicExportingMetricReader(metric_export.ConsoleMetricExporter(out=out), 300)
metrics.set_meter_provider(MeterProvider([reader]))
"""


async def python_buys(client):
    async def on_progress(_count, _total, message):
        progress.append(message)

    progress = []
    await client.list_tools()
    hired = await client.call_tool(
        "hire", {"task": "say hello", "budget": 5000}, progress_callback=on_progress
    )
    judged = await client.call_tool("judge_job", verdict(hired.structured_content))
    return {"job": judged.structured_content, "progress": progress}


async def typescript_buys(entry, *how, token=""):
    if not (HERE.parent / "js/node_modules").is_dir():
        missing("`npm ci` in tests/js")
    words = [require("node"), HERE / "gateway_client.mjs", json.dumps(entry), *how]
    with running(*words, stdout=-1, env=os.environ | {"AUTOMORPH_GATEWAY_TOKEN": token}) as node:
        return json.loads((await asyncio.to_thread(node.communicate))[0])


def assert_released(seen):
    assert (seen["job"]["state"], seen["job"]["result"]) == ("released", {"untrusted": "SAY HELLO"})


def assert_asked_twice(questions):
    hire, release = questions
    assert all(words in hire for words in ("5,000 sats", "up to 1,000 in fees", "say hello"))
    assert all(words in release for words in ("4,000 sats", "SAY HELLO", "play money"))


async def test_each_official_client_finishes_a_job_in_two_calls_approved_in_the_host(sandbox, buyer, seller):
    before, entry, person = await balance(sandbox, buyer), host_entry("--ask-in-host"), Person()
    async with Client(StdioServerParameters(**entry), elicitation_callback=person) as client:
        assert client.protocol_version == "2026-07-28" and "untrusted" in client.instructions
        assert len((await client.list_tools()).tools) <= 12
        python = await python_buys(client)
    for seen in (python | {"questions": person.questions}, await typescript_buys(entry)):
        assert_released(seen)
        assert_asked_twice(seen["questions"])
        assert "Posting the task" in seen["progress"] and len(set(seen["progress"])) > 1
    assert before - await balance(sandbox, buyer) == 2 * (PRICE + FEE)


async def test_the_typescript_client_hires_through_a_task(buyer, seller):
    seen = await typescript_buys(host_entry("--ask-in-host"), "task")
    assert_released(seen)
    assert_asked_twice(seen["questions"])
    assert (seen["statuses"][0], seen["statuses"][-1]) == ("working", "completed")


async def test_a_job_whose_host_went_away_is_found_delivered_later(sandbox, buyer, seller, go_on):
    go_on.clear()
    before, entry = await balance(sandbox, buyer), StdioServerParameters(**host_entry())
    async with Client(entry) as client:
        asked = (await client.call_tool("hire", direct_hire(seller))).structured_content
        await run(*shlex.split(asked["command"])[1:])
        await until(lambda: states(buyer) == ["working"])  # with no further call
    go_on.set()
    async with Client(entry) as client:
        await until(lambda: states(buyer) == ["delivered"])
        [job] = (await client.call_tool("list_jobs")).structured_content["jobs"]
        job = (await client.call_tool("follow_job", {"job_id": job["job_id"]})).structured_content
    assert job["result"] == {"untrusted": "SAY HELLO"}
    assert before - await balance(sandbox, buyer) == PRICE + FEE


async def test_both_finish_one_over_http_on_tokens_that_are_then_revoked(sandbox, buyer, seller):
    waive_approvals(buyer)
    before = await balance(sandbox, buyer)
    parent = automorph("token", "issue", "lead", "--budget", "12_000", "--depth", "1").stdout.strip()
    with http_gateway() as url:
        words = ("token", "issue", "writer", "--budget", "6000:Bitcoin", "--gateway", url)
        child = automorph(
            *words, AUTOMORPH_GATEWAY_TOKEN=parent, AUTOMORPH_HOME="/dev/null/none"
        ).stdout.strip()
        async with http_client(url, parent) as client:
            python = await python_buys(client)
        for seen in (python, await typescript_buys({"url": url}, token=child)):
            assert_released(seen)
            assert "The seller is working" in seen["progress"]
        assert before - await balance(sandbox, buyer) == 2 * (PRICE + FEE)

        listed = automorph_json("token")
        left = {row["subject"]: row["budgets"][0]["left"] for row in listed}
        assert left == {"lead": 2000, "lead/writer": 1000}
        assert "2,000 sats" in automorph("token").stdout
        automorph("token", "revoke", listed[0]["id"])
        assert "revoked" in automorph(*words, code=9, AUTOMORPH_GATEWAY_TOKEN=child).stderr
    recorded = json.dumps([entry.data for entry in buyer.guard.journal.entries()])
    assert listed[1]["id"] in recorded
    assert parent[-40:] not in recorded and child[-40:] not in recorded


def send(process, number, method, params):
    message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    print(json.dumps(message), file=process.stdin, flush=True)


def test_stdout_carries_nothing_but_mcp_even_when_native_code_prints(sandbox, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import ctypes, os\nprint('python')\nos.write(1, b'direct')\nctypes.CDLL(None).puts(b'buffered')\n"
        "class Wallet:\n    pay = print\n"
    )
    words = [AUTOMORPH, "gateway", "--wallet", "noisy:Wallet", "--tools", "get_about, hire"]
    with running(
        *words, stdin=-1, stdout=-1, stderr=-1, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    ) as process:
        for number, (method, params) in enumerate([("initialize", HELLO), ("tools/list", {})]):
            send(process, number, method, params)
            answer = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        process.wait()  # with its input still open
        rest, notes = process.communicate()
    assert [tool["name"] for tool in answer["result"]["tools"]] == ["hire", "get_about"]
    assert (rest, process.returncode) == ("", 0)
    assert all(word in notes for word in ("local sandbox", "python", "direct", "buffered"))


@pytest.mark.parametrize("how", ["SIGTERM", "end of input"])
async def test_as_a_service_it_logs_json_is_healthy_and_stops_keeping_its_jobs(buyer, how):
    waive_approvals(buyer)
    words = [AUTOMORPH, "gateway", "--log-format", "json", "--health", "0"]
    with running(*words, stdin=-1, stdout=-1, stderr=-1) as process:
        started = next(line for line in process.stderr if "/health" in line)
        url = next(value for value in json.loads(started).values() if str(value).startswith("http://"))
        async with aiohttp.ClientSession() as session, session.get(url) as answer:
            assert await answer.json() == {"status": "ok"}
        send(process, 0, "initialize", HELLO)
        send(process, 1, "tools/call", {"name": "hire", "arguments": {"task": "a", "budget": 5000}})
        await until(lambda: states(buyer) == ["bidding"])
        process.terminate() if how == "SIGTERM" else process.stdin.close()
        logged = [json.dumps(json.loads(line)) for line in await asyncio.to_thread(process.stderr.readlines)]
        assert process.wait() == 0
    assert "stopped" in logged[-1] and any("posted" in line for line in logged)
    assert states(buyer) == ["bidding"]


async def test_it_reports_traces_and_metrics_to_opentelemetry(buyer, seller, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TELEMETRY)
    waive_approvals(buyer)
    entry = host_entry()
    entry["env"] |= {"PYTHONPATH": str(tmp_path), "REPORT": str(report := tmp_path / "report")}
    async with Client(StdioServerParameters(**entry)) as client:
        job = (await client.call_tool("hire", direct_hire(seller))).structured_content
        for expected in ("automorph.escrow", "fund_request", f"{observer.trace_id(job['job_id']):032x}"):
            await until(lambda: expected in report.read_text())  # noqa: B023
