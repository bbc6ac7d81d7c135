"""`automorph keys`. The private key goes only into files, never to the terminal."""

import json
import os
from copy import copy
from pathlib import Path

import click

from automorph_sdk import ptlc
from automorph_sdk.cli.options import json_option, profile_option
from automorph_sdk.cli.output import note, print_json
from automorph_sdk.client.profile import Profile
from automorph_sdk.common.files import private
from automorph_sdk.errors import StoreError

_NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def _write_secret(path: Path, data: bytes) -> None:
    # Not `create_private_file`: its hard link fails on the FAT of a USB stick.
    try:
        with open(path, "xb", opener=private) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise StoreError(
            f"cannot write {path}: {error.strerror}",
            hint="Name a new file, in a folder that exists and has room. Nothing is ever overwritten.",
        ) from error
    note(f"Wrote {path}. It is not encrypted: whoever reads it can spend this agent's money.")


@click.group("keys")
def command() -> None:
    """Back up the identity key, or export it to a wallet.

    Earnings and refunds both depend on this key, and the marketplace cannot replace it.
    """


@command.command()
@click.argument("file", type=_NEW_FILE)
@profile_option
def backup(file: Path, profile: Profile) -> None:
    """Copy the identity to a new file."""
    profile.load()  # a damaged identity makes no backup
    _write_secret(file, profile.identity_path.read_bytes())


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@profile_option
def restore(file: Path, profile: Profile) -> None:
    """Put a backup into a profile that has no agent."""
    source = copy(profile)
    source.identity_path = file
    agent = source.load()
    profile.reserve_key(agent.identity.private_key)  # refuses to displace an unfinished registration's key
    profile.save(agent)
    note(f"Profile {profile.name} is agent {agent.identity.agent_id}.")


@command.command()
@click.option(
    "--network",
    help="mainnet, testnet, signet or regtest.  [default: regtest on the sandbox, otherwise mainnet]",
)
@click.option("--private", "file", type=_NEW_FILE, help="Write descriptors that can spend to this new file.")
@json_option
@profile_option
def descriptors(network: str | None, file: Path | None, as_json: bool, profile: Profile) -> None:
    """Show the key's addresses, with descriptors that watch them.

    --json and --private give the argument of Bitcoin Core's importdescriptors.
    """
    _, identity, server = profile.load()
    network = network or ("regtest" if server == "sandbox" else "mainnet")
    found = ptlc.key_descriptors(identity.private_key, network, private=file is not None)
    imports = [{"desc": entry.descriptor, "timestamp": 0} for entry in found]
    if file:
        _write_secret(file, f"{json.dumps(imports, indent=2)}\n".encode())
    elif as_json:
        print_json(imports)
    else:
        for entry in found:  # not a table, which would wrap what must be copied whole
            click.echo(f"{entry.address}\n  {entry.descriptor}")
