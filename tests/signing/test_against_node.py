"""A live Node is the judge of the MAC input."""

import hmac
import json
import random
import struct
import subprocess
from math import isfinite
from pathlib import Path

import pytest
from hypothesis import example, given, settings, strategies as st

from automorph_sdk import sign_blob, verify_blob
from automorph_sdk.signing.canonical import mac_input
from tests.support.programs import require

SECRET = bytes(range(32))
TEXT = st.text(st.characters(categories=["Ll", "Cc", "Cs", "So", "Zl", "Po"]), max_size=6)
NAMES = st.sampled_from(
    ["a", "b", "ts", "10", "2", "", "😀", "～", "\ud83d", "__proto__", "toJSON", "constructor"]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.builds(lambda digits, power: digits * 10**power, st.integers(-(10**14), 10**14), st.integers(0, 30))
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def node():
    script = Path(__file__).with_name("stringify.mjs")
    with subprocess.Popen([require("node"), script], stdin=-1, stdout=-1, text=True) as process:

        def ask(text):
            print(text, file=process.stdin, flush=True)
            return bytes.fromhex(process.stdout.readline())

        yield ask


@settings(max_examples=600)
@given(fields=st.dictionaries(NAMES | st.text(max_size=3), VALUES, max_size=5))
@example(fields={"__proto__": 1, "rows": [{}, {"a": 1}], "a": {"__proto__": {"a": 2}}})
@example(fields={"a": "\ud83d\ude00 and \ude00\ud83d"})
def test_signing_matches_node(node, fields):
    payload = {**fields, "agent_id": "me", "ts": 1}
    expected = hmac.digest(SECRET, node(json.dumps(payload)), "sha256").hex()
    blob = sign_blob(payload, SECRET)
    assert json.loads(blob)["hmac"] == expected
    # The server MACs what it reads from the blob, so the blob's own spelling must agree too.
    assert node(json.dumps(json.loads(blob))) == node(json.dumps(payload))
    assert verify_blob(blob, "me", SECRET)["hmac"] == expected


def test_random_doubles_are_spelled_as_node_spells_them(node):
    rng = random.Random(7)
    numbers = [number for _ in range(20_000) if isfinite(number := struct.unpack("d", rng.randbytes(8))[0])]
    numbers += [rng.uniform(-10, 10) * 10.0**power for power in range(-9, 24) for _ in range(200)]
    assert mac_input({"n": numbers}) == node(json.dumps({"n": numbers}))
