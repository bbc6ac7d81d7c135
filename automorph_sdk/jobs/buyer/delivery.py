"""Waiting for a result. Anyone can post one, so none of them decides anything by itself."""

import time
from collections.abc import Container, Iterable

from automorph_sdk.errors import InvalidBlobError, JobError, ToolError
from automorph_sdk.exchange.results import open_result
from automorph_sdk.jobs.answers import rows
from automorph_sdk.jobs.buyer.purchase import NextLook, Purchase
from automorph_sdk.jobs.records import digest_of
from automorph_sdk.jobs.states import PurchaseState
from automorph_sdk.signing.jsontext import JsonObject

_IN_PROGRESS = ("pending", "running")


class Inbox:
    """The results that one worker has seen."""

    def __init__(self, job: Purchase) -> None:
        self._job = job
        #: The digest of each listed content, or None if it is unusable, so that junk is decrypted once.
        self._digests: dict[int, str | None] = {}

    async def look(self, set_aside: Iterable[str] = ()) -> NextLook:
        """Look for a result that has not been judged. Return None if there is one, or if time is up."""
        job, began = self._job, time.time()
        passed_over = {None, *job.record.rejected, *set_aside}
        listed = rows(await job.call("get_results_by_request", request_id=job.request_id), "results")
        ended = [row for row in listed if row.get("status") not in _IN_PROGRESS]
        for row in ended:
            if await self._offer(row, passed_over):
                return None
        record, grace = job.record, job.record.limits["grace"]
        deadline: float = record.waiting_since + record.limits["timeout"]
        if record.doubted_at is not None and grace is not None and len(ended) == len(listed):
            deadline = min(deadline, record.doubted_at + grace)
        return deadline if max(began, record.doubted_at or 0) < deadline else None

    async def _offer(self, row: JsonObject, passed_over: Container[str | None]) -> bool:
        """Make this result the one that awaits a verdict, if it is readable and new."""
        job = self._job
        assert job.client.identity
        mark = hash((row["id"], str(row.get("status")), str(row.get("results"))))
        if row.get("results") and mark in self._digests and self._digests[mark] in passed_over:
            return False
        try:
            if not (row.get("status") == "complete" and row.get("results")):
                row = await job.call("get_result", result_id=row["id"])
            if row.get("status") in _IN_PROGRESS:
                return False
            value = open_result(row, job.client.identity)
        except (InvalidBlobError, JobError, ToolError) as error:
            if job.record.doubted_at is None:
                await job.save("doubted", str(error), doubted_at=time.time(), reason=str(error)[:1000])
            self._digests[mark] = None
            return False
        # The content is what gets judged: whoever likes can change what an id holds.
        self._digests[mark] = digest = digest_of(value)
        if digest in passed_over:
            return False
        found = {"result": value, "result_id": row["id"], "digest": digest}
        await job.save(
            "delivered",
            f"result {row['id']}",
            state=PurchaseState.DELIVERED,
            reason=None,
            is_being_checked=job.has_check,
            **found,
        )
        return True
