"""Connection settings, shared by calls and events."""

import inspect
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from os import PathLike
from ssl import SSLContext, create_default_context
from typing import Any, Literal, Self, TypedDict
from urllib.parse import urlsplit

from automorph_sdk.common.names import refuse_unknown_options
from automorph_sdk.common.network import is_loopback
from automorph_sdk.errors import InvalidArgumentsError

Token = str | Callable[[], str | Awaitable[str]]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_TEXT = re.compile(r"[\x20-\x7e]*")


class Options(TypedDict, total=False):
    """`ClientOptions` as keyword arguments."""

    timeout: float
    retries: int
    token: Token | None
    headers: Mapping[str, str] | None
    ssl: SSLContext | str | PathLike[str] | None
    proxy: str | None
    cover_nested: bool
    protocol: Literal["auto", "handshake"]


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """How a client connects. Clients take each field as a keyword argument."""

    #: Seconds for one call, retries included.
    timeout: float = 30.0
    #: Further tries for a read, or for a write that provably did not run.
    retries: int = 3
    #: A bearer token, or a sync or async function that is asked before each request.
    token: Token | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    #: A context, or a file of CA certificates. The system's certificates otherwise.
    ssl: SSLContext | str | PathLike[str] | None = None
    #: A proxy's URL, or "" for none. HTTPS_PROXY and NO_PROXY decide otherwise.
    proxy: str | None = field(default=None, repr=False)
    #: Add nested names at a blob's top level, so that the MAC covers their values.
    cover_nested: bool = True
    #: "handshake" skips asking whether the server speaks stateless MCP.
    protocol: Literal["auto", "handshake"] = "auto"

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        if type(self.retries) is not int or self.retries < 0:
            raise InvalidArgumentsError("retries must be a whole number, 0 or more")
        if self.protocol not in ("auto", "handshake"):
            raise InvalidArgumentsError('protocol must be "auto" or "handshake"')
        if not isinstance(self.ssl, SSLContext | str | PathLike | None):
            raise InvalidArgumentsError("ssl must be an SSLContext, or the path of a file of CA certificates")
        for name, value in (self.headers or {}).items():
            if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
                raise InvalidArgumentsError("a header's name must be ASCII text without spaces or colons")
            _header_text(value, f"the header {name}")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        refuse_unknown_options(keywords, [option.name for option in fields(cls)])
        return cls(**keywords)

    def ssl_context(self) -> SSLContext:
        if isinstance(self.ssl, SSLContext):
            return self.ssl
        try:
            return create_default_context(cafile=self.ssl)
        except OSError as error:
            raise InvalidArgumentsError(f"cannot read CA certificates from {self.ssl}: {error}") from error

    def proxy_for(self, url: str) -> str | None:
        parts = urlsplit(url)
        if is_loopback(parts.hostname):
            return None
        proxy = self.proxy
        if proxy is None:
            from urllib.request import getproxies, proxy_bypass

            found = {} if proxy_bypass(parts.netloc) else getproxies()
            proxy = found.get("https") or found.get("all")
        return _checked_proxy(proxy.strip()) if proxy else None

    async def request_headers(self) -> dict[str, str]:
        headers = dict(self.headers or ())
        token = self.token() if callable(self.token) else self.token
        if token is not None:
            token = await token if inspect.isawaitable(token) else token
            headers["Authorization"] = f"Bearer {_header_text(token, 'the token')}"
        return headers


def check_timeout(timeout: float) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise InvalidArgumentsError("timeout must be a positive, finite number of seconds")


def _checked_proxy(proxy: str) -> str:
    """The error leaves the address out, since it may hold a password."""
    url = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "\\" not in url:
            return url
    raise InvalidArgumentsError(
        "the proxy's address must look like http://user:password@host:port; SOCKS is not supported",
        hint='Check `proxy`, HTTPS_PROXY and ALL_PROXY, and percent-encode a password. proxy="" uses none.',
    )


def _header_text(value: object, what: str) -> str:
    if not isinstance(value, str) or not _HEADER_TEXT.fullmatch(value := value.strip()):
        raise InvalidArgumentsError(f"{what} must be one line of ASCII text")
    return value
