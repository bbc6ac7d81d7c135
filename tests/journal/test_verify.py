import io
import json

import pytest
from hypothesis import given, strategies as st

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal import Checkpoint, Journal, verify_export
from automorph_sdk.journal.entries import MAX_LINE
from automorph_sdk.journal.keys import SigningKey
from tests.journal.support import as_file, export_lines, fill, rehash

SAMPLE = fill(Journal(":memory:"), 5)
LINES, KEY = export_lines(SAMPLE), SAMPLE.public_key
EDITED = [line.replace(b'"amount":2', b'"amount":9') for line in LINES]
FORGED = rehash(EDITED[:5])


def signed(lines, key):
    return [*lines, Checkpoint.sign(len(lines), lines[-1][-66:-2], key).to_json().encode()]


def test_the_verdict_depends_on_the_pinned_key():
    trusted, unanchored = verify_export(as_file(LINES), [KEY]), verify_export(as_file(LINES))
    assert (trusted.verdict, trusted.entries, bool(trusted)) == ("trusted", 5, True)
    assert (unanchored.verdict, unanchored.key, bool(unanchored)) == ("unanchored", KEY, False)


CASES = {
    "edit": (EDITED, "edited", 2),
    "edit with its own hash mended": (FORGED[:2] + LINES[2:], "broken_link", 3),
    "all re-hashed": (FORGED + LINES[5:], "rewritten", 5),
    "deletion": (LINES[:2] + LINES[3:], "missing", 3),
    "first deleted": (LINES[1:], "missing", 1),
    "swap": ([LINES[0], LINES[3], LINES[2], LINES[1], *LINES[4:]], "reordered", 2),
    "repeat": (LINES[:3] + LINES[2:], "repeated", 4),
    "entries cut": (LINES[:3] + LINES[5:], "cut", 4),
    "checkpoint cut": (LINES[:4], "no_checkpoint", 5),
    "half a checkpoint": ([*LINES[:5], LINES[5][:150]], "torn_line", 6),
    "half an entry": ([*LINES[:2], LINES[2][:100]], "torn_line", 3),
    "empty": ([], "empty", 1),
    "addition": (rehash(LINES[:5] + LINES[:1]) + LINES[5:], "unsigned", 6),
    "addition at the end": (LINES + LINES[:1], "trailing_data", 6),
    "checkpoint moved": (
        [*FORGED, LINES[5].replace(LINES[4][-66:-2], FORGED[4][-66:-2])],
        "bad_signature",
        6,
    ),
    "checkpoint annotated": ([*LINES[:5], LINES[5][:-1] + b',"paid":true}'], "bad_signature", 6),
    "newer format": ([*LINES[:5], LINES[5].replace(b"journal/1", b"journal/2")], "newer_format", 6),
    "deep format": ([LINES[5][:-1] + b',"format":%b%b}' % (b"[" * 1020, b"]" * 1020)], "malformed", 1),
    "another key": (signed(FORGED, SigningKey()), "untrusted_key", None),
    "another file": ([b"name,amount", b"a,1"], "malformed", 1),
}


@pytest.mark.parametrize("name", CASES)
def test_each_change_has_its_code_and_position(name):
    lines, code, position = CASES[name]
    result = verify_export(as_file(lines), [KEY])
    assert (result.verdict, result.code, result.position) == ("failed", code, position)


