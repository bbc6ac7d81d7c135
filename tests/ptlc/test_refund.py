import random
from dataclasses import replace
from math import ceil

import pytest
from bitcoin.core import CTransaction, b2lx

from automorph_sdk import EscrowError, EscrowInfo, build_refund_tx
from automorph_sdk.ptlc import check_escrow
from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.tools.result import ToolResult
from tests.ptlc.support import DROP, SHAPES, VERIFY, address_of, core_accepts, funded, wallet

ESCROW = funded()
TO = wallet()[0]
# Each side of every change in a number's encoding, and of the change from heights to times.
EDGES = [1, 16, 17, 127, 128, 255, 256, 32767, 32768, 2**23, 499_999_999, 500_000_000, 2**31, 2**32 - 1]


def refusal(escrow=ESCROW, to=TO, changes=None, **options):
    with pytest.raises(EscrowError) as caught:
        build_refund_tx(replace(escrow.info, **changes or {}), options.pop("key", escrow.key), to, **options)
    assert escrow.key not in str(caught.value)
    return caught.value


@pytest.mark.parametrize("kind", SHAPES)
def test_core_accepts_random_refunds(kind):
    rng = random.Random(kind)
    for locktime in EDGES + [rng.randrange(1, 2_000_000) for _ in range(106)]:
        network, rate = rng.choice(["mainnet", "testnet", "signet", "regtest"]), rng.choice([1, 2, 7.5, 40])
        escrow = funded(
            rng.random(),
            network=network,
            locktime=locktime,
            amount=rng.randrange(200_000, 10 ** rng.randrange(6, 16)),
            drop=rng.choice([DROP, VERIFY]),
            depth=rng.choice([0, 1, 1, 2, 7, 128]),
        )
        to, script = wallet(kind, network, rng.random())
        refund = build_refund_tx(escrow.info, escrow.key, to, rng.choice([None, network]), fee_rate=rate)

        assert core_accepts(refund.txHex, escrow.script, escrow.info.amount)
        assert not core_accepts(refund.txHex, escrow.script, escrow.info.amount + 1)
        parsed = CTransaction.deserialize(bytes.fromhex(refund.txHex))
        (spend,), (output,) = parsed.vin, parsed.vout
        assert (b2lx(spend.prevout.hash), spend.prevout.n) == (
            escrow.info.fundingTxid,
            escrow.info.fundingVout,
        )
        assert spend.nSequence < 0xFFFFFFFE, "replaceable"
        assert (output.scriptPubKey, output.nValue) == (script, refund.amount)
        assert (b2lx(parsed.GetTxid()), parsed.nLockTime) == (refund.txid, locktime)
        assert refund.vsize == ceil(parsed.calc_weight() / 4)
        assert refund.fee == ceil(rate * refund.vsize) == escrow.info.amount - refund.amount


def test_maturity_is_a_height_or_a_time():
    late = funded(locktime=1_800_000_000)
    by_height, by_time = (build_refund_tx(escrow.info, escrow.key, TO) for escrow in (ESCROW, late))
    assert (by_height.maturesAtHeight, by_height.maturesAtTime) == (800_000, None)
    assert (by_time.maturesAtHeight, by_time.maturesAtTime) == (None, 1_800_000_000)
    assert (by_height.matures, by_time.matures) == ("block 800000", "2027-01-15 08:00:00 UTC")


def test_values_as_people_paste_them_give_the_same_refund():
    info = ESCROW.info
    untidy = replace(
        info,
        fundingTxid=f" {info.fundingTxid.upper()}\n",
        escrowAddress=info.escrowAddress.upper(),
        leafB=info.leafB.upper(),
        amount=float(info.amount),
        status="released",
    )
    expected = build_refund_tx(info, ESCROW.key, TO).txid
    for to in (TO.upper(), f" {TO}\r\n", f"BITCOIN:{TO.upper()}?amount=1"):
        assert build_refund_tx(untidy, f"0x{ESCROW.key.upper()}\n", to, " Testnet").txid == expected


def test_info_comes_from_any_form_of_the_answer():
    assert EscrowInfo.from_answer(ESCROW.answer(extra=1)) == ESCROW.info
    assert EscrowInfo.from_answer(ToolResult(ESCROW.answer())) == ESCROW.info
    with pytest.raises(EscrowError, match="not list"):
        EscrowInfo.from_answer([])


