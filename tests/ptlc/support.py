"""Escrows made by embit, so that they share no bug with ours, and Bitcoin Core's verdict on a spend."""

import random
from dataclasses import dataclass

import pbk
from bitcoin.core.script import CScript, CScriptOp
from coincurve import PublicKey, PublicKeyXOnly
from embit.hashes import tagged_hash
from embit.networks import NETWORKS
from embit.script import Script
from pbk.script import PrecomputedTransactionData

from automorph_sdk import EscrowInfo

DROP, VERIFY = 0x75, 0x69
SHAPES = {
    "p2tr": ("5120", 32, ""),
    "p2wsh": ("0020", 32, ""),
    "p2wpkh": ("0014", 20, ""),
    "p2sh": ("a914", 20, "87"),
    "p2pkh": ("76a914", 20, "88ac"),
}


def address_of(script, network):
    return Script(script).address(NETWORKS[{"mainnet": "main", "testnet": "test"}.get(network, network)])


def wallet(kind="p2wpkh", network="regtest", seed=0):
    """Return an address and its script."""
    head, size, tail = SHAPES[kind]
    script = bytes.fromhex(head + random.Random(seed).randbytes(size).hex() + tail)
    return address_of(script, network), script


@dataclass
class Funded:
    info: EscrowInfo
    key: str
    public_key: str
    script: bytes

    def answer(self, **changes):
        """As `get_escrow_info` gives it."""
        info = self.info
        return {
            "requestId": info.requestId,
            "chain": "bitcoin",
            "funding_txid": info.fundingTxid,
            "funding_vout": info.fundingVout,
            "amount": info.amount,
            "escrow_address": info.escrowAddress,
            "refund_locktime": info.refundLocktime,
            "status": "locked",
            "leaf_b": info.leafB,
            "control_block_b": info.controlBlockB,
        } | changes


def funded(seed=0, *, network="regtest", locktime=800_000, amount=100_000, drop=DROP, depth=1, **given):
    rng = random.Random(seed)
    key = given.get("key") or rng.randbytes(32).hex()
    public_key = PublicKey.from_secret(bytes.fromhex(key)).format()
    start = bytes.fromhex(given["push"]) if "push" in given else bytes(CScript([locktime]))
    leaf = start + CScript([CScriptOp(0xB1), CScriptOp(drop), public_key[1:], CScriptOp(0xAC)])
    version = given.get("version", 0xC0)
    node = tagged_hash("TapLeaf", bytes([version]) + Script(leaf).serialize())
    path = [rng.randbytes(32) for _ in range(depth)]
    for sibling in path:
        node = tagged_hash("TapBranch", b"".join(sorted([node, sibling])))
    internal = PublicKeyXOnly.from_secret(rng.randbytes(32)).format()
    output = PublicKey(b"\x02" + internal).add(tagged_hash("TapTweak", internal + node)).format()
    script = b"\x51\x20" + output[1:]
    info = EscrowInfo(
        requestId="request-1",
        fundingTxid=rng.randbytes(32).hex(),
        fundingVout=rng.randrange(4),
        amount=amount,
        escrowAddress=address_of(script, network),
        refundLocktime=locktime,
        status="locked",
        leafB=leaf.hex(),
        controlBlockB=(bytes([version | output[0] & 1]) + internal + b"".join(path)).hex(),
    )
    return Funded(info, key, public_key.hex(), script)


def core_accepts(tx_hex, script, amount):
    """Whether Bitcoin Core's script interpreter lets the transaction spend such a coin."""
    return core_accepts_all(tx_hex, [(script, amount)])


def core_accepts_all(tx_hex, coins):
    """The same for each input, given as its script and amount."""
    transaction = pbk.Transaction(bytes.fromhex(tx_hex))
    locked = [(pbk.ScriptPubkey(script), amount) for script, amount in coins]
    spent = PrecomputedTransactionData(transaction, [pbk.TransactionOutput(*coin) for coin in locked])
    return all(
        script.verify(amount, transaction, spent, index, pbk.ScriptVerificationFlags.ALL)
        for index, (script, amount) in enumerate(locked)
    )
