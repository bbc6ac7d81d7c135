"""Python, TypeScript and bash, each judging the others' output."""

import json
import random
import re
from base64 import b32encode, b64encode, encodebytes, urlsafe_b64encode
from binascii import crc_hqx
from typing import get_args

from embit.bip39 import WORDLIST, mnemonic_from_bytes
from hypothesis import given, settings, strategies as st

from automorph_sdk import create_signed_input, derive_shared_secret, generate_key_pair, verify_blob
from automorph_sdk.client import Identity
from automorph_sdk.client.addresses import checked_address
from automorph_sdk.client.calls import sign, validate
from automorph_sdk.client.profile import Profile, SavedAgent
from automorph_sdk.error_codes import ErrorCode
from automorph_sdk.errors import InvalidArgumentsError, InvalidBlobError
from automorph_sdk.guard.keys import KeyWatch
from automorph_sdk.guard.policy.credentials import find_credential
from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.signing.blobs import ENVELOPE
from automorph_sdk.signing.ecies import ecies_decrypt, ecies_encrypt
from automorph_sdk.signing.keys import sign_message
from automorph_sdk.tools import TOOLS
from tests.bash.client import run_client
from tests.client.calls import arguments_for
from tests.guard.test_screening import CREDENTIALS, FORMS, NEAR_EXEMPTIONS, PHRASES, PROSE
from tests.typescript.node import FOLDER, outcome, typescript

ETHEREUM = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
AGENT, SERVER = generate_key_pair(), generate_key_pair()
SECRET = derive_shared_secret(AGENT["privateKey"], SERVER["publicKey"])

names = st.sampled_from(["a", "b", "10", "9", "ts", "__proto__", "\uffff", "😀"]) | st.text(max_size=3)
scalars = st.none() | st.booleans() | st.text() | st.integers(-(2**53), 2**53) | st.floats(-1e300, 1e300)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)
payloads = st.dictionaries(names.filter(lambda name: name not in ENVELOPE), values, max_size=5)


def sample(strategy, count):
    drawn = []
    settings(max_examples=count)(given(strategy)(lambda value: drawn.append(value)))()
    return drawn


def test_python_and_typescript_make_the_same_macs_and_verify_each_other():
    assert typescript("deriveSharedSecret", SERVER["privateKey"], AGENT["publicKey"]) == SECRET.hex()
    for payload in sample(payloads, 300):
        ours = create_signed_input("agent-1", payload, SECRET, ts=7)
        theirs = typescript("signText", json.dumps(payload), SECRET.hex(), 7)
        assert verify_blob(theirs, "agent-1", SECRET)["hmac"] == json.loads(ours)["hmac"]
        assert typescript("verifyBlob", ours, "agent-1", SECRET.hex())["hmac"] == json.loads(ours)["hmac"]


def test_what_each_of_the_three_signs_verifies_in_the_other_two():
    Profile().save(SavedAgent("a", Identity(AGENT["privateKey"], "agent-1", SERVER["publicKey"]), "sandbox"))
    signers = {
        "python": lambda text: create_signed_input("agent-1", json.loads(text), SECRET),
        "typescript": lambda text: typescript("signText", text, SECRET.hex()),
        "bash": lambda text: run_client("sign", stdin=text.encode()).decode(),
    }
    verifiers = {
        "python": lambda blob: verify_blob(blob, "agent-1", SECRET),
        "typescript": lambda blob: typescript("verifyBlob", blob, "agent-1", SECRET.hex()),
        "bash": lambda blob: json.loads(run_client("verify", stdin=blob.encode())),
    }
    # Each command of the bash client starts a process, so several payloads are merged into one.
    drawn = sample(payloads, 100)
    for start in range(5):
        text = json.dumps({name: value for each in drawn[start::5] for name, value in each.items()})
        for signer, sign_in in signers.items():
            blob = sign_in(text)
            for verifier in verifiers.keys() - {signer}:
                data = verifiers[verifier](blob)["data"]
                assert json.loads(json.dumps(data), parse_int=float) == json.loads(text, parse_int=float)


def test_both_refuse_the_same_integers():
    rng = random.Random(5)
    numbers = [rng.randint(-(10**17), 10**17) * 10 ** rng.randrange(9) for _ in range(300)]
    numbers += [2**53, 2**53 + 1, 10**18, 10**21, 10**400]
    cases = [{"s": '\\"1', "n": number} for number in numbers]
    expected = [outcome(create_signed_input, "agent-1", case, SECRET, ts=7) for case in cases]
    assert [outcome(typescript, "signText", json.dumps(case), SECRET.hex(), 7) for case in cases] == expected
    assert 0 < expected.count((InvalidArgumentsError, "unsafe_integer")) < len(numbers)


def test_each_side_decrypts_the_other_and_signs_alike():
    rng = random.Random(5)
    for content in [rng.randbytes(size) for size in [0, 1, 16, *rng.sample(range(5000), 17)]]:
        sealed = ecies_encrypt(content, AGENT["publicKey"])
        assert typescript("eciesDecrypt", sealed, AGENT["privateKey"]) == content.hex()
        theirs = typescript("eciesEncrypt", content.hex(), SERVER["publicKey"])
        assert ecies_decrypt(theirs, SERVER["privateKey"]) == content
    for damaged in (sealed[:-8], sealed[:70], "", theirs):
        refusal = outcome(typescript, "eciesDecrypt", damaged, AGENT["privateKey"])
        assert refusal == (InvalidBlobError, "undecryptable")
    assert typescript("signMessage", AGENT["privateKey"], "é|x") == sign_message(AGENT["privateKey"], "é|x")


