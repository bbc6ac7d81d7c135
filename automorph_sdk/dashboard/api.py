"""The REST and WebSocket routes under /api."""

import asyncio
import time
from tempfile import TemporaryFile
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from automorph_sdk.dashboard.access import Access
from automorph_sdk.dashboard.live import Feed
from automorph_sdk.dashboard.verdict import Verdict
from automorph_sdk.dashboard.views import PAGE, Views, listed, to_json
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import Guard
from automorph_sdk.guard.notifications.notifier import Notifier
from automorph_sdk.journal import Verification, verify_runproof
from automorph_sdk.journal.entries import Damaged
from automorph_sdk.journal.verify import failed

SESSION_PATH = "/api/session"

_Text = Annotated[str, msgspec.Meta(max_length=1000, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
_Position = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Input(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt `run` must not be taken to mean everything."""


class _Session(_Input):
    code: str


class _Run(_Input):
    run: _Text | None = None


class _Halt(_Run):
    reason: str = ""


class _Answer(_Input):
    note: _Text | None = None


class _Page(_Input):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = PAGE


class _JobPage(_Page):
    before: float | None = None


class _EntryPage(_Page):
    before: _Position | None = None
    after: _Position | None = None
    run: _Text | None = None
    kind: _Text | None = None


Input = TypeVar("Input", bound=_Input)


class Api:
    """Changes go through the store's own thread, so that a halt never queues behind exports."""

    def __init__(
        self, guard: Guard, views: Views, access: Access, name: str, notifier: Notifier | None
    ) -> None:
        self._guard, self._journal, self._store = guard, guard.journal, guard.store
        self._views, self._access, self._name, self._notifier = views, access, name, notifier
        self.verdict = Verdict(guard.journal)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(SESSION_PATH, self._session),
            web.get("/api/live", self._live),
            web.get("/api/{part:halts|budgets}", self._part),
            web.get("/api/about", self._show_about),
            web.get("/api/verdict", self._show_verdict),
            web.get("/api/approvals", self._approvals),
            web.get("/api/jobs", self._jobs),
            web.get("/api/jobs/{id:[0-9a-f]+}/result", self._result),
            web.get("/api/runs", self._runs),
            web.get("/api/journal", self._entries),
            web.get("/api/journal/{position:[1-9][0-9]{0,17}}", self._entry),
            web.get("/api/export", self._export),
            web.post("/api/verify", self._verify),
            web.post("/api/halt", self._halt),
            web.post("/api/resume", self._resume),
            web.post("/api/approvals/{id:[0-9a-f]+}/{answer:approve|deny}", self._answer),
        ]

    def _about(self) -> dict[str, Any]:
        return {"name": self._name, "time": time.time(), "problem": self._notifier and self._notifier.problem}

    async def _session(self, request: web.Request) -> web.Response:
        return reply({"token": self._access.redeem((await _read(request, _Session)).code)})

    async def _live(self, request: web.Request) -> web.StreamResponse:
        return await Feed(self._journal, self._views, self.verdict, self._about).serve(request)

    async def _part(self, request: web.Request) -> web.Response:
        return reply(await asyncio.to_thread(self._views.parts[request.match_info["part"]]))

    async def _show_about(self, _: web.Request) -> web.Response:
        return reply(self._about())

    async def _show_verdict(self, _: web.Request) -> web.Response:
        return reply(self.verdict.latest)

    async def _approvals(self, request: web.Request) -> web.Response:
        return reply(await asyncio.to_thread(self._views.approvals, (await _read(request, _Page)).limit))

    async def _jobs(self, request: web.Request) -> web.Response:
        page = await _read(request, _JobPage)
        return reply(await asyncio.to_thread(self._views.jobs, page.limit, page.before))

    async def _result(self, request: web.Request) -> web.Response:
        return reply({"result": await asyncio.to_thread(self._views.result, request.match_info["id"])})

    async def _runs(self, request: web.Request) -> web.Response:
        return reply(await asyncio.to_thread(self._views.runs, (await _read(request, _Page)).limit))

    async def _entries(self, request: web.Request) -> web.Response:
        page = await _read(request, _EntryPage)
        if page.after is not None and page.before is not None:
            raise InvalidArgumentsError("give `after` or `before`, not both")

        def read() -> list[dict[str, Any]]:
            if page.after is None:
                found = self._journal.newest(page.limit, before=page.before, run=page.run, kind=page.kind)
                return [listed(entry) for entry in reversed(found)]
            onward = self._journal.entries(page.after, run=page.run, kind=page.kind, limit=page.limit)
            return [listed(entry) for entry in onward]

        return reply(await asyncio.to_thread(read))

    async def _entry(self, request: web.Request) -> web.Response:
        position = int(request.match_info["position"])
        found = await asyncio.to_thread(self._journal.newest, 1, before=position + 1)
        if not found or found[0].position != position:
            raise InvalidArgumentsError(f"the journal has no entry {position}", code="not_found")
        return reply(found[0]._asdict())

    async def _export(self, request: web.Request) -> web.Response:
        run = (await _read(request, _Run)).run
        # Written whole before any is sent, so that a damaged chain gives an error and not half a file.
        file = TemporaryFile()  # noqa: SIM115 (the response closes it)
        try:
            if run is None:
                await asyncio.to_thread(self._journal.export, file)
            else:
                await asyncio.to_thread(self._journal.export_run, run, file)
        except BaseException:
            file.close()
            raise
        file.seek(0)
        return web.Response(
            body=file, content_type="application/jsonl" if run is None else "application/json"
        )

    async def _verify(self, request: web.Request) -> web.Response:
        if (run := (await _read(request, _Run)).run) is None:
            return reply(await self.verdict.check(in_full=True))
        return reply((await asyncio.to_thread(self._verify_run, run))._asdict())

    def _verify_run(self, run: str) -> Verification:
        try:
            return verify_runproof(self._journal.export_run(run), [self._journal.public_key])
        except Damaged as damage:
            return failed(damage, 0)

    async def _halt(self, request: web.Request) -> web.Response:
        halt = await _read(request, _Halt)
        await self._store.call(self._guard.halt, halt.run, reason=halt.reason)
        return await self._halts()

    async def _resume(self, request: web.Request) -> web.Response:
        await self._store.call(self._guard.resume, (await _read(request, _Run)).run)
        return await self._halts()

    async def _halts(self) -> web.Response:
        return reply(await self._store.call(self._views.parts["halts"]))

    async def _answer(self, request: web.Request) -> web.Response:
        note, approvals = (await _read(request, _Answer)).note, self._guard.approvals
        answer = approvals.approve if request.match_info["answer"] == "approve" else approvals.deny
        approval = await self._store.call(answer, request.match_info["id"], note=note or None)
        return reply(approval._asdict())


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(text=to_json(value), status=status, content_type="application/json")


async def _read(request: web.Request, shape: type[Input]) -> Input:
    """Read the query of a GET, or the body of a POST."""
    try:
        if request.method != "POST":
            return msgspec.convert(dict(request.query), shape, strict=False)
        if request.query:
            raise InvalidArgumentsError("a POST takes its arguments as a JSON body, not in the query")
        return msgspec.json.decode(await request.read() or b"{}", type=shape)
    except (msgspec.MsgspecError, UnicodeError, RecursionError, ConnectionError) as error:
        raise InvalidArgumentsError(f"the request is wrong: {error}") from error
