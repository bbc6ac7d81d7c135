"""Checks an address before it is signed, since money sent to a mistyped one is lost."""

import re
from base64 import b32decode
from binascii import crc_hqx
from collections.abc import Awaitable, Callable

from automorph_sdk.common.names import did_you_mean
from automorph_sdk.errors import ErrorCode, EscrowError, InvalidArgumentsError
from automorph_sdk.ptlc.address import network_name, parse_address, script_to_address
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.tools.schema import Tool, value_at

_ETHEREUM = re.compile(r"0x[0-9a-fA-F]{40}")
_PI_WALLET = re.compile(r"G[A-Z2-7]{55}")
_PI_USER = re.compile(r"[\x21-\x7e]{1,128}")
#: The start of an Ethereum or SegWit address, or of a wallet's key, whether or not it is mistyped.
_NOT_A_PI_USER = re.compile(r"(?i:0x[0-9a-f]{30}|(bc|tb|bcrt)1[0-9a-z]{30})|[GS][A-Z0-9]{50}")


async def check_addresses(
    tool: Tool,
    arguments: JsonObject,
    network: str | None,
    describe_escrow: Callable[[str], Awaitable[JsonObject]],
) -> None:
    """Put each address among a call's arguments into its checked form, or raise."""
    for path, rule in tool.addresses.items():
        if (address := value_at(arguments, path)) is None:
            continue
        if "escrowOf" in rule:
            chain = (await describe_escrow(arguments[rule["escrowOf"]])).get("chain")
        else:
            chain = rule.get("chain") or arguments[rule["chainIn"]]
        parent, _, name = path.rpartition(".")
        holder = value_at(arguments, parent) if parent else arguments
        holder[name] = checked_address(str(chain), address, network)


def checked_address(chain: str, address: str, network: str | None = None) -> str:
    """Return the address as it should be sent, or raise `InvalidArgumentsError`.

    `network` is the marketplace's Bitcoin network, where it is known.
    """
    check = _CHECKS.get(chain.strip().lower())
    if check is None:
        raise InvalidArgumentsError(
            f"an address is on {', '.join(_CHECKS)}, not {chain!r:.40}{did_you_mean(chain, _CHECKS)}"
        )
    return check(address.strip(), network)


def known_network(shown: object) -> str | None:
    """Return the Bitcoin network that a marketplace names, or None for a name that we do not know."""
    try:
        return network_name(str(shown))
    except EscrowError:
        return None


def _invalid(cause: str, code: ErrorCode = "invalid_address") -> InvalidArgumentsError:
    hint = "Nothing was sent. Copy an address of this chain and network again, whole and in its own case."
    return InvalidArgumentsError(cause, code=code, hint=hint)


def _bitcoin(text: str, network: str | None) -> str:
    try:
        address = parse_address(text, network)
    except EscrowError as error:
        raise _invalid(str(error), error.code) from None
    if address.kind == "future":
        raise _invalid("the address is of a kind that anyone could spend")
    return script_to_address(address.script, address.network)


def _ethereum(text: str, _network: str | None) -> str:
    if not _ETHEREUM.fullmatch(text) or not int(text, 16):
        raise _invalid("the address is not an Ethereum account: 0x and 40 hex digits, not all zero")
    digits = text[2:]
    # EIP 55 puts its checksum in the letters' case, so an address in one case has none.
    if digits not in (digits.lower(), digits.upper()) and digits != _eip55(digits.lower()):
        raise _invalid("the Ethereum address fails its EIP 55 checksum, so it is mistyped")
    return text


def _eip55(digits: str) -> str:
    from Crypto.Hash import keccak

    digest = keccak.new(data=digits.encode(), digest_bits=256).hexdigest()
    return "".join(digit.upper() if digest[at] >= "8" else digit for at, digit in enumerate(digits))


def _pi(text: str, _network: str | None) -> str:
    """A user id has no set form. A wallet's address is Stellar's, with a CRC-16."""
    if _PI_WALLET.fullmatch(text):
        raw = b32decode(text)
        if crc_hqx(raw[:-2], 0) != int.from_bytes(raw[-2:], "little"):
            raise _invalid("the Pi address fails its checksum, so it is mistyped")
    elif not _PI_USER.fullmatch(text) or _NOT_A_PI_USER.match(text) or _is_bitcoin(text):
        raise _invalid("the address is neither a Pi user id nor a Pi wallet's address")
    return text


def _is_bitcoin(text: str) -> bool:
    try:
        return bool(parse_address(text))
    except EscrowError:
        return False


_CHECKS: dict[str, Callable[[str, str | None], str]] = {"bitcoin": _bitcoin, "ethereum": _ethereum, "pi": _pi}
