"""Answers a well-formed `tools/call` over HTTP without the `mcp` server, which takes most of a call's time.

Any other message, and any that has a fault, is left to that server.
"""

from typing import Any, Literal

import msgspec
from aiohttp import web
from mcp.shared.inbound import (
    MCP_PROTOCOL_VERSION_HEADER,
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
)
from mcp_types import SERVER_INFO_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from automorph_sdk.guard.delegation.grants import Grant
from automorph_sdk.integrations.gateway.server import Gateway, on_behalf_of, tool_result


class _Params(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] = msgspec.field(name="_meta", default_factory=dict)


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _Params


_CALLS = msgspec.json.Decoder(_Call)


async def answer_call(
    gateway: Gateway, request: web.Request, body: bytes, grant: Grant
) -> web.Response | None:
    headers = request.headers
    if request.content_type != "application/json" or "application/json" not in headers.get("Accept", ""):
        return None
    try:
        call = _CALLS.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    params, stamp = call.params, {}
    if headers.get(MCP_PROTOCOL_VERSION_HEADER) not in HANDSHAKE_PROTOCOL_VERSIONS:
        envelope = {"method": call.method, "params": {"name": params.name, "_meta": params.meta}}
        route = classify_inbound_request(envelope, headers=headers)
        if not isinstance(route, InboundModernRoute) or find_duplicated_routing_header(headers.items()):
            return None
        stamp = {"resultType": "complete", "_meta": {SERVER_INFO_META_KEY: gateway.stamp}}
    reply = await gateway.call(params.name, params.arguments, grant, on_behalf_of(params.meta, headers))
    message = {"jsonrpc": "2.0", "id": call.id, "result": tool_result(reply) | stamp}
    return web.Response(body=msgspec.json.encode(message), content_type="application/json")
