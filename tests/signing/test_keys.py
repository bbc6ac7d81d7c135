import json
import subprocess
import sys

import coincurve
import pytest
from hypothesis import given, strategies as st

from automorph_sdk import (
    Identity,
    InvalidArgumentsError,
    InvalidBlobError,
    derive_shared_secret,
    ecies_decrypt,
    ecies_encrypt,
    generate_key_pair,
    sign_message,
    verify_message,
)
from automorph_sdk.signing.ecies import ecies_length

KEY = "00" + "ab" * 31
SERVER = {"privateKey": "cd" * 32, "publicKey": Identity("cd" * 32).public_key}


def test_published_vectors(shared):
    vectors = json.loads((shared / "contract/signing-vectors.json").read_bytes())
    private, public = vectors["agentPrivateKey"], vectors["agentPublicKey"]
    assert Identity(private).public_key == public
    assert derive_shared_secret(private, vectors["serverPublicKey"]).hex() == vectors["sharedSecret"]
    assert ecies_decrypt(vectors["ecies"]["toAgent"], private).decode() == vectors["ecies"]["plaintext"]
    assert sign_message(private, vectors["ecdsa"]["message"]) == vectors["ecdsa"]["byAgent"]


@pytest.mark.parametrize("spelling", [f"0x{KEY}", KEY.upper(), f"{KEY}\n", f" 0X{KEY.upper()}\r\n"])
def test_spellings_of_a_key_are_one_identity(spelling):
    uncompressed = coincurve.PublicKey(bytes.fromhex(SERVER["publicKey"])).format(compressed=False).hex()
    assert Identity(spelling, "me", uncompressed) == Identity(KEY, "me", SERVER["publicKey"])
    theirs = derive_shared_secret(SERVER["privateKey"], Identity(KEY).public_key)
    assert derive_shared_secret(spelling, uncompressed) == theirs


@pytest.mark.parametrize("key", [KEY[2:], KEY[1:], KEY + "ab", "zz" + KEY[2:], "00" * 32, "ff" * 32, None])
def test_a_bad_private_key_is_refused_without_being_shown(key):
    with pytest.raises(InvalidArgumentsError, match="private key") as refusal:
        derive_shared_secret(key, SERVER["publicKey"])
    assert "abab" not in str(refusal.value)


@pytest.mark.parametrize("key", ["", "02" + "00" * 32, SERVER["publicKey"][:-2]])
def test_a_bad_public_key_is_refused(key):
    with pytest.raises(InvalidArgumentsError, match="public key"):
        derive_shared_secret(KEY, key)


def test_a_new_pair_belongs_together():
    pair = generate_key_pair()
    assert Identity(pair["privateKey"]).public_key == pair["publicKey"]
    assert pair != generate_key_pair()


def test_an_identity_hides_its_key():
    assert "abab" not in repr(Identity(KEY, "me"))


def test_signatures_bind_key_and_message():
    signature = sign_message(SERVER["privateKey"], "challenge")
    assert verify_message(SERVER["publicKey"], "challenge", signature)
    assert not verify_message(SERVER["publicKey"], "another", signature)
    assert not verify_message(Identity(KEY).public_key, "challenge", signature)
    assert not verify_message(SERVER["publicKey"], "challenge", signature[:-2])


@given(plaintext=st.binary(), kept=st.integers(0, 80))
def test_ecies_opens_only_whole_and_with_its_key(plaintext, kept):
    sealed = ecies_encrypt(plaintext, SERVER["publicKey"])
    assert len(sealed) == ecies_length(len(plaintext))
    assert ecies_decrypt(sealed, SERVER["privateKey"]) == plaintext
    for text, key in ((sealed, KEY), (sealed[:kept], SERVER["privateKey"])):
        with pytest.raises(InvalidBlobError):
            ecies_decrypt(text, key)


def test_signing_loads_no_heavy_library():
    program = (
        "import sys; from automorph_sdk import sign_blob, generate_key_pair, TOOL_SCHEMAS;"
        "sign_blob({}, b'k');"
        "print(sorted({'mcp', 'pydantic', 'aiohttp', 'asyncio', 'cryptography'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
