"""What real jobs report, read back through the OpenTelemetry SDK."""

import asyncio
import logging

from automorph_sdk.cli.service_options import as_service
from automorph_sdk.client import AutomorphClient
from automorph_sdk.common import observer
from automorph_sdk.common.service import Service
from automorph_sdk.jobs import Job, hire, submit
from tests.support.telemetry import telemetry

TERMS = {"budget": 5000, "window": 0}


async def test_a_service_reports_jobs_escrow_budget_and_lag(buyer):
    async def figures(name):
        return await asyncio.to_thread(collected.figures, f"automorph.{name}")

    collected = telemetry()
    await hire(buyer, "paid", check=bool, **TERMS)
    await hire(buyer, "unjudged", **TERMS)
    async with as_service(Service(), "worker", buyer.guard, buyer.agent_id):
        assert await figures("budget.left") == {("bitcoin", "*"): 100_000 - 2 * 3000}
        assert await figures("escrow") == {("bitcoin", True): 2000}
        assert await figures("jobs.needing_a_person") == {(): 1}
        await submit(buyer, "waiting", check="named", **TERMS)
        counts = {key: count for key, count in (await figures("jobs")).items() if count}
        assert counts == {("buyer", state): 1 for state in ("released", "delivered", "draft")}
        lag = await figures("jobs.oldest_due")
        assert lag["buyer",] > lag["seller",] == 0
    assert await figures("jobs") == {}


async def test_a_job_taken_up_by_another_client_stays_one_trace_and_logs_no_secret(buyer, caplog):
    collected = telemetry()
    with caplog.at_level(logging.DEBUG, "automorph_sdk"):
        job = await Job.create(buyer, "a private matter", **TERMS)
        await job.post()
        async with AutomorphClient.from_profile("default") as restarted:
            await (await Job.load(restarted, job.id)).run(check=bool)
    spans = collected.spans(observer.trace_id(job.id))
    assert {"create_request", "fund_request", "release_escrow"} <= {span.name for span in spans}
    reports = [
        record.automorph for record in caplog.records if getattr(record, "automorph", {}).get("job") == job.id
    ]
    assert {"bidding", "chosen", "working", "delivered", "released"} <= {
        each.get("state") for each in reports
    }
    assert {1000, 2000} <= {each.get("amount") for each in reports}
    told = (caplog.text + "".join(span.to_json() for span in spans)).lower()
    assert "private matter" not in told and buyer.identity.private_key not in told
