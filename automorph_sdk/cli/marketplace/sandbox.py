"""`automorph sandbox`: run the local marketplace, and control its play-money chain."""

import sys
from functools import partial

import click

from automorph_sdk.cli.options import Amount, json_option, profile_option
from automorph_sdk.cli.output import note, print_answer
from automorph_sdk.cli.signals import on_stop_signal
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.sandbox_launcher import (
    running_sandbox,
    sandbox_directory,
    sandbox_url,
    stop_sandbox,
)
from automorph_sdk.errors import ConnectionFailedError
from automorph_sdk.sandbox.controls import SandboxControls
from automorph_sdk.sandbox.settings import CHAINS, Settings
from automorph_sdk.sandbox.switches import SWITCHES, Switches, checked_time_scale, read_switches

_chain_option = click.option(
    "--chain", type=click.Choice(CHAINS, case_sensitive=False), default="bitcoin", show_default=True
)
_switch_option = click.option(
    "--switch",
    "switches",
    metavar="NAME[=N]",
    multiple=True,
    help="Read the contract another way. `switch` lists them.",
)
_time_scale_option = click.option(
    "--time-scale", type=float, help="Multiplies the switches' outages, delays and rate windows. [default: 1]"
)
_node_option = click.option(
    "--node", metavar="URL", help="Use the test chain of this Esplora or Electrum server, not play money."
)
_amount_argument = click.argument("amount", type=Amount(1))


def _show(as_json: bool, **data: object) -> None:
    print_answer(data, as_json)


def _own_key(profile: Profile) -> str:
    return profile.describe().public_key


@click.group(invoke_without_command=True)
@click.option("--port", type=click.IntRange(0, 65535), help="[default: the last one used, or any]")
@click.option("--registration-fee", type=Amount(0, 10**15), default=0, help="In base units.")
@click.option("--idle-minutes", type=click.FloatRange(min=0), help="Exit after this long unused.")
@click.option(
    "--sellers/--no-sellers",
    default=True,
    envvar="AUTOMORPH_SAMPLE_SELLERS",
    help="Run the sample sellers. [env: AUTOMORPH_SAMPLE_SELLERS; default: yes]",
)
@_node_option
@_switch_option
@_time_scale_option
@click.pass_context
def command(
    context: click.Context,
    port: int | None,
    registration_fee: int,
    idle_minutes: float | None,
    sellers: bool,
    node: str | None,
    switches: tuple[str, ...],
    time_scale: float | None,
) -> None:
    """Run this home's marketplace in the foreground, or control it.

    Without --node the money is play money. Its holder is an agent's id, a public key or an address.
    """
    if not context.invoked_subcommand:
        idle_seconds = None if idle_minutes is None else idle_minutes * 60
        scale = checked_time_scale(1 if time_scale is None else time_scale)
        chosen = Switches().changed(switches)
        _run(
            Settings(sandbox_directory(), port, registration_fee, idle_seconds, chosen, scale, node), sellers
        )
    elif registration_fee or switches or {port, idle_minutes, time_scale, node} != {None}:
        raise click.UsageError("these options are for running the sandbox in the foreground, with no command")


def _run(settings: Settings, sellers: bool) -> None:
    import asyncio
    import gc

    gc.disable()  # collecting during this import would take a quarter of the start-up time
    from automorph_sdk.jobs.samples.sellers import house_sellers
    from automorph_sdk.sandbox.server import serve

    gc.freeze()
    gc.enable()

    async def serve_until_signalled() -> None:
        stop = asyncio.Event()
        on_stop_signal(stop.set)
        companion = partial(house_sellers, store=sandbox_directory() / "sellers.db") if sellers else None
        await serve(settings, stop, lambda url: note(f"The sandbox is at {url}. Ctrl-C stops it."), companion)

    asyncio.run(serve_until_signalled())


@command.command()
@_node_option
@_switch_option
@_time_scale_option
@json_option
def start(node: str | None, switches: tuple[str, ...], time_scale: float | None, as_json: bool) -> None:
    """Start it in the background, unless it runs already."""
    chosen = read_switches(switches)
    controls = SandboxControls(url := sandbox_url() if node is None else sandbox_url(f"--node={node}"))
    if node is not None and controls.status().get("node") != node.strip():
        raise ConnectionFailedError(
            "the sandbox is already running, and not on that node",
            code="sandbox_running",
            hint="End it first with `automorph sandbox stop`.",
        )
    if chosen or time_scale is not None:
        controls.switch(chosen, time_scale=time_scale)
    _show(as_json, url=url)


@command.command()
@click.argument("switches", metavar="[NAME[=N|=off]]...", nargs=-1)
@_time_scale_option
@json_option
def switch(switches: tuple[str, ...], time_scale: float | None, as_json: bool) -> None:
    """Set switches until the sandbox stops. With none, list them all."""
    if switches or time_scale is not None:
        _show(as_json, switches=SandboxControls().switch(switches, time_scale=time_scale))
    else:
        _show(as_json, **SWITCHES)


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Describe it. Fails if it is not running."""
    if not (url := running_sandbox(sandbox_directory())):
        raise ConnectionFailedError("the sandbox is not running", hint="`automorph sandbox start` starts it.")
    controls = SandboxControls(url)
    _show(as_json, url=url, ws_url=controls.ws_url, **controls.status())


@command.command()
def stop() -> None:
    """Stop it. Its state is kept."""
    note("The sandbox has stopped." if stop_sandbox() else "The sandbox is not running.")


@command.command()
@click.argument("blocks", type=click.IntRange(min=0), default=1)
@json_option
def mine(blocks: int, as_json: bool) -> None:
    """Add Bitcoin blocks. A refund matures after 144."""
    _show(as_json, height=SandboxControls().advance(blocks))


@command.command()
@click.argument("seconds", type=click.IntRange(min=0))
@json_option
def advance(seconds: int, as_json: bool) -> None:
    """Move the Ethereum and Pi clock. A refund matures after 86400."""
    controls = SandboxControls()
    controls.advance(seconds=seconds)
    _show(as_json, time=controls.status()["time"])


@command.command()
@_amount_argument
@click.option("--to", metavar="HOLDER", help="[default: the profile's agent]")
@_chain_option
@profile_option
@json_option
def faucet(amount: int, to: str | None, chain: str, profile: Profile, as_json: bool) -> None:
    """Mint play money."""
    _show(as_json, txid=SandboxControls().faucet(to or _own_key(profile), amount, chain))


@command.command()
@_amount_argument
@click.option("--to", metavar="HOLDER", required=True, help="A holder, or a Lightning invoice.")
@click.option("--key", help="Repeating a key pays nothing, and shows the first payment.")
@_chain_option
@profile_option
@json_option
def pay(amount: int, to: str, key: str | None, chain: str, profile: Profile, as_json: bool) -> None:
    """Pay from the profile's play wallet."""
    _show(as_json, txid=SandboxControls().pay(_own_key(profile), to, amount, chain, key=key))


@command.command()
@click.argument("tx_hex")
@json_option
def broadcast(tx_hex: str, as_json: bool) -> None:
    """Check and mine a Bitcoin refund. `-` reads it from stdin."""
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if tx_hex == "-" else tx_hex
    _show(as_json, txid=SandboxControls().broadcast(text.strip()))


@command.command()
@click.argument("holder", required=False)
@_chain_option
@profile_option
@json_option
def balance(holder: str | None, chain: str, profile: Profile, as_json: bool) -> None:
    """Show what a holder has; by default, the profile's agent."""
    _show(as_json, chain=chain, balance=SandboxControls().balance(holder or _own_key(profile), chain))
