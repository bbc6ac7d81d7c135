import copy
import io
import json

import pytest
import substr8_core
from hypothesis import example, given, strategies as st

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal import Journal, entries, verify_runproof
from tests.journal.support import fill
from tests.journal.test_verify import JSON


def record(journal):
    journal.append("run_started", {"agent_id": "buyer", "parent": "outer", "input": {"task": "é"}}, "job")
    journal.append("note", {}, "another")
    journal.append("decision", {"effect": "block"}, "job")
    journal.append("intent", {"amount": 5}, "job")
    journal.append("outcome", {"error": "refused"}, "job")
    journal.notarize("seen", "job")
    journal.append("node_started", [1e-7], "job")
    journal.append("run_completed", {"result": 7}, "job")
    return journal


SAMPLE = record(Journal(":memory:"))
PROOF, KEY = SAMPLE.export_run("job"), SAMPLE.public_key


def test_a_run_becomes_a_proof_that_substr8_accepts(journal, tmp_path):
    proof = record(journal).export_run("job", tmp_path / "proof.json")
    assert substr8_core.verify_runproof(json.loads((tmp_path / "proof.json").read_bytes())).valid
    assert verify_runproof(tmp_path / "proof.json", journal.public_key)[:2] == ("trusted", 7)
    header = proof["header"]
    assert (header["agent_id"], header["parent_run_id"], header["status"]) == ("buyer", "outer", "completed")
    assert proof["context"]["input_hash"] == substr8_core.sha256_json({"task": "é"})
    assert proof["outputs"]["result_hash"] == substr8_core.sha256_json(7)
    assert [event["type"] for event in proof["trace"]] == [
        *("run_started", "policy_deny", "tool_call_started", "tool_call_failed"),
        *("custom", "node_started", "run_completed"),
    ]
    with pytest.raises(InvalidArgumentsError, match="no run"):
        journal.export_run("unknown")


@pytest.mark.parametrize("count", [1, 2, 3, 5, 6])
def test_a_proof_survives_the_substr8_model_even_on_a_whole_second(count, monkeypatch):
    monkeypatch.setattr(entries.time, "time_ns", lambda: 1_800_000_000 * 10**9)
    journal = fill(Journal(":memory:"), count, 'a "quoted" run')
    saved = substr8_core.RunProof.model_validate(journal.export_run('a "quoted" run')).model_dump(mode="json")
    assert substr8_core.verify_runproof(saved).valid
    assert verify_runproof(saved, journal.public_key)
    assert saved["header"]["status"] == "interrupted"


@example(1e-7)
@example([0.00001, -1e21])
@given(JSON | st.lists(st.floats(-1e-3, 1e-3) | st.floats()))
def test_payloads_hash_as_substr8_hashes_them(data):
    journal = Journal(":memory:")
    journal.append("k", data, "r")
    (event,) = journal.export_run("r")["trace"]
    assert event["payload_hash"] == substr8_core.sha256_json(event["payload"])


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key), child
        yield from places(child, (*path, key))


def with_value(path, value):
    proof = parent = copy.deepcopy(PROOF)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return proof


def test_no_value_can_be_changed_and_no_field_added():
    for path, value in [((), PROOF), *places(PROOF)]:
        if isinstance(value, dict):
            changed = with_value((*path, "paid"), True)
        else:
            changed = with_value(path, f"{value}0")
        assert verify_runproof(changed, KEY).verdict == "failed", path


def test_events_cannot_be_dropped_repeated_or_swapped():
    trace = PROOF["trace"]
    for changed, code, position in [
        (trace[:-1], "bad_root", None),
        ([], "bad_root", None),
        (trace[1:], "broken_link", 1),
        (trace + trace[-1:], "broken_link", 8),  # The Merkle root alone would not show this.
        ([trace[0], trace[2], trace[1], *trace[3:]], "broken_link", 2),
    ]:
        result = verify_runproof(with_value(["trace"], changed), KEY)
        assert (result.code, result.position) == (code, position)


def test_the_key_must_be_pinned():
    other = record(Journal(":memory:")).export_run("job")
    assert verify_runproof(other).verdict == "unanchored"
    assert verify_runproof(other, KEY).code == "untrusted_key"
    assert verify_runproof(PROOF, KEY, distrusted=KEY).code == "distrusted_key"


def test_a_payload_may_be_withheld():
    assert verify_runproof(with_value(["trace", 2, "payload"], None), KEY)


def test_a_proof_from_another_writer_is_checked_too():
    proof, key = with_value(["header", "runtime"], "langgraph"), substr8_core.KeyPair.generate("theirs")
    proof["identity"]["signer"]["public_key"] = key.public_key_hex
    proof["metadata"] = {"tags": ["free text"]}
    envelope = {name: proof[name] for name in ("schema_version", "header", "context", "outputs")}
    envelope |= {"identity": {"signer": proof["identity"]["signer"]}}
    digest = substr8_core.sha256_json(envelope | {"trace_root": proof["commitments"]["event_root"]})
    proof["commitments"]["proof_hash"] = digest
    proof["commitments"]["signature"]["value"] = key.sign(digest.encode())
    assert verify_runproof(proof, key.public_key_hex)
    proof["header"]["agent_id"] = "someone else"
    assert verify_runproof(proof, key.public_key_hex).code == "rewritten"


def test_files():
    text = json.dumps(PROOF, indent=2)
    assert verify_runproof(io.BytesIO(text.replace("\n", "\r\n").encode("utf-8-sig")), KEY)
    repeated = text.replace('"amount": 5', '"amount": 6, "amount": 5')
    for content in (repeated, text[:-9], "[" * 100_000, "[]", "9" * 5000):
        assert verify_runproof(io.BytesIO(content.encode()), KEY).code == "malformed"


@given(st.sampled_from(list(places(PROOF))), JSON | st.just("\ud800"))
def test_any_value_anywhere_gets_a_verdict(place, value):
    path, before = place
    if verify_runproof(with_value(path, value), KEY):
        assert value == before or value is None or path[-1] in ("policy", "payload_ref")


def test_a_file_of_countless_tiny_values_is_refused_unparsed():
    verdict = verify_runproof(io.BytesIO(b'{"trace":[' + b"{}," * 8_000_000 + b"{}]}"))
    assert (bool(verdict), verdict.code) == (False, "too_large")
