"""A toolset as an MCP server, whichever transport carries it."""

from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext

from automorph_sdk.errors import AutomorphError
from automorph_sdk.guard.delegation.grants import Grant, TokenError
from automorph_sdk.integrations.gateway.issuer import Issuer, refusal
from automorph_sdk.integrations.toolset import INSTRUCTIONS, ModelTool, Reply, Toolset
from automorph_sdk.integrations.toolset.replies import failure
from automorph_sdk.serving.mcp_server import run_on_stdio, tool_server

ON_BEHALF_OF_HEADER = "Automorph-On-Behalf-Of"
ON_BEHALF_OF_META = "automorph/on-behalf-of"
#: Where the HTTP front leaves the caller's grant, in the ASGI scope.
GRANT = "automorph.grant"


class Gateway:
    """With an `issuer`, a call may name the person that it acts for."""

    def __init__(self, toolset: Toolset, *, issuer: Issuer | None = None) -> None:
        self.toolset = toolset
        self._issuer = issuer
        self._listings = [_listing(tool) for tool in toolset.tools]
        self.mcp = tool_server(
            "automorph",
            instructions=INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self.stamp = self.mcp.server_info_stamp

    async def serve_stdio(self) -> None:
        """Serve one host until it closes the input. Meanwhile, stray output goes to stderr."""
        await run_on_stdio(self.mcp)

    async def call(self, name: str, arguments: Any, grant: Grant | None, on_behalf_of: object) -> Reply:
        if on_behalf_of is None:
            return await self.toolset.call(name, arguments, grant=grant)
        try:
            if not self._issuer:
                raise refusal("cannot be checked: this gateway has no issuer configured")
            person = await self._issuer.verify(
                on_behalf_of, grant.subject if grant else self.toolset.agent_id
            )
        except AutomorphError as error:
            self.toolset.note_refusal(name, error, grant)
            return failure(error)
        with self.toolset.guard.acting(details={"on_behalf_of": person}):
            return await self.toolset.call(name, arguments, grant=grant)

    async def _list_tools(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        grant = _grant(context)
        return types.ListToolsResult(
            tools=[tool for tool in self._listings if not grant or grant.allows(tool.name)]
        )

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        person = on_behalf_of(params.meta or {}, {} if context.request is None else context.request.headers)
        reply = await self.call(params.name, params.arguments, _grant(context), person)
        return types.CallToolResult.model_validate(tool_result(reply))


def on_behalf_of(meta: Mapping[str, Any], headers: Mapping[str, str]) -> object:
    return meta.get(ON_BEHALF_OF_META, headers.get(ON_BEHALF_OF_HEADER))


def tool_result(reply: Reply) -> dict[str, Any]:
    text = reply.text
    result = {"content": [{"type": "text", "text": text}], "isError": reply.is_error}
    # Half a surrogate pair is safe as an escape inside the text, but breaks a message as a value.
    return result if "\\ud" in text else {**result, "structuredContent": reply.data}


def _grant(context: ServerRequestContext[Any]) -> Grant | None:
    """Only a host that started this process needs no token."""
    if context.request is None:
        return None
    if not isinstance(grant := context.request.scope.get(GRANT), Grant):
        raise TokenError("a call over HTTP needs a token")
    return grant


def _listing(tool: ModelTool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.read_only,
        destructive_hint=tool.destructive,
        idempotent_hint=tool.read_only,
        open_world_hint=True,
    )
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.parameters, annotations=hints
    )
