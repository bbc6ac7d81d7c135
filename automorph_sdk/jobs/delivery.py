"""Waiting for a result. Anyone can post one, so none of them decides anything by itself."""

import time
from collections.abc import Container

from automorph_sdk.errors import InvalidBlobError, JobError, ToolError
from automorph_sdk.jobs.ending import cancel, end_if_settled
from automorph_sdk.jobs.tracker import Tracker, digest_of, rows
from automorph_sdk.pubsub.results import open_result
from automorph_sdk.signing.jsontext import JsonObject

_IN_PROGRESS = ("pending", "running")


async def collect(job: Tracker, wait: float | None, set_aside: Container[str] = ()) -> None:
    """Wait for a result that has not been judged, or else for the end of the job's time."""
    examined: set[int] = set()

    async def look() -> float:
        listed = rows(await job.call("get_results_by_request", request_id=job.request_id), "results")
        for row in listed:
            mark = hash((row["id"], str(row.get("status")), str(row.get("results"))))
            if row.get("status") not in _IN_PROGRESS and mark not in examined:
                if await _offer(job, row, set_aside):
                    return 0
                examined.add(mark)
        record = job.record
        deadline, grace = record.waiting_since + record.limits["timeout"], record.limits["grace"]
        if record.doubted_at is None or grace is None or any(r.get("status") in _IN_PROGRESS for r in listed):
            return float(deadline)
        return float(min(deadline, record.doubted_at + grace))

    if await job.watch(look, wait) and job.record.state != "delivered":
        await _give_up(job)


async def _offer(job: Tracker, row: JsonObject, set_aside: Container[str]) -> bool:
    """Make this result the one that awaits a verdict, if it is readable and new."""
    assert job.client.identity
    try:
        if not (row.get("status") == "complete" and row.get("results")):
            row = await job.call("get_result", result_id=row["id"])
        if row.get("status") in _IN_PROGRESS:
            return False
        value = open_result(row, job.client.identity)
    except (InvalidBlobError, JobError, ToolError) as error:
        if job.record.doubted_at is None:
            await job.save("doubted", str(error), doubted_at=time.time(), reason=str(error)[:1000])
        return False
    # The content is what gets judged: whoever likes can change what an id holds.
    if (digest := digest_of(value)) in job.record.rejected or digest in set_aside:
        return False
    found = {"result": value, "result_id": row["id"], "digest": digest}
    await job.save("delivered", f"result {row['id']}", state="delivered", reason=None, **found)
    return True


async def put_back(job: Tracker, step: str, reason: str, rejected: list[str]) -> None:
    """Let go of the result at hand. Another may still come, until the refund is taken."""
    await job.save(
        step,
        reason,
        state="refund_due" if job.record.price else "working",
        intent=None,
        result=None,
        result_id=None,
        digest=None,
        rejected=rejected,
        doubted_at=time.time(),
        reason=reason,
    )


async def _give_up(job: Tracker) -> None:
    record = job.record
    reason = record.reason or f"no result came within {record.limits['timeout']:g} s"
    if not record.price:
        await cancel(job, reason)
    elif not await end_if_settled(job) and record.state != "refund_due":
        await job.save("overdue", reason, state="refund_due", reason=reason)
