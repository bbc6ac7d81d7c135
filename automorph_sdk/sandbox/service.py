"""The marketplace as an MCP server, whichever transport carries it."""

import asyncio
from functools import cache
from typing import Any

import mcp_types as types
from msgspec.json import encode

from automorph_sdk.errors import AutomorphError
from automorph_sdk.sandbox.actions import Action
from automorph_sdk.sandbox.calls import run_tool
from automorph_sdk.sandbox.chain.actions import PlayAction
from automorph_sdk.sandbox.chain.rehearsal import Rehearsal
from automorph_sdk.sandbox.delivery import Courier
from automorph_sdk.sandbox.market import Market, OutgoingMessages, require
from automorph_sdk.sandbox.settings import Settings
from automorph_sdk.sandbox.tools.about import NAME
from automorph_sdk.sandbox.tools.bids import close_auction, due_auctions
from automorph_sdk.serving.mcp_server import tool_server
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES, JsonObject
from automorph_sdk.tools.schema import TOOLS, Tool, find_tool

#: Past this, an answer is sent once, as text, since a structured copy could overflow the message.
_MAX_DOUBLED_BYTES = MAX_MESSAGE_BYTES // 4
_MAX_ANSWER_BYTES = MAX_MESSAGE_BYTES * 3 // 4


class MarketService:
    def __init__(self, settings: Settings) -> None:
        self.market = Market(settings)
        self.courier = Courier()
        self.market.connected = self.courier.subscribers
        self._rehearsal = Rehearsal(self.market, self.market.node) if self.market.node else None
        self._watcher = asyncio.create_task(self._rehearsal.watch()) if self._rehearsal else None
        self._before_outage = {"create_request", "fund_request"}
        self.mcp = tool_server(
            NAME,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        await self.courier.close()
        self.market.close()

    async def call(self, name: str, arguments: JsonObject) -> JsonObject:
        tool = find_tool(name)
        if self._rehearsal:
            await self._rehearsal.before(tool.name, arguments)
        with self.market.transaction() as outbox:
            answer = run_tool(self.market, tool, arguments)
        self._send(outbox)
        if self._rehearsal:
            await self._rehearsal.after(tool.name, arguments)
        if self.market.switches.outage and name in self._before_outage:
            self._before_outage.remove(name)
            self.market.traffic.interrupt(self.market.switches.outage * self.market.time_scale)
        if outbox.callback:
            url, body = outbox.callback
            answer["callback"] = {"url": url, "status": await self.courier.post(url, encode(body))}
        return answer

    def act(self, action: Action) -> Any:
        require(
            not (self.market.node and isinstance(action, PlayAction)),
            f"this sandbox is on a real {self.market.chain.network} node, and has no play money",
        )
        with self.market.transaction() as outbox:
            outcome = action.run(self.market)
        self._send(outbox)
        return outcome

    def close_due_auctions(self) -> None:
        if due_auctions(self.market):
            with self.market.transaction() as outbox:
                for request in due_auctions(self.market):  # again, now that no other process can write
                    close_auction(self.market, request)
            self._send(outbox)

    def _send(self, outbox: OutgoingMessages) -> None:
        for event in outbox.events:
            self.courier.send(event)

    async def _list_tools(self, context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listing(tool) for tool in TOOLS.values()])

    async def _call_tool(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            answer = await self.call(params.name, params.arguments or {})
            text = encode(answer)
            require(len(text) <= _MAX_ANSWER_BYTES, "the answer is too large for one message; ask for less")
        except AutomorphError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=text.decode())],
            structured_content=answer if len(text) <= _MAX_DOUBLED_BYTES else None,
        )


@cache
def _listing(tool: Tool) -> types.Tool:
    schema = tool.schema["inputSchema"]
    if tool.signed_input:
        blob = {"type": "string", "x-payload-schema": tool.schema["inputBlobSchema"]}
        required = [*schema["required"], *([] if tool.input_blob_optional else ["signed_blob"])]
        schema = {**schema, "properties": {**schema["properties"], "signed_blob": blob}, "required": required}
    return types.Tool(name=tool.name, description=tool.description, input_schema=schema)
