"""Jobs, their results and what a person decides about them; sellers; and the accounts."""

import asyncio
from typing import Literal
from urllib.parse import quote

from aiohttp import web
from msgspec.structs import asdict

from automorph_sdk.dashboard.views.parts import Views
from automorph_sdk.dashboard.wire import (
    Input,
    Page,
    PageByTime,
    Position,
    Text,
    arguments,
    reply,
    reply_with,
    reply_with_file,
)
from automorph_sdk.errors import InvalidArgumentsError, JobError
from automorph_sdk.guard.admission.approvals import user_name
from automorph_sdk.jobs import JobStore
from automorph_sdk.jobs.records import DecisionKind

_JOB = "/api/jobs/{id:[0-9A-Za-z-]+}"


class _Search(PageByTime):
    text: Text | None = None
    state: Text | None = None
    role: Literal["buyer", "seller"] | None = None
    provider: Text | None = None
    batch: Text | None = None


class _Result(Input):
    digest: Text | None = None


class _Decision(_Result, kw_only=True):
    kind: DecisionKind
    value: Text | None = None
    updated: float | None = None


class _Batch(Input):
    batch: Text


class _Sellers(Page):
    offset: Position = 0


class JobRoutes:
    def __init__(self, views: Views) -> None:
        self._views = views

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/jobs", self._search),
            web.get(_JOB, self._job),
            web.get(f"{_JOB}/result", self._result),
            web.get(_JOB + "/files/{index:[0-9]{1,4}}", self._file),
            web.post(f"{_JOB}/decision", self._decide),
            web.post("/api/unpause", self._unpause),
            web.get("/api/sellers", self._sellers),
            web.get("/api/accounts/days", self._days),
            web.get("/api/accounts.csv", self._accounts),
        ]

    async def _search(self, request: web.Request) -> web.Response:
        search = asdict(await arguments(request, _Search))
        return reply(await asyncio.to_thread(self._views.jobs.search, **search))

    async def _job(self, request: web.Request) -> web.Response:
        return await reply_with(self._views.job, request.match_info["id"])

    async def _result(self, request: web.Request) -> web.Response:
        digest = (await arguments(request, _Result)).digest
        return await reply_with(self._views.results.read, request.match_info["id"], digest)

    async def _file(self, request: web.Request) -> web.StreamResponse:
        digest, given = (await arguments(request, _Result)).digest, request.match_info
        path = await asyncio.to_thread(self._views.results.file, given["id"], digest, int(given["index"]))
        # Whatever the file holds, a browser only saves it.
        disposition = f"attachment; filename*=UTF-8''{quote(path.name, safe='')}"
        file = await asyncio.to_thread(path.open, "rb")
        return web.Response(
            body=file, content_type="application/octet-stream", headers={"Content-Disposition": disposition}
        )

    async def _decide(self, request: web.Request) -> web.Response:
        name, jobs = request.match_info["id"], self._views.job_store
        await jobs.store.call(_record, jobs, name, await arguments(request, _Decision))
        return await reply_with(self._views.job, name)

    async def _unpause(self, request: web.Request) -> web.Response:
        jobs = self._views.job_store
        await jobs.store.call(_unpause, jobs, (await arguments(request, _Batch)).batch)
        return await reply_with(self._views.jobs.needs)

    async def _sellers(self, request: web.Request) -> web.Response:
        page = await arguments(request, _Sellers)
        return await reply_with(self._views.sellers, page.limit, page.offset)

    async def _days(self, _: web.Request) -> web.Response:
        return await reply_with(self._views.money.by_day)

    async def _accounts(self, _: web.Request) -> web.Response:
        return await reply_with_file(self._views.money.write_accounts, "text/csv")


def _record(jobs: JobStore, name: str, decision: _Decision) -> None:
    with jobs.store.transaction(durable=True):
        job = jobs.get(name)
        # An answer about one payment must not be taken for a later one, which would then be made twice.
        if decision.kind in ("paid", "not_paid") and decision.updated != job.updated:
            raise JobError("the job has changed since it was read; look again", code="stale_decision")
        jobs.record_decision(job.id, decision.kind, decision.value, digest=decision.digest, by=user_name())


def _unpause(jobs: JobStore, batch: str) -> None:
    if not any(jobs.queue.unpause(job.agent, batch) for job in jobs.list(1, batch=batch)):
        raise InvalidArgumentsError(f"no batch {batch!r:.80} is paused", code="not_found")