def test_a_locktime_mismatch_names_both_values():
    assert (
        str(refusal(changes={"refundLocktime": 0})) == "the leaf locks until 800000, but refundLocktime is 0"
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"escrowAddress": funded(1).info.escrowAddress}, "do not commit"),
        ({"escrowAddress": TO}, "not Taproot"),
        ({"controlBlockB": funded(1).info.controlBlockB}, "do not commit"),
        ({"controlBlockB": ESCROW.info.controlBlockB + "00"}, "66 bytes"),
        ({"controlBlockB": "c0" + "ff" * 32}, "not a point"),
        ({"controlBlockB": "c0" + "11" * 32 * 130}, "up to 128"),
        ({"controlBlockB": None}, "no controlBlockB"),
        ({"leafB": ESCROW.info.leafB + "51"}, "leaf is not"),
        ({"leafB": "zz"}, "leafB is not hex"),
        ({"leafB": funded(1).info.leafB}, "not the buyer's key"),
        ({"fundingTxid": "ab" * 31}, "fundingTxid"),
        ({"fundingVout": -1}, "fundingVout"),
        ({"fundingVout": None}, "fundingVout"),
        ({"amount": True}, "amount"),
        ({"amount": 0.5}, "amount"),
        ({"amount": float("nan")}, "amount"),
        ({"amount": 10**5000}, "amount"),
        ({"chain": "ethereum"}, "only a Bitcoin escrow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_false_field_is_named(changes, words):
    assert words in str(refusal(changes=changes))


def test_no_bit_of_the_leaf_or_control_block_can_change():
    for name in ("leafB", "controlBlockB"):
        text = getattr(ESCROW.info, name)
        for bit in range(4 * len(text)):
            refusal(changes={name: f"{int(text, 16) ^ 1 << bit:0{len(text)}x}"})


@pytest.mark.parametrize(
    ("escrow", "words"),
    [
        (funded(locktime=5, push="0105"), "shortest push"),
        (funded(locktime=200, push="01c8"), "shortest push"),  # to Script, that is -72
        (funded(locktime=0, push="4f"), "shortest push"),
        (funded(locktime=2**32), "refundLocktime"),
        (funded(locktime=0, drop=VERIFY), "never be spent"),
        (funded(version=0xC2), "leaf version"),
    ],
)
def test_a_committed_leaf_that_is_unsound_is_refused(escrow, words):
    assert words in str(refusal(escrow))


def test_fields_forged_together_fail_against_the_signed_terms():
    signed = {"signed_address": ESCROW.info.escrowAddress.upper(), "signed_locktime": 800_000}
    assert check_escrow(ESCROW.info, ESCROW.public_key[2:], **signed).amount == 100_000
    for locktime, words in (
        (800_000, "not the signed one"),
        (900_000, "900000, but the signed one is 800000"),
    ):
        forged = funded(1, key=ESCROW.key, locktime=locktime).info
        check_escrow(forged, ESCROW.public_key)
        with pytest.raises(EscrowError, match=words):
            check_escrow(forged, ESCROW.public_key, **signed)


@pytest.mark.parametrize(
    ("escrow_on", "to", "network"),
    [
        ("testnet", wallet(network="testnet"), "mainnet"),
        ("mainnet", wallet(network="testnet"), "mainnet"),
        ("mainnet", wallet(network="mainnet"), "testnet"),
        ("mainnet", wallet("p2pkh", "testnet"), None),
        ("regtest", wallet("p2sh", "mainnet"), None),
        ("regtest", wallet(network="testnet"), None),
        ("regtest", wallet(network="mainnet"), "testnet"),
        ("testnet", wallet(network="testnet"), "regtest"),
        ("regtest", wallet(), "moon"),
    ],
)
def test_networks_must_agree(escrow_on, to, network):
    assert refusal(funded(network=escrow_on), to[0], network=network).code == "wrong_network"


@pytest.mark.parametrize(
    "to",
    [
        TO[:-1] + "q",
        TO[:8] + TO[8:].upper(),
        wallet("p2pkh")[0].upper(),
        script_to_address(b"\x52\x20" + bytes(32), "regtest"),
        address_of(ESCROW.script, "regtest"),
        ESCROW.key,
        None,
    ],
)
def test_an_address_that_would_lose_the_money_is_refused(to):
    assert refusal(to=to).code == "invalid_address"


@pytest.mark.parametrize("key", ["", "00" * 32, ESCROW.key[2:], None])
def test_a_bad_key_is_an_escrow_error(key):
    assert refusal(key=key).code == "invalid_key"


@pytest.mark.parametrize("rate", [0, -1, 0.05, 1001, 500, float("nan"), float("inf"), True, "2", None])
def test_an_absurd_fee_rate_is_refused(rate):
    assert refusal(fee_rate=rate).code == "fee"


def test_a_whole_fee_overrides_the_rate():
    assert build_refund_tx(ESCROW.info, ESCROW.key, TO, fee=50_000).amount == 50_000
    assert "more than half" in str(refusal(fee=50_001))
    assert refusal(fee=0).code == "fee"


@pytest.mark.parametrize(("kind", "least"), list(zip(SHAPES, [330, 330, 294, 540, 546], strict=True)))
def test_dust_is_refused_at_the_relay_limit(kind, least):
    to = wallet(kind)[0]
    assert build_refund_tx(replace(ESCROW.info, amount=least + 200), ESCROW.key, to, fee=200).amount == least
    assert refusal(to=to, changes={"amount": least + 199}, fee=200).code == "dust"


@pytest.mark.parametrize(("escrow_on", "to_on"), [("testnet", "regtest"), ("regtest", "testnet")])
def test_testnet_admits_every_test_network(escrow_on, to_on):
    escrow, (address, script) = funded(network=escrow_on), wallet(network=to_on)
    assert script.hex() in build_refund_tx(escrow.info, escrow.key, address, "testnet").txHex
