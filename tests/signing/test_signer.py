import pickle
from dataclasses import replace
from hashlib import sha256

import pytest
from coincurve import PublicKey, PublicKeyXOnly

from automorph_sdk import Identity, InvalidArgumentsError
from automorph_sdk.ptlc.taproot import tweaked_output
from automorph_sdk.signing.ecies import ecies_encrypt
from automorph_sdk.signing.keys import derive_shared_secret, public_key_of, sign_message
from automorph_sdk.signing.signer import LocalSigner, sign_text

KEYS = [f"{number:064x}" for number in (1, 6)]  # an even and an odd point
DIGEST = bytes(range(32))


@pytest.mark.parametrize("key", KEYS)
def test_the_local_signer_does_what_the_key_does(key):
    signer, other = LocalSigner(key), public_key_of("77" * 32)
    point = bytes.fromhex(signer.public_key)
    assert signer.shared_secret(other) == derive_shared_secret("77" * 32, signer.public_key)
    assert sign_text(signer, "é") == sign_message(key, "é")
    assert PublicKey(point).verify(signer.sign_ecdsa(DIGEST), DIGEST, hasher=None)
    assert PublicKeyXOnly(point[1:]).verify(signer.sign_schnorr(DIGEST), DIGEST)
    tweak = sha256(sha256(b"TapTweak").digest() * 2 + point[1:]).digest()
    assert PublicKeyXOnly(tweaked_output(point[1:])[0][2:]).verify(signer.sign_schnorr(DIGEST, tweak), DIGEST)
    assert signer.decrypt(ecies_encrypt(b"hello", signer.public_key)) == b"hello"
    assert key not in repr(signer)


def test_an_identity_always_has_the_signer_of_its_key():
    identity = Identity(KEYS[0], "agent")
    assert pickle.loads(pickle.dumps(identity)) == identity
    assert replace(identity, private_key=KEYS[1]).signer.public_key == public_key_of(KEYS[1])
    held = replace(Identity(signer=LocalSigner(KEYS[0])), agent_id="agent")
    assert (held.private_key, held.public_key) == ("", identity.public_key)
    assert held != Identity(agent_id="agent", signer=LocalSigner(KEYS[1]))
    for wrong in ({}, {"signer": object()}):
        with pytest.raises(InvalidArgumentsError):
            Identity(**wrong)
