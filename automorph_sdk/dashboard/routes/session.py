"""Signing in, and the parts of the page: all of them live, or one at a time."""

import asyncio
from collections.abc import Callable, Mapping

from aiohttp import web

from automorph_sdk.dashboard.access import Access
from automorph_sdk.dashboard.live import Feed
from automorph_sdk.dashboard.wire import Input, arguments, reply, reply_with
from automorph_sdk.journal import Journal

SESSION_PATH = "/api/session"


class _Session(Input):
    code: str


class SessionRoutes:
    def __init__(self, access: Access, journal: Journal, parts: Mapping[str, Callable[[], object]]) -> None:
        self._access, self._journal, self._parts = access, journal, parts
        self._feeds: set[Feed] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(SESSION_PATH, self._sign_in),
            web.get("/api/live", self._live),
            web.get("/api/{part:about|halts|needs|budgets|money|wallet|verdict}", self._part),
        ]

    def refresh(self) -> None:
        """Have every page see a change at once."""
        for feed in self._feeds:
            feed.refresh()

    async def close(self) -> None:
        await asyncio.gather(*(feed.close() for feed in self._feeds))

    async def _sign_in(self, request: web.Request) -> web.Response:
        return reply({"token": self._access.redeem((await arguments(request, _Session)).code)})

    async def _live(self, request: web.Request) -> web.StreamResponse:
        self._feeds.add(feed := Feed(self._journal, self._parts))
        try:
            return await feed.serve(request)
        finally:
            self._feeds.remove(feed)

    async def _part(self, request: web.Request) -> web.Response:
        return await reply_with(self._parts[request.match_info["part"]])
