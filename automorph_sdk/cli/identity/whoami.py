"""`automorph whoami`."""

import click

from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import print_answer
from automorph_sdk.client.profile import Profile


def print_agent(profile: Profile, as_json: bool) -> None:
    name, identity, server = profile.load()
    facts = {
        "agentId": identity.agent_id,
        "name": name,
        "publicKey": identity.public_key,
        "server": server,
        "serverPublicKey": identity.server_public_key,
        "profile": profile.name,
    }
    print_answer(facts, as_json)


@click.command("whoami")
@json_option
@profile_option
def command(as_json: bool, profile: Profile) -> None:
    """Show the profile's agent. The private key is never shown."""
    if not profile.identity_path.exists() and profile.choose_server() == "sandbox":
        import asyncio

        from automorph_sdk.cli.connect import register_on_sandbox

        asyncio.run(register_on_sandbox(profile))
    print_agent(profile, as_json)
