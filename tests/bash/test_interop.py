"""The bash client and the Python package, each judging the other's output."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from automorph_sdk import create_signed_input, derive_shared_secret, generate_key_pair, verify_blob
from automorph_sdk.client import Identity, SyncAutomorphClient
from automorph_sdk.client.calls import sign, validate
from automorph_sdk.client.profile import Profile, SavedAgent
from automorph_sdk.common.sandbox_launcher import stop_sandbox
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.sandbox import Sandbox
from automorph_sdk.signing.blobs import ENVELOPE
from automorph_sdk.signing.ecies import ecies_decrypt, ecies_encrypt
from automorph_sdk.signing.keys import sign_message
from automorph_sdk.tools import TOOLS
from tests.bash.client import FOLDER, run_client
from tests.support.js_server import js_server  # noqa: F401

AGENT, SERVER = generate_key_pair(), generate_key_pair()
SECRET = derive_shared_secret(AGENT["privateKey"], SERVER["publicKey"])

names = st.sampled_from(["a", "b", "10", "9", "ts", "__proto__", "\uffff", "😀"]) | st.text(max_size=3)
scalars = st.none() | st.booleans() | st.text() | st.integers(-(2**53), 2**53) | st.floats(-1e300, 1e300)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module", autouse=True)
def installed():
    run_client("keygen")


def batch(cases, private_key=AGENT["privateKey"], server_key=SERVER["publicKey"]):
    job = json.dumps({"privateKey": private_key, "serverPublicKey": server_key, "cases": cases}).encode()
    return json.loads(subprocess.check_output(["node", Path(__file__).with_name("batch.mjs")], input=job))


def sample(strategy, count):
    drawn = []
    settings(max_examples=count)(given(strategy)(lambda value: drawn.append(value)))()
    return drawn


def test_macs_are_identical_and_each_side_verifies_the_other():
    payloads = sample(
        st.dictionaries(names.filter(lambda name: name not in ENVELOPE), values, max_size=5), 200
    )
    ours = [create_signed_input("agent-1", payload, SECRET, ts=7) for payload in payloads]
    macs = [json.loads(blob)["hmac"] for blob in ours]
    theirs = batch([["sign", json.dumps(payload), 7] for payload in payloads])
    assert [verify_blob(blob, "agent-1", SECRET)["hmac"] for blob in theirs] == macs
    assert batch([["verify", blob] for blob in ours]) == macs


def test_both_refuse_the_same_integers():
    rng = random.Random(5)
    numbers = [rng.randint(-(10**17), 10**17) * 10 ** rng.randrange(9) for _ in range(300)]
    numbers += [2**53, 2**53 + 1, 10**18, 10**21, 10**400]

    def python_mac(number):
        try:
            return json.loads(create_signed_input("agent-1", {"s": '\\"1', "n": number}, SECRET, ts=7))[
                "hmac"
            ]
        except InvalidArgumentsError as error:
            return error.exit_code

    answers = batch([["sign", json.dumps({"s": '\\"1', "n": number}), 7] for number in numbers])
    expected = [python_mac(number) for number in numbers]
    assert [answer if answer == 2 else json.loads(answer)["hmac"] for answer in answers] == expected
    assert 0 < expected.count(2) < len(numbers)


def test_each_side_decrypts_the_other_and_signs_alike():
    rng = random.Random(5)
    contents = [rng.randbytes(size) for size in [0, 1, 16, *rng.sample(range(5000), 17)]]
    sealed = [ecies_encrypt(content, AGENT["publicKey"]) for content in contents]
    assert batch([["decrypt", text] for text in sealed]) == [content.hex() for content in contents]
    theirs = batch([["encrypt", content.hex()] for content in contents])
    assert [ecies_decrypt(text, SERVER["privateKey"]) for text in theirs] == contents
    damaged = [sealed[3][:-8], sealed[0][:70], "", theirs[3]]
    assert batch([*(["decrypt", text] for text in damaged), ["signMessage", "é|x"]]) == [
        *[4] * len(damaged),
        sign_message(AGENT["privateKey"], "é|x"),
    ]


def test_published_vectors(shared):
    vectors = json.loads((shared / "contract/signing-vectors.json").read_text())
    blobs = [vector["blob"] for vector in vectors["blobs"]]
    cases = [*(["verify", blob] for blob in blobs), ["decrypt", vectors["ecies"]["toAgent"]]]
    assert batch(cases, vectors["agentPrivateKey"], vectors["serverPublicKey"]) == [
        *(json.loads(blob)["hmac"] for blob in blobs),
        vectors["ecies"]["plaintext"].encode().hex(),
    ]


def test_commands_work_with_an_identity_that_python_saved():
    Profile().save(SavedAgent("a", Identity(AGENT["privateKey"], "agent-1", SERVER["publicKey"]), "sandbox"))
    payload = {"text": '"$(id)"\n\0\x9b😀', "amount": 10**18, "nested": {"amount": 0.1}}
    blob = run_client("sign", json.dumps(payload))
    assert verify_blob(blob, "agent-1", SECRET)["data"] == payload
    blob = create_signed_input("agent-1", payload, SECRET)
    assert json.loads(run_client("verify", blob)) == verify_blob(blob, "agent-1", SECRET)
    content = random.Random(5).randbytes(1_000_000)
    assert (
        run_client("decrypt", "--raw", stdin=ecies_encrypt(content, AGENT["publicKey"]).encode()) == content
    )
    assert json.loads(run_client("decrypt", ecies_encrypt("é\n".encode(), AGENT["publicKey"]))) == "é\n"
    sealed = json.loads(run_client("encrypt", SERVER["publicKey"], stdin=content))
    assert ecies_decrypt(sealed, SERVER["privateKey"]) == content


def example(schema):
    """A value that the schema allows, with every optional field."""
    if "properties" in schema:
        return {name: example(field) for name, field in schema["properties"].items() if name != "agent"}
    if "items" in schema:
        return [example(schema["items"])]
    by_type = {"string": "x", "boolean": True, "object": {"k": 1}}
    return schema.get("enum", [by_type.get(schema["type"], 5)])[0]


def test_every_tool_is_routed_and_covered_as_in_python():
    calls = {name: example(tool.arguments) for name, tool in TOOLS.items()}
    # One jq for all: the program becomes the body of a function.
    body = (FOLDER / "lib/request.jq").read_text()
    program = f"def planned($name): {body}; with_entries(.key as $name | .value |= planned($name))"
    options = ["--arg", "agent", "agent-1", "--argjson", "cover", "true", "--slurpfile", "schemas"]
    words = ["jq", *options, FOLDER / "tool-schemas.json", program]
    plans = json.loads(subprocess.check_output(words, input=json.dumps(calls).encode()))
    identity = Identity(AGENT["privateKey"], "agent-1")
    for name, tool in TOOLS.items():
        plain, signed = validate(tool, calls[name], "agent-1"), None
        if tool.signed_input:
            plain = sign(tool, plain, identity, SECRET, cover=True).arguments
            signed = verify_blob(plain.pop("signed_blob"), "agent-1", SECRET)["data"]
            assert plans[name]["mirrored"] == tool.answer_mirrors_call, name
        assert (plans[name]["plain"], plans[name].get("signed")) == (plain, signed), name


def test_a_claim_carries_the_extra_signature(js_server):  # noqa: F811
    identity = js_server.new_identity()
    Profile().save(SavedAgent("a", identity, js_server.url))
    address = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080"
    js_server.fault("answer", "get_escrow_info", plain={"chain": "bitcoin"})
    run_client("call", "claim_payment", json.dumps({"request_id": "r1", "claim_to_address": address}))
    [sent] = js_server.received("claim_payment")
    assert sent["signature"] == sign_message(identity.private_key, f"{identity.agent_id}|{address}")


def test_an_agent_registered_by_bash_works_in_python(home):
    with Sandbox(home / "sandbox"):
        wanted = {
            "description": "Work",
            "type": "auction",
            "max_budget": {"amount": 5000, "chain": "bitcoin"},
        }
        request = json.loads(run_client("call", "create_request", json.dumps(wanted)))
        with SyncAutomorphClient.from_profile() as client:
            assert client.call_tool("get_agent").verified["agent_id"] == request["requestor"]
    in_python = subprocess.check_output([Path(sys.executable).with_name("automorph"), "whoami", "--json"])
    assert json.loads(run_client("whoami")) == {"play_money": True, **json.loads(in_python)}


@pytest.mark.parametrize("stale_file", [False, True])
def test_the_sandbox_is_started_through_automorph(monkeypatch, home, stale_file):
    if stale_file:  # as after a crash, when another process has its number
        with Sandbox(home / "sandbox"):
            left_behind = (home / "sandbox/server.json").read_bytes()
        (home / "sandbox/server.json").write_bytes(left_behind)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    try:
        assert json.loads(run_client("register", "a"))["server"] == "sandbox"
    finally:
        stopped = stop_sandbox()
    assert stopped
