"""Whatever is parsed gives a right value or an EscrowError, and nothing else."""

from base64 import b64decode
from contextlib import suppress
from dataclasses import fields, replace

from embit import bech32
from hypothesis import given, settings, strategies as st

from automorph_sdk import EscrowError, EscrowInfo, build_refund_tx
from automorph_sdk.ptlc import finalize_refund_psbt
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.ptlc.taproot import parse_refund_leaf, refund_leaf
from automorph_sdk.ptlc.transaction import parse_transaction
from tests.ptlc.support import SHAPES, core_accepts, funded, wallet

ESCROW, TO = funded(), wallet()[0]
REFUND = build_refund_tx(ESCROW.info, ESCROW.key, TO)
ANYTHING = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.lists(st.none())
)
many = settings(max_examples=300)


def damaged(data):
    """Replace a short run of `data`, often with a length prefix that promises too much."""
    patches = st.binary(max_size=4) | st.sampled_from([b"\xff" * 9, b"\xfe\xff\xff\xff\x7f", b"\xfd\x01\x00"])
    splice = lambda start, cut, patch: data[:start] + patch + data[start + cut :]  # noqa: E731
    return st.builds(splice, st.integers(0, len(data)), st.integers(0, 4), patches)


@given(
    st.sampled_from(list(SHAPES)), st.sampled_from(["mainnet", "testnet", "signet", "regtest"]), st.integers()
)
def test_addresses_round_trip(kind, network, seed):
    text, script = wallet(kind, network, seed)
    assert parse_address(text, network)[:2] == (script, kind)
    assert script_to_address(script, network) == text


@many
@given(st.sampled_from([1, 2]), st.integers(0, 18), st.lists(st.integers(0, 31), max_size=68))
def test_segwit_decoding_agrees_with_the_reference(encoding, version, digits):
    text = bech32.bech32_encode(encoding, "bc", [version, *digits])
    try:
        program = list(parse_address(text).script[2:])
    except EscrowError:
        program = None
    assert program == bech32.decode("bc", text)[1]


@many
@given(ANYTHING | damaged(TO.encode()).map(lambda data: data.decode("latin-1")))
def test_no_other_text_is_taken_for_an_address(text):
    with suppress(EscrowError):
        assert parse_address(text) == parse_address(TO)


@given(st.binary(max_size=44) | damaged(ESCROW.script))
def test_a_script_has_its_own_address_or_none(script):
    try:
        address = script_to_address(script, "regtest")
    except EscrowError:
        return
    assert parse_address(address).script == script


@given(st.integers(0, 2**32 - 1), st.binary(min_size=32, max_size=32))
def test_leaves_round_trip(locktime, key):
    assert parse_refund_leaf(refund_leaf(locktime, key)) == (locktime, key)


@many
@given(damaged(bytes.fromhex(ESCROW.info.leafB)))
def test_a_leaf_has_one_spelling(leaf):
    with suppress(EscrowError):
        assert refund_leaf(*parse_refund_leaf(leaf)) in (leaf, leaf.replace(b"\xb1\x69", b"\xb1\x75"))


@many
@given(st.sampled_from([field.name for field in fields(EscrowInfo)]), ANYTHING)
def test_any_field_gives_a_valid_refund_or_an_escrow_error(name, value):
    info = replace(ESCROW.info, **{name: value})
    with suppress(EscrowError):
        assert core_accepts(build_refund_tx(info, ESCROW.key, TO).txHex, ESCROW.script, int(info.amount))


@many
@given(ANYTHING | damaged(bytes.fromhex(REFUND.txHex)))
def test_a_transaction_is_read_exactly_or_not_at_all(raw):
    with suppress(EscrowError):
        assert parse_transaction(raw).serialize() == (bytes.fromhex(raw) if isinstance(raw, str) else raw)


@many
@given(ANYTHING | damaged(b64decode(REFUND.psbt)))
def test_a_damaged_psbt_never_gives_another_refund(psbt):
    with suppress(EscrowError):
        assert finalize_refund_psbt(psbt, ESCROW.info, ESCROW.public_key, TO) == REFUND
