"""`automorph whoami`."""

import asyncio

import click

from automorph_sdk.cli.options import json_option, profile_option, server_option
from automorph_sdk.cli.output import print_answer
from automorph_sdk.client.profile import Profile, has_play_money


async def print_agent(profile: Profile, as_json: bool) -> None:
    agent = profile.describe()
    facts = {
        "agentId": agent.agent_id,
        "name": agent.name,
        "publicKey": agent.public_key,
        "server": agent.server,
        "serverPublicKey": agent.server_public_key,
        "profile": profile.name,
        "play_money": await has_play_money(agent.server),
    }
    print_answer(facts, as_json)


@click.command("whoami")
@json_option
@profile_option
@server_option
def command(as_json: bool, profile: Profile, server: str | None) -> None:
    """Show the profile's agent. The private key is never shown."""
    if not profile.has_agent:
        from automorph_sdk.cli.connect import ensure_agent

        asyncio.run(ensure_agent(profile, server))
    asyncio.run(print_agent(profile, as_json))