def test_published_vectors(shared):
    vectors = json.loads((shared / "contract/signing-vectors.json").read_text())
    secret = typescript("deriveSharedSecret", vectors["agentPrivateKey"], vectors["serverPublicKey"])
    for vector in vectors["blobs"]:
        verified = typescript("verifyBlob", vector["blob"], "agent-1", secret)
        assert verified["hmac"] == json.loads(vector["blob"])["hmac"]
    opened = typescript("eciesDecrypt", vectors["ecies"]["toAgent"], vectors["agentPrivateKey"])
    assert opened == vectors["ecies"]["plaintext"].encode().hex()


def test_every_tool_is_routed_and_covered_as_in_python():
    identity = Identity(AGENT["privateKey"], "agent-1")
    keys = {"agentId": "agent-1", "privateKey": AGENT["privateKey"], "serverPublicKey": SERVER["publicKey"]}

    def opened(wire):
        blob = wire.get("signed_blob")
        return wire | {"signed_blob": blob and verify_blob(blob, "agent-1", SECRET)["data"]}

    for name, tool in TOOLS.items():
        arguments = arguments_for(name, "agent-1")
        expected = validate(tool, arguments, "agent-1")
        if tool.signed_input:
            expected = sign(tool, expected, identity, SECRET, cover=True).arguments
        assert opened(typescript("wireArguments", name, arguments, keys)) == opened(expected), name
        signs = [typescript(side, name) for side in ("isSignedInput", "isSignedOutput")]
        assert signs == [tool.signed_input, tool.signed_output]


def test_both_clients_judge_addresses_alike():
    rng, stellar = random.Random(3), b"\x30" + bytes(range(32))
    scripts = [b"\x00\x14" + rng.randbytes(20), b"\x51\x20" + rng.randbytes(32), b"\x52\x02ab"]
    scripts.append(b"\xa9\x14" + rng.randbytes(20) + b"\x87")
    sound = [
        script_to_address(script, network) for script in scripts for network in ("main", "signet", "regtest")
    ]
    sound += [ETHEREUM, b32encode(stellar + crc_hqx(stellar, 0).to_bytes(2, "little")).decode(), "alice"]

    def variants(text):
        at = rng.randrange(len(text))
        typo = text[:at] + rng.choice("acq27AG") + text[at + 1 :]
        return [text, text.upper(), text.lower(), typo, text[:-1], f" bitcoin:{text}?amount=1"]

    places = [("bitcoin", network) for network in ("mainnet", "testnet", "regtest", None)]
    places += [("ethereum", None), ("pi", None), ("dogecoin", None)]
    cases = [(chain, text, network) for each in sound for text in variants(each) for chain, network in places]
    for case in cases:
        assert outcome(typescript, "checkedAddress", *case) == outcome(checked_address, *case), case


def test_both_find_the_same_credentials():
    rng = random.Random(4)
    phrases = [mnemonic_from_bytes(rng.randbytes(size)) for size in (16, 20, 24, 28, 32)]
    texts = [*PROSE, *NEAR_EXEMPTIONS, *(" ".join(rng.choices(WORDLIST, k=count)) for count in range(10, 40))]
    for credential in [*CREDENTIALS, *PHRASES, *phrases]:
        texts += [form(credential) for form in FORMS.values()]
        assert typescript("findCredential", f"Use {credential} to log in.")
        texts.append(credential)
        for _ in range(30):
            at, edges = rng.randrange(len(credential)), ["", " ", "é", "a", "=", "_", "\n", "the word ", "-"]
            changed = credential[:at] + rng.choice(edges) + credential[at + rng.randrange(2) :]
            separated = rng.choice([changed, credential]).replace(" ", rng.choice([" ", ", ", "\n", "   "]))
            texts.append(rng.choice(edges) + separated + rng.choice(edges))
            texts.append(rng.choice(list(FORMS.values()))(texts[-1]))
    assert [typescript("findCredential", text) for text in texts] == [find_credential(text) for text in texts]


def test_both_know_a_key_in_each_of_its_spellings():
    for key in (AGENT["privateKey"], "00" + SERVER["privateKey"][2:]):
        watch, raw = KeyWatch(), bytes.fromhex(key)
        watch.add(key)
        forms = [b"x" * shift + form + b"y" for shift in range(3) for form in (raw, key.encode())]
        texts = [key.upper(), hex(int(key, 16)), str(int(key, 16))]
        texts += [encode(form).decode() for form in forms for encode in (b64encode, urlsafe_b64encode)]
        texts += [encodebytes(b"x" * shift + form).decode() for form in forms for shift in range(0, 57, 3)]
        assert all(typescript("holdsKey", text, key) and watch.holds_key(text.encode()) for text in texts)
        assert not typescript("holdsKey", AGENT["publicKey"] + key[:32], key)


def test_every_error_code_is_one_of_pythons():
    table = (FOLDER / "src/errors.ts").read_text().partition("export type ErrorCode =")[2].partition(";")[0]
    codes = set(re.findall(r'"(\w+)"', table))
    assert "forged" in codes and codes <= set(get_args(ErrorCode))
