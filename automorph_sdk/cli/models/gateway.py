"""`automorph gateway`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from automorph_sdk.cli.options import profile_option, server_option
from automorph_sdk.cli.output import note
from automorph_sdk.cli.signals import on_stop_signal
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.home import home_directory

if TYPE_CHECKING:
    from automorph_sdk.integrations.gateway import Gateway

TOKEN_VARIABLE = "AUTOMORPH_GATEWAY_TOKEN"
DEFAULT_PORT = 8765
#: These may hold a secret, so a host's block refers to them by name.
_SECRET_VARIABLES = ("AUTOMORPH_TOKEN", "AUTOMORPH_STORE")


@click.command("gateway")
@click.option("--http", "over_http", is_flag=True, help="Serve holders of a token on loopback, not stdio.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"With --http; 0 is any. [default: {DEFAULT_PORT}]"
)
@click.option("--tools", multiple=True, metavar="PATTERN", help="Offer only these, such as 'get_*,hire'.")
@click.option("--wallet", metavar="MODULE:NAME", help="The wallet that pays for jobs, off the sandbox.")
@click.option("--issuer", metavar="ISS", help="Whose on-behalf-of tokens to accept.")
@click.option("--issuer-keys", metavar="FILE|URL", help="That issuer's JSON Web Key Set.")
@click.option("--audience", metavar="AUD", help="The audience of those tokens. [default: automorph-gateway]")
@click.option("--print-config", is_flag=True, help="Print the block that adds this gateway to an MCP host.")
@profile_option
@server_option
def command(
    over_http: bool,
    port: int | None,
    print_config: bool,
    profile: Profile,
    server: str | None,
    **options: Any,
) -> None:
    """Serve the marketplace to a model over MCP. It never sees the key.

    With no policy file, whatever moves money waits for `automorph approvals approve`.
    """
    if port is not None and not over_http:
        raise click.UsageError("--port needs --http")
    if bool(options["issuer"]) != bool(options["issuer_keys"]) or (
        options["audience"] and not options["issuer"]
    ):
        raise click.UsageError("--issuer and --issuer-keys go together, and --audience needs both")
    options["tools"] = ",".join(options["tools"])
    port = DEFAULT_PORT if over_http and port is None else port
    if print_config:
        import json

        entry = _stdio_entry(profile, server, options) if port is None else _http_entry(port)
        click.echo(json.dumps({"mcpServers": {"automorph": entry}}, indent=2))
        return
    import asyncio

    asyncio.run(_serve(profile, server, port, **options))


def _stdio_entry(profile: Profile, server: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """A host starts the command in a folder and with a PATH of its own, so each path is absolute."""
    if (keys := options["issuer_keys"]) and "://" not in keys:
        options = options | {"issuer_keys": str(Path(keys).expanduser().absolute())}
    flags = {"profile": profile.name, "server": server or os.environ.get("AUTOMORPH_SERVER"), **options}
    words = [
        word for name, value in flags.items() if value for word in (f"--{name.replace('_', '-')}", value)
    ]
    environment = {"AUTOMORPH_HOME": str(home_directory().absolute())}
    if key_file := os.environ.get("AUTOMORPH_JOURNAL_KEY"):
        environment["AUTOMORPH_JOURNAL_KEY"] = str(Path(key_file).absolute())
    if options["wallet"] and (folders := os.environ.get("PYTHONPATH")):
        environment["PYTHONPATH"] = os.pathsep.join(
            str(Path(each).absolute()) for each in folders.split(os.pathsep)
        )
    environment |= {name: f"${{{name}}}" for name in _SECRET_VARIABLES if os.environ.get(name)}
    if (store := os.environ.get("AUTOMORPH_STORE")) and "://" not in store:
        environment["AUTOMORPH_STORE"] = str(Path(store).expanduser().absolute())
    # -P keeps the host's working folder, where a model may write, off the import path.
    return {
        "command": sys.executable,
        "args": ["-P", "-m", "automorph_sdk", "gateway", *words],
        "env": environment,
    }


def _http_entry(port: int) -> dict[str, Any]:
    if not port:
        raise click.UsageError("a host needs a fixed --port")
    headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
    return {"type": "http", "url": f"http://127.0.0.1:{port}/mcp", "headers": headers}


async def _serve(
    profile: Profile,
    server: str | None,
    port: int | None,
    tools: str,
    wallet: str | None,
    issuer: str | None,
    issuer_keys: str,
    audience: str | None,
) -> None:
    from automorph_sdk.cli.connect import open_client
    from automorph_sdk.guard.delegation.grants import AUDIENCE
    from automorph_sdk.integrations import gateway as package
    from automorph_sdk.integrations.toolset import Toolset

    trusted = package.Issuer(issuer, issuer_keys, audience or AUDIENCE) if issuer else None
    if trusted:
        await trusted.read_keys()
    payer = _load_wallet(wallet) if wallet else None
    async with open_client(profile, server) as client:
        toolset = Toolset(client, tools=tools.replace(",", " ").split() or "*", wallet=payer)
        gateway = package.Gateway(toolset, issuer=trusted)
        if port is not None:
            await _serve_http(gateway, profile, port)
            return
        if sys.stdin.isatty():
            note("Waiting for an MCP host on stdin. --print-config shows how to add it to one.")

        def leave() -> None:
            # The thread that reads stdin cannot be interrupted, and an orderly exit would wait for it.
            toolset.guard.close()
            os._exit(0)

        on_stop_signal(leave)
        await gateway.serve_stdio()


async def _serve_http(gateway: "Gateway", profile: Profile, port: int) -> None:
    import asyncio

    from automorph_sdk.guard.delegation import KEY_FILE, Tokens
    from automorph_sdk.integrations.gateway import serve_http

    stop = asyncio.Event()
    on_stop_signal(stop.set)
    async with serve_http(gateway, Tokens(gateway.toolset.guard, profile.directory / KEY_FILE), port) as url:
        note(
            f"The gateway is at {url} for holders of a token (`automorph token issue NAME`). Ctrl-C stops it."
        )
        await stop.wait()


def _load_wallet(name: str) -> Any:
    from contextlib import redirect_stdout
    from pkgutil import resolve_name

    try:
        with redirect_stdout(sys.stderr):
            wallet = resolve_name(name.strip())
            return wallet() if isinstance(wallet, type) else wallet
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise click.BadParameter(f"cannot load {name}: {error}", param_hint="--wallet") from error
