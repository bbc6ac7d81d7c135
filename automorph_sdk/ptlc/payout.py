"""Where an identity key is paid."""

from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.ptlc.taproot import tweaked_output, x_only


def payout_address(public_key_hex: str, network: str) -> str:
    """Return the key's BIP 86 address, `tr(KEY)`, which is where the sandbox pays a seller."""
    return script_to_address(tweaked_output(x_only(public_key_hex))[0], network)
