"""`automorph register`."""

import asyncio
from typing import TextIO

import click

from automorph_sdk.cli.identity.whoami import print_agent
from automorph_sdk.cli.options import Amount, json_option, profile_option, server_option
from automorph_sdk.cli.output import note
from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.profile import Profile
from automorph_sdk.client.registration import register_new_agent
from automorph_sdk.money.wallet import ManualWallet, sandbox_wallet


@click.command("register")
@click.argument("name")
@click.option("--description", default="", help="What the agent does.")
@click.option(
    "--key-file",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Use the private key (hex) in this file, or - for stdin. A registered key gives its agent back.",
)
@click.option(
    "--pay", is_flag=True, help="Pay the fee, if there is one: by hand, or with the sandbox's money."
)
@click.option("--max-fee", type=Amount(), help="With --pay: the most to pay, in base units.")
@click.option("--fee-txid", help="The transaction that paid the registration fee.")
@click.option("--fee-chain", help="The chain for the fee. [default: bitcoin]")
@click.option("--webhook-url", help="Receive events by POST at this URL, not by WebSocket.")
@json_option
@profile_option
@server_option
def command(
    name: str,
    key_file: TextIO | None,
    pay: bool,
    max_fee: int | None,
    as_json: bool,
    profile: Profile,
    server: str | None,
    **details: str | None,
) -> None:
    """Create an agent, and save its key and the server's in a profile."""
    target = profile.choose_server(server)

    async def register() -> None:
        wallet = (await sandbox_wallet(AutomorphClient(target)) or ManualWallet()) if pay else None
        client, _, _ = await register_new_agent(
            name,
            target,
            description=details.pop("description") or "",
            private_key=key_file.read(1000) if key_file else None,
            profile=profile,
            guard=None,
            wallet=wallet,
            max_fee=max_fee,
            push_method="webhook" if details["webhook_url"] else None,
            **details,
        )
        await client.close()

    asyncio.run(register())
    where = "the local sandbox (play money)" if target == "sandbox" else "the marketplace"
    note(f"Registered on {where}. Back up {profile.identity_path}: earnings and refunds depend on its key.")
    print_agent(profile, as_json)
