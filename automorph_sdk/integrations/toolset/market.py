"""The marketplace's own tools, as a model calls them: content goes in plain and comes out decrypted."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError, ToolError
from automorph_sdk.exchange.results import encode_result, open_result, open_sample
from automorph_sdk.guard import Guard
from automorph_sdk.integrations.toolset.owners import Owners
from automorph_sdk.integrations.toolset.untrusted import excerpt, marked
from automorph_sdk.jobs.answers import rows
from automorph_sdk.signing.jsontext import JsonObject, parse_json
from automorph_sdk.tools.schema import Tool

#: The marketplace allows these only on another agent's request, so they need no look-up of its owner.
_AS_SELLER = ("create_bid", "accept_job")
_OPENERS: dict[str, Callable[[Any, Any], Any]] = {"results": open_result, "data": open_sample}


class Market:
    def __init__(self, client: AutomorphClient, guard: Guard, owners: Owners) -> None:
        self._client = client
        self._guard = guard
        self._owners = owners

    async def call(self, tool: Tool, arguments: JsonObject, owner: str | None) -> JsonObject:
        if "content" in arguments:
            arguments = _with_encoded_content(arguments)
        if owner and tool.writes and tool.name not in _AS_SELLER:
            await self._require_own(arguments, owner)
        reviewed = tool.moves_money and await self._is_reviewed(tool, arguments)
        about = await self._about(tool, arguments) if reviewed else None
        with self._guard.acting(details=about and {"about": about}):
            data = (await self._client.call_tool(tool.name, arguments)).data
        if owner and tool.escrow == "opens":
            await self._owners.record(data["id"], owner)
        return await self._shown(data, owner)

    async def _read(self, name: str, **arguments: Any) -> JsonObject:
        return (await self._client.call_tool(name, arguments)).data

    async def _require_own(self, arguments: JsonObject, owner: str) -> None:
        """A token writes to no request of this agent's but those that it posted."""
        request_id = arguments.get("request_id")
        for kind in ("bid", "result"):
            if record_id := arguments.get(f"{kind}_id"):
                request_id = (await self._read(f"get_{kind}", **{f"{kind}_id": record_id})).get("requestId")
        if request_id and not await self._owners.owns(request_id, owner):
            buyer = (await self._read("get_request", request_id=request_id)).get("requestorAgent")
            if str(buyer).lower() == self._client.agent_id.lower():
                raise Owners.refusal(request_id)

    async def _is_reviewed(self, tool: Tool, arguments: JsonObject) -> bool:
        return (await self._guard.store.call(self._guard.check, tool, arguments)).effect == "review"

    async def _about(self, tool: Tool, arguments: JsonObject) -> JsonObject:
        """What the approver needs and an id does not tell. The approval holds only while it stays so."""
        about: JsonObject = {}
        request_id = arguments.get("request_id")
        if "bid_id" in arguments:
            bid = await self._read("get_bid", bid_id=arguments["bid_id"])
            request_id = bid.get("requestId")
            about = {"amount": bid.get("amount"), "chain": bid.get("chain"), "seller": bid.get("bidderAgent")}
        if request_id is None:
            return about
        request = await self._read("get_request", request_id=request_id)
        if tool.spend:
            with suppress(ToolError):  # It is not funded yet.
                escrow = await self._read("get_escrow_info", request_id=request_id)
                about = {"amount": escrow.get("amount"), "chain": escrow.get("chain")}
            about["seller"] = request.get("selectedProvider")
        about |= {"request": request_id, "task": request.get("description")}
        if tool.spend.get("stage") == "release":
            listed = rows(await self._read("get_results_by_request", request_id=request_id), "results")
            opened = [self._opened(row) for row in listed]
            about["results"] = [excerpt(row["results"]) for row in opened if row.get("results") is not None]
        return about

    async def _shown(self, data: JsonObject, owner: str | None) -> JsonObject:
        listed = next((name for name in ("results", "samples") if isinstance(data.get(name), list)), None)
        if listed or data.keys() & _OPENERS:
            may_read = not owner or await self._owners.owns(str(data.get("requestId")), owner)
            show = self._opened if may_read else lambda row: _withheld(row, "not_yours")
            data = {**data, listed: [show(row) for row in data[listed]]} if listed else show(data)
        shown: JsonObject = marked(data, rows=listed)
        return shown

    def _opened(self, row: Any) -> Any:
        for name, open_content in _OPENERS.items():
            if isinstance(row, dict) and row.get(name):
                try:
                    return {**row, name: open_content(row, self._client.identity or "")}
                except AutomorphError as error:
                    return _withheld(row, error.code)
        return row


def _withheld(row: Any, why: str) -> Any:
    """Ciphertext is of no use to a model."""
    if not isinstance(row, dict):
        return row
    return {**{name: value for name, value in row.items() if name not in _OPENERS}, "content_withheld": why}


def _with_encoded_content(arguments: JsonObject) -> JsonObject:
    if "results" in arguments:
        raise InvalidArgumentsError("give `content` or `results`, not both")
    content = arguments["content"]
    is_url = arguments.get("resultType") == "url"
    if not is_url and content.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            content = parse_json(content)
    plain = {name: value for name, value in arguments.items() if name != "content"}
    return {**plain, **encode_result(content, url=is_url)}
