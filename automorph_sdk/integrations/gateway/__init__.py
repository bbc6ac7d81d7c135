"""The marketplace as an MCP server, for a model that must never hold the key."""

from typing import TYPE_CHECKING

from automorph_sdk._lazy import lazy_exports

if TYPE_CHECKING:
    from automorph_sdk.integrations.gateway.children import request_child_token
    from automorph_sdk.integrations.gateway.issuer import Issuer
    from automorph_sdk.integrations.gateway.server import Gateway
    from automorph_sdk.integrations.gateway.site import serve_http

__all__ = ["Gateway", "Issuer", "request_child_token", "serve_http"]

__getattr__ = lazy_exports(
    __name__,
    {
        "children": ["request_child_token"],
        "issuer": ["Issuer"],
        "server": ["Gateway"],
        "site": ["serve_http"],
    },
)