def test_dropping_two_entries_and_halving_the_last_line_differ(journal):
    lines = export_lines(fill(journal, 5))
    changes = (lines[:3] + lines[5:], lines[:-2], [*lines[:-1], lines[-1][: len(lines[-1]) // 2]])
    codes = [verify_export(as_file(change), journal.public_key).code for change in changes]
    assert codes == ["cut", "no_checkpoint", "torn_line"]


def test_an_endless_line_is_refused_without_reading_it_all():
    file = io.BytesIO(b"x" * (MAX_LINE + 100))
    assert verify_export(file).code == "too_large"
    assert file.read()


def test_files_and_keys_as_people_save_and_type_them(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + b" \r\n".join(LINES) + b"\r\n\r\n")
    for key in (KEY, [f" {KEY.upper()}\n"], {KEY.removeprefix("ed25519:")}):
        assert verify_export(str(path), key)
    assert verify_export(io.BytesIO(b"\n".join(LINES)), KEY)


def test_bad_arguments_are_errors_and_not_verdicts(tmp_path):
    for source in (tmp_path / "none", tmp_path, io.StringIO("text"), 5, "a\0"):
        with pytest.raises(InvalidArgumentsError):
            verify_export(source)
    for anchors in (["abc"], [None], 5, ""):
        with pytest.raises(InvalidArgumentsError):
            verify_export(as_file(LINES), anchors)
    with pytest.raises(InvalidArgumentsError, match="signature"):
        verify_export(as_file(LINES), checkpoint=SAMPLE.checkpoint()._replace(position=1))


def test_an_earlier_checkpoint_exposes_a_rollback_by_the_keys_holder(tmp_path):
    first, second = (Journal(":memory:", key_file=tmp_path / "key") for _ in range(2))
    nothing, short = first.checkpoint(), export_lines(fill(first, 2))
    earlier = fill(first, 1).export(tmp_path / "earlier.jsonl")
    longer, forked = export_lines(fill(first, 1)), export_lines(fill(second, 4))
    assert verify_export(as_file(forked), first.public_key, checkpoint=nothing)
    for checkpoint in (earlier, tmp_path / "earlier.jsonl"):
        results = [
            verify_export(as_file(lines), first.public_key, checkpoint=checkpoint)
            for lines in (longer, short, forked)
        ]
        assert [result.code for result in results] == [None, "rollback", "rollback"]


def test_trust_follows_rotations_but_not_through_a_distrusted_key():
    journal = fill(Journal(":memory:"), 1)
    first, second, third = journal.public_key, journal.rotate_key(), journal.rotate_key()
    lines = export_lines(fill(journal, 1))
    for anchor, distrusted, code in [
        (first, (), None),
        (third, (), None),
        (third, second, None),
        (second, first, None),
        (first, first, "distrusted_key"),
        (first, second, "distrusted_key"),
        (third, third, "distrusted_key"),
        ((), third, "distrusted_key"),
        (KEY, (), "untrusted_key"),
    ]:
        assert verify_export(as_file(lines), anchor, distrusted=distrusted).code == code


def test_a_rotation_cannot_be_redirected_moved_or_signed_for_by_another():
    journal, thief = fill(Journal(":memory:"), 2), SigningKey()
    old, new = journal.public_key, journal.rotate_key()
    entries = export_lines(journal)[:-1]
    redirected = rehash([line.replace(new.encode(), thief.public.encode()) for line in entries])
    codes = [
        verify_export(as_file(signed(lines, thief)), old).code
        for lines in (redirected, rehash(entries[1:]), entries)
    ]
    assert codes == ["bad_rotation", "bad_rotation", "untrusted_key"]


def test_every_byte_counts():
    whole = b"\n".join(LINES)
    for index in range(len(whole)):
        flipped = whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]
        for content in (flipped, whole[:index]):
            assert verify_export(io.BytesIO(content), KEY).verdict == "failed"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(st.sampled_from(LINES) | st.binary(max_size=90), max_size=8))
def test_any_other_sequence_of_lines_fails(lines):
    result = verify_export(as_file(lines), KEY)
    assert bool(result) == ([line for line in lines if line.strip()] == LINES)


@given(st.sampled_from(["format", *Checkpoint._fields]), JSON)
def test_any_value_in_a_checkpoint_gets_a_verdict(field, value):
    last = json.dumps(json.loads(LINES[5]) | {field: value}, separators=(",", ":")).encode()
    assert bool(verify_export(as_file([*LINES[:5], last]), KEY)) == (last == LINES[5])


@given(JSON | st.fixed_dictionaries({"old_key": st.just(KEY) | JSON, "new_key": JSON, "signature": JSON}))
def test_any_value_in_a_rotation_gets_a_verdict(data):
    line = json.dumps(json.loads(LINES[0]) | {"kind": "key_rotation", "data": data})
    assert verify_export(as_file(rehash([line])), KEY).code == "bad_rotation"
