"""BIP 341 outputs and control blocks, and the two leaves of an escrow."""

import re
from hashlib import sha256
from typing import NamedTuple

from coincurve import PublicKeyXOnly
from embit import compact

from automorph_sdk.errors import EscrowError, InvalidArgumentsError
from automorph_sdk.signing.keys import parse_public_key

LEAF_VERSION = 0xC0
#: BIP 341's point H, whose private key nobody knows.
UNSPENDABLE_KEY = bytes.fromhex("50929b74c1a04954b78b4b6035e97a5e078a5a0f28ec96d547bfee9ace803ac0")
#: A locktime below this is a block height; from here on it is Unix time.
FIRST_TIMESTAMP = 500_000_000
MAX_LOCKTIME = 0xFFFFFFFF

_CLTV_DROP, _CHECKSIG = b"\xb1\x75", b"\xac"
_REFUND_LEAF = re.compile(rb"(.{1,6})\xb1([\x75\x69])\x20(.{32})\xac", re.DOTALL)
_TAGS = {tag: sha256(tag.encode()).digest() * 2 for tag in ("TapLeaf", "TapBranch", "TapTweak")}


class TaprootOutput(NamedTuple):
    script: bytes
    #: One for each leaf, in the order that the leaves were given.
    control_blocks: tuple[bytes, bytes]


def _tagged_hash(tag: str, data: bytes) -> bytes:
    return sha256(_TAGS[tag] + data).digest()


def _branch_hash(left: bytes, right: bytes) -> bytes:
    return _tagged_hash("TapBranch", min(left, right) + max(left, right))


def leaf_hash(leaf: bytes, version: int = LEAF_VERSION) -> bytes:
    return _tagged_hash("TapLeaf", bytes([version]) + compact.to_bytes(len(leaf)) + leaf)


def x_only(public_key_hex: str) -> bytes:
    """Return the 32 bytes by which Taproot names a compressed, uncompressed or x-only public key."""
    digits = str(public_key_hex).strip().lower().removeprefix("0x")
    try:
        return parse_public_key("02" + digits if len(digits) == 64 else digits).format()[1:]
    except InvalidArgumentsError as error:
        raise EscrowError(str(error), code="invalid_key") from error


def tweaked_output(internal_key: bytes, merkle_root: bytes = b"") -> tuple[bytes, int]:
    """Return the output script and the parity of its key."""
    try:
        if len(internal_key) != 32:  # coincurve would read past the end
            raise ValueError
        key = PublicKeyXOnly(internal_key)
        key.tweak_add(_tagged_hash("TapTweak", internal_key + merkle_root))
    except ValueError as error:
        raise EscrowError("the internal key is not a point on the curve", code="control_block") from error
    return b"\x51\x20" + key.format(), int(key.parity)


def two_leaf_output(leaf_a: bytes, leaf_b: bytes, internal_key: bytes = UNSPENDABLE_KEY) -> TaprootOutput:
    hash_a, hash_b = leaf_hash(leaf_a), leaf_hash(leaf_b)
    script, parity = tweaked_output(internal_key, _branch_hash(hash_a, hash_b))
    head = bytes([LEAF_VERSION | parity]) + internal_key
    return TaprootOutput(script, (head + hash_b, head + hash_a))


def merkle_root(leaf: bytes, control_block: bytes) -> bytes:
    node = leaf_hash(leaf, control_block[0] & 0xFE)
    for start in range(33, len(control_block), 32):
        node = _branch_hash(node, control_block[start : start + 32])
    return node


def committed_script(leaf: bytes, control_block: bytes) -> bytes:
    """Return the one output script that this leaf and control block can spend."""
    depth, rest = divmod(len(control_block) - 33, 32)
    if rest or not 0 <= depth <= 128:
        raise EscrowError(
            f"the control block has {len(control_block)} bytes, not 33 and up to 128 times 32",
            code="control_block",
        )
    if control_block[0] & 0xFE != LEAF_VERSION:  # under any other version, anyone can spend the leaf
        raise EscrowError(
            f"the control block's leaf version is {control_block[0] & 0xFE:#x}, not Tapscript's 0xc0",
            code="control_block",
        )
    script, parity = tweaked_output(control_block[1:33], merkle_root(leaf, control_block))
    if parity != control_block[0] & 1:
        raise EscrowError(
            "the leaf and control block do not commit to the escrow address: the parity bit is wrong",
            code="commitment",
        )
    return script


def _push_number(number: int) -> bytes:
    if number <= 16:
        return bytes([0x50 + number if number else 0])
    size = number.bit_length() // 8 + 1  # leaves room for the sign bit
    return bytes([size]) + number.to_bytes(size, "little")


def key_leaf(key: bytes) -> bytes:
    """Return `<key> CHECKSIG` for an x-only key."""
    return b"\x20" + key + _CHECKSIG


def refund_leaf(locktime: int, key: bytes) -> bytes:
    """Return `<locktime> CLTV DROP <key> CHECKSIG` for an x-only key."""
    if not 0 <= locktime <= MAX_LOCKTIME:
        raise EscrowError(f"a locktime is from 0 to {MAX_LOCKTIME}, not {locktime}", code="locktime")
    return _push_number(locktime) + _CLTV_DROP + key_leaf(key)


def parse_refund_leaf(leaf: bytes) -> tuple[int, bytes]:
    """Return the locktime and x-only key of a refund leaf, which may have VERIFY for DROP."""
    parts = _REFUND_LEAF.fullmatch(leaf)
    if not parts:
        raise EscrowError(
            f"the leaf is not `<locktime> CLTV DROP <key> CHECKSIG`: {leaf[:60].hex()}", code="leaf"
        )
    push, drop, key = parts.groups()
    locktime = int.from_bytes(push[1:], "little") if len(push) > 1 else max(push[0] - 0x50, 0)
    # Nodes relay only the shortest spelling, and a negative number never passes CLTV.
    if locktime > MAX_LOCKTIME or push != _push_number(locktime):
        raise EscrowError(
            f"the leaf's locktime {push.hex()} is not the shortest push of a number from 0 to {MAX_LOCKTIME}",
            code="leaf",
        )
    if locktime == 0 and drop != _CLTV_DROP[1:]:
        raise EscrowError("the leaf VERIFYs a locktime of 0, so it can never be spent", code="leaf")
    return locktime, key
