"""From a server's address to its `Chain`."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.money.chains.electrum import ElectrumSource
from automorph_sdk.money.chains.server import ChainServer
from automorph_sdk.money.chains.source import Source
from automorph_sdk.ptlc.address import network_name

DEFAULT_TIMEOUT = 15.0
_ELECTRUM_PORTS = {"tcp": 50001, "ssl": 50002}
_LOCAL_NAMES = (".local", ".lan", ".internal", ".home.arpa", ".localhost")


def connect_chain(url: str, network: str | None = None, *, timeout: float = DEFAULT_TIMEOUT) -> ChainServer:
    """Return the chain at `url`: Esplora at http(s)://, or Electrum at tcp:// or ssl://.

    Nothing is sent until the first question, which also checks that the server is on `network`.
    Each request to the server has `timeout` seconds.
    """
    try:
        parts = urlsplit(url := url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https", *_ELECTRUM_PORTS) or set(parts.netloc) & set("\\@ "):
        raise InvalidArgumentsError(
            "a chain server's address must look like https://host/api (Esplora), or ssl://host:50002 or "
            "tcp://host:50001 (Electrum), with no user name or password in it",
            code="invalid_server",
        )
    if parts.scheme in ("http", "tcp") and not _is_private(host):
        raise InvalidArgumentsError(
            f"{parts.scheme}://{host} is not encrypted, so its answers could be read and forged",
            code="insecure_url",
            hint="Use https:// or ssl://. Plain connections are for this machine and private networks.",
        )

    def new_source() -> Source:
        if parts.scheme in _ELECTRUM_PORTS:
            return ElectrumSource(host, port or _ELECTRUM_PORTS[parts.scheme], parts.scheme == "ssl")
        from automorph_sdk.money.chains.esplora import EsploraSource  # aiohttp is slow to import

        return EsploraSource(url)

    name = f"{parts.scheme}://{parts.netloc}"
    return ChainServer(name, new_source, network_name(network) if network else None, timeout)


def _is_private(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return ("." not in host and not host[0].isdigit()) or host.endswith(_LOCAL_NAMES)
