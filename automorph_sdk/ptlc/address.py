"""Bitcoin addresses, to and from output scripts."""

import re
from functools import reduce
from operator import xor
from typing import NamedTuple

from embit import base58, bech32

from automorph_sdk.errors import EscrowError

_PREFIXES = {"mainnet": "bc", "testnet": "tb", "signet": "tb", "regtest": "bcrt"}
_NETWORK_ALIASES = {
    **dict.fromkeys(("main", "bitcoin"), "mainnet"),
    **dict.fromkeys(("test", "testnet3", "testnet4"), "testnet"),
}
# An address cannot tell testnet from signet, and a Base58 one cannot tell either from regtest.
_MAIN, _TEST = ("mainnet",), ("testnet", "signet", "regtest")
_NETWORKS_OF_PREFIX = {"bc": _MAIN, "tb": _TEST[:2], "bcrt": _TEST[2:]}
_P2PKH, _P2SH = (b"\x76\xa9\x14", b"\x88\xac"), (b"\xa9\x14", b"\x87")
_BASE58_VERSIONS = {
    0x00: ("p2pkh", _P2PKH, _MAIN),
    0x05: ("p2sh", _P2SH, _MAIN),
    0x6F: ("p2pkh", _P2PKH, _TEST),
    0xC4: ("p2sh", _P2SH, _TEST),
}
_WITNESS_KINDS = {(0, 20): "p2wpkh", (0, 32): "p2wsh", (1, 32): "p2tr"}
#: The smallest outputs that Bitcoin Core relays.
DUST_LIMITS = {"p2tr": 330, "p2wsh": 330, "p2wpkh": 294, "p2sh": 540, "p2pkh": 546}

_SEGWIT = re.compile(f"(bc|tb|bcrt)1([{bech32.CHARSET}]{{11,71}})")
_BASE58 = re.compile(f"[{base58.B58_DIGITS}]{{26,35}}")
_TO_VALUES = bytes.maketrans(bech32.CHARSET.encode(), bytes(range(32)))
_TO_BASE32_DIGITS = str.maketrans(bech32.CHARSET, "0123456789abcdefghijklmnopqrstuv")
_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
_FEEDBACK = [reduce(xor, (g for bit, g in enumerate(_GENERATOR) if top >> bit & 1), 0) for top in range(32)]
_PREFIX_STATES = {hrp: bech32.bech32_polymod(bech32.bech32_hrp_expand(hrp)) for hrp in _NETWORKS_OF_PREFIX}


class Address(NamedTuple):
    script: bytes
    #: p2tr, p2wpkh, p2wsh, p2sh, p2pkh, or "future" for a witness program that has no rules yet.
    kind: str
    #: Every network that writes an address this way; the first is its usual name.
    networks: tuple[str, ...]

    @property
    def network(self) -> str:
        return self.networks[0]


def network_name(network: str) -> str:
    """Return mainnet, testnet, signet or regtest for any usual spelling of one."""
    name = network.strip().lower() if isinstance(network, str) else ""
    name = _NETWORK_ALIASES.get(name, name)
    if name not in _PREFIXES:
        raise EscrowError(
            f"the network is one of {', '.join(_PREFIXES)}, not {network!r:.40}",
            code="wrong_network",
            hint="Leave the network out to take it from the escrow's address.",
        )
    return name


def _decode_segwit(prefix: str, data: str) -> Address | None:
    # embit's decoder takes longer than signing does, so the checksum is table-driven here.
    check = _PREFIX_STATES[prefix]
    for value in data.encode().translate(_TO_VALUES):
        check = (check & 0x1FFFFFF) << 5 ^ value ^ _FEEDBACK[check >> 25]
    version, digits = bech32.CHARSET.index(data[0]), data[1:-6]
    if version > 16 or check != (bech32.BECH32M_CONST if version else bech32.BECH32_CONST):
        return None
    size, padding_bits = divmod(5 * len(digits), 8)
    program, padding = divmod(int(digits.translate(_TO_BASE32_DIGITS), 32), 1 << padding_bits)
    if padding or padding_bits > 4 or (version == 0 and size not in (20, 32)):
        return None
    script = bytes((version + 0x50 if version else 0, size)) + program.to_bytes(size)
    return Address(script, _WITNESS_KINDS.get((version, size), "future"), _NETWORKS_OF_PREFIX[prefix])


def _decode_base58(text: str) -> Address | None:
    try:
        payload = base58.decode_check(text)
    except ValueError:
        return None
    if len(payload) != 21 or payload[0] not in _BASE58_VERSIONS:
        return None
    kind, (head, tail), networks = _BASE58_VERSIONS[payload[0]]
    return Address(head + payload[1:] + tail, kind, networks)


def _decode(text: str) -> Address | None:
    text = text.strip()
    if text[:8].lower() == "bitcoin:":
        text = text[8:].partition("?")[0]
    if segwit := _SEGWIT.fullmatch(text.lower() if text.isupper() and text.isascii() else text):
        return _decode_segwit(*segwit.groups())
    return _decode_base58(text) if _BASE58.fullmatch(text) else None


def parse_address(text: str, network: str | None = None, *, what: str = "address") -> Address:
    """Read an address, also in capitals or as a `bitcoin:` URI. "testnet" admits every test network."""
    address = _decode(text) if isinstance(text, str) else None
    if address is None:
        # The text is not repeated: it may be a key pasted in the wrong place.
        raise EscrowError(
            f"the {what} is not a Bitcoin address: its form or its checksum is wrong",
            code="invalid_address",
            hint="Copy the address again, whole and with its case unchanged.",
        )
    if network is not None:
        name = network_name(network)
        if name not in address.networks and (name, address.network) != ("testnet", "regtest"):
            raise EscrowError(
                f"the {what} {text.strip()!r:.100} is for {address.network}, not {name}",
                code="wrong_network",
                hint="Use an address of the network that the escrow is on.",
            )
    return address


def script_to_address(script: bytes, network: str) -> str:
    name = network_name(network)
    for version, (_, (head, tail), networks) in _BASE58_VERSIONS.items():
        key_hash = script[len(head) : len(head) + 20]
        if name in networks and len(key_hash) == 20 and script == head + key_hash + tail:
            return str(base58.encode_check(bytes([version]) + key_hash))
    is_witness = len(script) > 2 and script[1] == len(script) - 2 and (not script[0] or script[0] > 0x50)
    if is_witness and script[0] <= 0x60:
        address: str | None = bech32.encode(_PREFIXES[name], script[0] % 0x50, script[2:])
        if address:
            return address
    raise EscrowError(f"the script {script.hex():.80} has no address", code="invalid_address")
