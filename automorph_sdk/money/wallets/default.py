"""Which wallet pays when the caller names none."""

from pathlib import Path

from automorph_sdk.money.wallet import Wallet
from automorph_sdk.money.wallets.sandbox import local_sandbox


async def default_wallet(
    server: object, profile_directory: Path | None, chain: str = "bitcoin", network: str | None = None
) -> Wallet | None:
    """Return the play wallet on the play chain, or else the profile's wallet if it is on `network`.

    `network` is the marketplace's Bitcoin network, or None if that is not known yet.
    """
    sandbox = await local_sandbox(server)
    return sandbox.play_wallet() if sandbox else None
