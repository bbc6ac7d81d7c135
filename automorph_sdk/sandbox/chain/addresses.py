"""The sandbox's chains, and how their addresses are made and spelt."""

from functools import lru_cache
from hashlib import sha256

from embit.hashes import hash160

from automorph_sdk.errors import EscrowError, ToolError
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.ptlc.payout import payout_address
from automorph_sdk.sandbox.settings import CHAINS


def known_chain(name: str, choices: tuple[str, ...] = CHAINS) -> str:
    if (chain := name.strip().lower()) not in choices:
        raise ToolError(f"the chain must be one of {', '.join(choices)}")
    return chain


@lru_cache(maxsize=4096)
def address_of(public_key: str, chain: str, network: str) -> str:
    """Return the play wallet of a key, which is also where its payouts go."""
    if chain == "bitcoin":
        return payout_address(public_key, network)
    return made_up_address(public_key, chain)


def segwit_address(public_key: str, network: str) -> str:
    return script_to_address(b"\x00\x14" + hash160(bytes.fromhex(public_key)), network)


def made_up_address(seed: str, chain: str) -> str:
    return ("0x" if chain == "ethereum" else f"{chain}-") + sha256(seed.encode()).hexdigest()[:40]


@lru_cache(maxsize=256)
def normal_address(address: str, chain: str, network: str) -> str:
    """Return the one spelling under which an address's money is kept."""
    if chain == "bitcoin":
        try:
            return script_to_address(parse_address(address, network).script, network)
        except EscrowError as error:
            raise ToolError(f"{error}; the sandbox's Bitcoin is {network}") from error
    if not 0 < len(address := address.strip()) <= 200:
        raise ToolError("an address has 1 to 200 characters")
    return address.lower() if chain == "ethereum" else address
