"""Arguments that a stateless MCP server wants repeated in HTTP headers (`x-mcp-header`).

Few servers want any, so `mcp`, which is slow to import, is loaded only once one does.
"""

import logging
from typing import Any

from automorph_sdk.signing.jsontext import JsonObject

log = logging.getLogger(__name__)


class Mirrors:
    def __init__(self) -> None:
        self._by_tool: dict[str, dict[tuple[str, ...], str]] = {}

    def learn(self, tool: Any) -> bool:
        """Note a listed tool's annotations. Return False if they are invalid, which rules the tool out."""
        if not isinstance(tool, dict):
            return True
        name, schema = str(tool.get("name")), tool.get("inputSchema")
        self._by_tool.pop(name, None)
        if "x-mcp-header" not in str(schema):
            return True
        from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map

        if fault := find_invalid_x_mcp_header(schema):
            log.warning("the server's tool %.130r is left out: %.300r", name, fault)
            return False
        self._by_tool[name] = x_mcp_header_map(schema)
        return True

    def headers(self, call: JsonObject) -> dict[str, str]:
        if not (paths := self._by_tool.get(call["name"])):
            return {}
        from mcp.shared.inbound import mcp_param_headers

        try:
            return mcp_param_headers(paths, call["arguments"])
        except UnicodeEncodeError:  # half a surrogate pair; the server refuses the call, and names the header
            return {}
