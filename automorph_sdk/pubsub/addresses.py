"""A marketplace's two addresses, <base>/api/mcp and <base>/api/ws, each found from the other."""

import re
from urllib.parse import SplitResult, urlsplit

from automorph_sdk.common.network import SANDBOX, check_url
from automorph_sdk.errors import InvalidArgumentsError

_ENDPOINT = re.compile(r"(/api)?(/mcp|/ws)?/?$")


def socket_url(url: str) -> str:
    """Return the WebSocket's address, given itself, the MCP endpoint or a bare origin."""
    if _is_sandbox(url):
        return SANDBOX
    parts = _split(url)
    is_socket = parts.path.endswith("/ws") or (parts.scheme.startswith("ws") and parts.path.strip("/"))
    path = parts.path if is_socket else _beside(parts.path, "ws")
    return parts._replace(scheme=parts.scheme.replace("http", "ws"), path=path).geturl()


def mcp_url(url: str) -> str:
    """Return the MCP endpoint that goes with any address that `socket_url` takes."""
    if _is_sandbox(url):
        return SANDBOX
    parts = _split(url)
    return parts._replace(scheme=parts.scheme.replace("ws", "http"), path=_beside(parts.path, "mcp")).geturl()


def _is_sandbox(url: str) -> bool:
    if not isinstance(url, str):
        raise InvalidArgumentsError(f"url must be text, not a {type(url).__name__}", code="invalid_server")
    return url.strip().lower() == SANDBOX


def _split(url: str) -> SplitResult:
    check_url(url := url.strip(), ("wss", "ws", "https", "http"))
    parts = urlsplit(url)
    return parts._replace(path=re.sub(r"(/api/(ws|mcp))/+$", r"\1", parts.path), fragment="")


def _beside(path: str, endpoint: str) -> str:
    return _ENDPOINT.sub(f"/api/{endpoint}", path, count=1)
