"""The marketplace as an MCP server, for a model that must never hold the key."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

_EXPORTS = {
    "children": ["request_child_token"],
    "issuer": ["Issuer"],
    "server": ["Gateway"],
    "site": ["serve_http"],
}

if TYPE_CHECKING:
    from automorph_sdk.integrations.gateway.children import request_child_token as request_child_token
    from automorph_sdk.integrations.gateway.issuer import Issuer as Issuer
    from automorph_sdk.integrations.gateway.server import Gateway as Gateway
    from automorph_sdk.integrations.gateway.site import serve_http as serve_http
else:
    __all__ = [name for names in _EXPORTS.values() for name in names]
    __getattr__ = lazy_exports(__name__, _EXPORTS)
