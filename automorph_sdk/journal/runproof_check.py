"""Check a RunProof, ours or another writer's, by recomputing every hash in it."""

import json
from base64 import b64decode, b64encode
from typing import Any

from automorph_sdk.journal.entries import Damaged
from automorph_sdk.journal.keys import is_signed_by
from automorph_sdk.journal.runproof import (
    RUNTIME,
    SCHEMA,
    event_id,
    hash_entry,
    hash_proof,
    hash_value,
    merkle_root,
)
from automorph_sdk.journal.verify import Keys, Source, Trust, Verification, failed, opened

MAX_PROOF_BYTES = 256 * 2**20
#: A tiny value takes some twenty times its size in memory. Real events have a long hash for every few.
MAX_PROOF_VALUES = 16_000_000

_HEADER = ("proof_id", "run_id", "agent_id", "runtime", "started_at", "status")
_SECTIONS = {"schema_version", "header", "identity", "context", "trace", "outputs", "commitments"}
_EVENT = {"seq", "event_id", "type", "timestamp", "prev_hash", "payload_hash", "payload", "entry_hash"}


def verify_runproof(
    proof: dict[str, Any] | Source, trust_anchors: Keys = (), *, distrusted: Keys = ()
) -> Verification:
    """Check a proof, given as a dict, a path or a binary file, against keys that you got elsewhere."""
    trust = Trust(trust_anchors, distrusted)
    content = proof if isinstance(proof, dict) else _read(proof)
    try:
        try:
            parsed = content if isinstance(content, dict) else _parse(content)
            signer = _check(parsed)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise Damaged(f"that is not a RunProof: {cause!s:.200}", code="malformed") from error
        times = [parsed["header"]["started_at"], *(event["timestamp"] for event in parsed["trace"][-1:])]
        return trust.judge([signer], len(parsed["trace"]), f"{times[-1]!s:.40}")
    except Damaged as damage:
        return failed(damage, damage.position - 1 if damage.position else 0)


def _read(source: Source) -> bytes:
    content = bytearray()
    with opened(source) as file:
        while len(content) <= MAX_PROOF_BYTES and (block := file.read(2**20)):
            content += block
    return bytes(content)


def _parse(content: bytes) -> Any:
    if len(content) > MAX_PROOF_BYTES:
        raise Damaged(f"a proof may take up to {MAX_PROOF_BYTES >> 20} MiB", code="too_large")
    if sum(map(content.count, b",[{")) > MAX_PROOF_VALUES:
        raise Damaged(f"a proof may hold up to {MAX_PROOF_VALUES:,} values", code="too_large")
    if not content.strip():
        raise Damaged("the file is empty", code="empty")
    return json.loads(content, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers disagree on which of two equal keys counts, so only one of them would be checked."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("an object repeats a key")
    return fields


def _check(proof: dict[str, Any]) -> str:
    """Return the key that signed the proof."""
    if proof["schema_version"] != SCHEMA:
        message = f"the proof's format is {proof['schema_version']!r:.40}, and this release reads {SCHEMA}"
        raise Damaged(message, code="newer_format")
    header, trace, commitments = proof["header"], proof["trace"], proof["commitments"]
    if not isinstance(trace, list) or not all(isinstance(header[name], str) for name in _HEADER):
        raise TypeError("its trace or header has the wrong type")
    root = merkle_root(_check_trace(trace))
    if root != commitments["event_root"]:
        raise Damaged("the events do not add up to the Merkle root", code="bad_root")
    proof_hash = hash_proof(proof, root)
    if proof_hash != commitments["proof_hash"]:
        raise Damaged("the proof does not match the hash that was signed", code="rewritten")
    signer: str = proof["identity"]["signer"]["public_key"]
    algorithm, spelt = commitments["signature"]["algorithm"], commitments["signature"]["value"]
    signature = b64decode(spelt)
    is_standard = algorithm == "ed25519" and b64encode(signature).decode() == spelt
    if not (is_standard and is_signed_by(signer, proof_hash, signature)):
        raise Damaged("the proof does not match its signature", code="bad_signature")
    if header["runtime"] == RUNTIME:
        _check_unsigned_parts(proof)
    return signer


def _check_trace(trace: list[Any]) -> list[str]:
    hashes: list[str] = []
    prev = None
    for seq, event in enumerate(trace, 1):
        kind, timestamp, payload_hash = event["type"], event["timestamp"], event.get("payload_hash")
        if type(event["seq"]) is not int or event["seq"] != seq or event.get("prev_hash") != prev:
            raise Damaged(f"event {seq} does not follow the one before it", code="broken_link", position=seq)
        # The hash joins its fields with a bar, so one inside a field could move text between them.
        is_unambiguous = "|" not in "".join((kind, timestamp, "" if payload_hash is None else payload_hash))
        prev = hash_entry(seq, kind, timestamp, prev, payload_hash)
        payload = event.get("payload")
        is_withheld_or_whole = payload is None or hash_value(payload) == payload_hash
        if not (is_unambiguous and is_withheld_or_whole and prev == event["entry_hash"]):
            raise Damaged(f"event {seq} does not match its hash", code="edited", position=seq)
        hashes.append(prev)
    return hashes


def _check_unsigned_parts(proof: dict[str, Any]) -> None:
    """We write nothing where the format signs nothing, so whatever stands there was added later."""
    for seq, event in enumerate(proof["trace"], 1):
        if event["event_id"] != event_id(event["entry_hash"]) or _has_more(event, _EVENT):
            raise Damaged(f"event {seq} holds something that is not signed", code="unsigned", position=seq)
    commitments = proof["commitments"]
    if (
        _has_more(proof, _SECTIONS)
        or _has_more(proof["identity"], {"signer"})
        or _has_more(commitments, {"event_root", "proof_hash", "signature"})
        or _has_more(commitments["signature"], {"algorithm", "value"})
    ):
        raise Damaged("the proof holds something that is not signed", code="unsigned")


def _has_more(section: dict[str, Any], known: set[str]) -> bool:
    return not all(_is_blank(section[name]) for name in section.keys() - known)


def _is_blank(value: object) -> bool:
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else value is None or value == []
