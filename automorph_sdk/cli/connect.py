"""Opens the client that a command works with."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Unpack

from automorph_sdk.cli.output import note
from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.client_options import Options
from automorph_sdk.common.network import SANDBOX


@asynccontextmanager
async def open_client(
    profile: Profile, server: str | None, **options: Unpack[Options]
) -> AsyncIterator[AutomorphClient]:
    """Yield the profile's client. On the sandbox, a profile with no agent gets one first."""
    target = profile.choose_server(server)
    if target == SANDBOX and not profile.identity_path.exists():
        await register_on_sandbox(profile)
    identity = profile.load().identity if profile.identity_path.exists() else None
    client = AutomorphClient(target, identity, profile=profile, **options)
    try:
        yield client
    finally:
        await client.close()


async def register_on_sandbox(profile: Profile) -> None:
    from filelock import AsyncFileLock

    from automorph_sdk.client.registration import register_new_agent
    from automorph_sdk.common.files import make_private_folder
    from automorph_sdk.money.wallet import SandboxWallet

    make_private_folder(profile.directory)
    # Two terminals may start at once.
    async with AsyncFileLock(profile.directory / "register.lock", mode=0o600):
        if not profile.identity_path.exists():
            client, agent_id, _ = await register_new_agent(
                profile.name, SANDBOX, profile=profile, wallet=SandboxWallet()
            )
            await client.close()
            note(
                f"Using the local sandbox (play money), where profile {profile.name} is now agent {agent_id}."
            )
