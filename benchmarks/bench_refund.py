"""A checked, valid refund, beside the published SDK's unchecked one."""

import random
from itertools import cycle

from harness import Case, main, ours, peer

SCRIPTS = {"P2TR": (b"\x51\x20", 32), "P2WPKH": (b"\x00\x14", 20)}


def random_escrows(kind):
    """Each has its own key and addresses, so that no cache can help."""
    from automorph_sdk.ptlc import taproot
    from automorph_sdk.ptlc.address import script_to_address
    from automorph_sdk.signing.keys import public_key_of

    rng = random.Random(kind)
    head, size = SCRIPTS[kind]
    for _ in range(100):
        key, locktime = rng.randbytes(32).hex(), rng.randrange(800_000, 1_000_000)
        leaf = taproot.refund_leaf(locktime, taproot.x_only(public_key_of(key)))
        output = taproot.two_leaf_output(taproot.key_leaf(rng.randbytes(32)), leaf)
        fields = {
            "requestId": rng.randbytes(18).hex(),
            "fundingTxid": rng.randbytes(32).hex(),
            "fundingVout": rng.randrange(3),
            "amount": rng.randrange(10_000, 10**7),
            "escrowAddress": script_to_address(output.script, "testnet"),
            "refundLocktime": locktime,
            "status": "locked",
            "leafB": leaf.hex(),
            "controlBlockB": output.control_blocks[1].hex(),
        }
        yield fields, key, script_to_address(head + rng.randbytes(size), "testnet")


def refund(escrows):
    from automorph_sdk import EscrowInfo, build_refund_tx

    calls = cycle([(EscrowInfo(**fields), key, address, "testnet") for fields, key, address in escrows])
    yield lambda: build_refund_tx(*next(calls))


def curve_operations(escrows):
    """What coincurve does for one refund: load the key, tweak the internal key, sign and verify."""
    from coincurve import PrivateKey, PublicKeyXOnly

    fields, key, _ = escrows[0]
    secret, internal_key = bytes.fromhex(key), bytes.fromhex(fields["controlBlockB"])[1:33]
    yield lambda: (PublicKeyXOnly(internal_key).tweak_add(secret), PrivateKey(secret).sign_schnorr(secret))


def cases():
    for kind in SCRIPTS:
        escrows = list(random_escrows(kind))
        floor = ours(curve_operations, escrows, name="its curve operations alone")
        yield Case(f"refund to {kind}", ours(refund, escrows), [(peer(refund, escrows), None), (floor, None)])


if __name__ == "__main__":
    main(cases)
