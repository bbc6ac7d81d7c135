"""A run as a RunProof (`runproof/v2`): a hash chain under a Merkle root, signed once."""

import json
from base64 import b64encode
from hashlib import sha256
from itertools import zip_longest
from typing import Any

import orjson

from automorph_sdk.journal.entries import HASH_SUFFIX
from automorph_sdk.journal.keys import SigningKey

SCHEMA = "runproof/v2"
RUNTIME = "automorph-sdk"

_ENDINGS = {"run_completed": "completed", "run_failed": "failed", "run_cancelled": "interrupted"}
_STEPS = ("started", "completed", "failed")
_STANDARD_TYPES = (
    *_ENDINGS,
    *(f"{subject}_{step}" for subject in ("node", "tool_call", "delegation") for step in _STEPS),
    *("run_started", "payment_authorized", "payment_settled", "payment_failed", "policy_allow"),
    *("memory_read", "memory_write", "human_review_requested", "human_review_completed", "decision_made"),
    *("state_transition", "capability_check", "artifact_emitted", "error", "retry", "policy_deny"),
)
_TYPE_OF_KIND = {name: name for name in _STANDARD_TYPES} | {
    "intent": "tool_call_started",
    "approval_requested": "human_review_requested",
    "approval": "human_review_completed",
}
_TYPE_OF_EFFECT = {"allow": "policy_allow", "block": "policy_deny"}
#: The fields ahead of an entry's data take more bytes than this.
_BEFORE_DATA = 145
_VALUE_STARTS = bytes.maketrans(b",[", b"::")


def hash_text(text: str) -> str:
    return f"sha256:{sha256(text.encode()).hexdigest()}"


def hash_value(value: object) -> str:
    """The format spells numbers as Python does, so the standard library is its definition."""
    return hash_text(json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False))


def hash_entry(seq: int, kind: str, timestamp: str, prev: str | None, payload_hash: str | None) -> str:
    return hash_text(f"{seq}|{kind}|{timestamp}|{prev or ''}|{payload_hash or ''}")


def merkle_root(level: list[str]) -> str:
    while len(level) > 1:
        level = [
            hash_text(left + right) for left, right in zip_longest(*[iter(level)] * 2, fillvalue=level[-1])
        ]
    return level[0] if level else hash_text("")


def hash_proof(proof: dict[str, Any], root: str) -> str:
    signed = {name: proof[name] for name in ("schema_version", "header", "context", "outputs")}
    return hash_value({**signed, "identity": {"signer": proof["identity"]["signer"]}, "trace_root": root})


def event_id(entry_hash: str) -> str:
    """The format leaves an event's id unsigned. Ours follows from its hash, so that a change shows."""
    return f"evt_{entry_hash[7:31]}"


def build_runproof(lines: list[bytes], key: SigningKey) -> dict[str, Any]:
    """Sign the checked lines of one run. Each payload is the journal's entry as an export shows it."""
    trace = _trace(lines)
    root = merkle_root([event["entry_hash"] for event in trace])
    start = _data(next((event for event in trace if event["type"] == "run_started"), trace[0]))
    end = next((event for event in reversed(trace) if event["type"] in _ENDINGS), None)
    unused = ("tenant_id", "agent_version_hash", "runtime_version", "session_id", "workflow_id")
    proof: dict[str, Any] = {
        "schema_version": SCHEMA,
        "header": {
            "proof_id": f"proof_{root[7:31]}",
            "run_id": trace[0]["payload"]["run"],
            "agent_id": str(start.get("agent_id") or "unknown"),
            "runtime": RUNTIME,
            "started_at": trace[0]["timestamp"],
            "ended_at": end and end["timestamp"],
            "status": _ENDINGS[end["type"]] if end else "interrupted",
            "parent_run_id": str(start["parent"]) if start.get("parent") else None,
            **dict.fromkeys(unused),
        },
        "identity": {
            "signer": {"key_id": key.public[8:24], "issuer": RUNTIME, "public_key": key.public},
            "policy": None,
        },
        "context": {
            "trigger_type": "api",
            "input_hash": _hash_optional(start.get("input")),
            "input_redaction_mode": "hashed",
            "tools_available": [],
            "model": None,
        },
        "trace": trace,
        "outputs": {
            "result_hash": _hash_optional(end and _data(end).get("result")),
            "result_redaction_mode": "hashed",
            "artifacts": [],
        },
    }
    proof_hash = hash_proof(proof, root)
    signature = {"algorithm": "ed25519", "value": b64encode(key.sign(proof_hash)).decode()}
    proof["commitments"] = {"event_root": root, "proof_hash": proof_hash, "signature": signature}
    return proof


def _trace(lines: list[bytes]) -> list[dict[str, Any]]:
    trace = []
    prev, any_odd = None, _has_odd_number(lines)
    for seq, line in enumerate(lines, 1):
        entry = orjson.loads(line)
        kind = _TYPE_OF_KIND.get(entry["kind"]) or _type_by_content(entry)
        timestamp = entry["time"].replace(".000000Z", "Z")
        if any_odd and _has_odd_number([line]):
            payload_hash = hash_value(entry)
        else:
            payload_hash = f"sha256:{sha256(orjson.dumps(entry, None, orjson.OPT_SORT_KEYS)).hexdigest()}"
        entry_hash = hash_entry(seq, kind, timestamp, prev, payload_hash)
        trace.append(
            {
                "seq": seq,
                "event_id": event_id(entry_hash),
                "type": kind,
                "timestamp": timestamp,
                "prev_hash": prev,
                "payload_hash": payload_hash,
                "payload_ref": None,
                "payload": entry,
                "entry_hash": entry_hash,
            }
        )
        prev = entry_hash
    return trace


def _has_odd_number(lines: list[bytes]) -> bool:
    """orjson spells everything as Python does, except for exponents and very small numbers."""
    data = b"".join([line[_BEFORE_DATA:-HASH_SUFFIX] for line in lines])
    return b"0.0000" in data or b":e" in data.translate(_VALUE_STARTS, b"0123456789.-")


def _type_by_content(entry: dict[str, Any]) -> str:
    data = entry["data"] if isinstance(entry["data"], dict) else {}
    if entry["kind"] in ("outcome", "call"):
        return "tool_call_failed" if data.get("error") else "tool_call_completed"
    if entry["kind"] == "decision":
        return _TYPE_OF_EFFECT.get(str(data.get("effect")), "decision_made")
    return "custom"


def _data(event: dict[str, Any]) -> dict[str, Any]:
    data = event["payload"]["data"]
    return data if isinstance(data, dict) else {}


def _hash_optional(value: object) -> str:
    return hash_value({} if value is None else value)
