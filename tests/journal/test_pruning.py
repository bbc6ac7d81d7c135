import io
import json
from datetime import UTC, datetime

import pytest

from automorph_sdk.errors import InvalidArgumentsError, StoreError
from automorph_sdk.journal import Journal, pruning, verify_export, verify_runproof
from tests.journal.support import as_file, export_lines, fill
from tests.journal.test_tampering import edit


def now():
    return datetime.now(UTC)


def lines_in(*archives):
    return [line for archive in archives for line in archive.path.read_bytes().splitlines()]


@pytest.fixture
def archives(journal):
    """Entries 1 to 3 and 4 to 7, with the run "job" in both and in the store."""
    moment = fill(journal, 3, "job") and now()
    first = fill(journal, 2, "other").prune(moment)
    moment = fill(journal, 1, "job") and now()
    return first, fill(journal, 1, "job").prune(moment)


def test_the_store_each_archive_and_all_together_verify(journal, archives):
    assert [archive[1:] for archive in archives] == [(1, 3), (4, 7)]
    assert [entry.position for entry in journal.entries()] == [8, 9]
    key, rest = journal.public_key, export_lines(journal)
    parts = [lines_in(archives[0]), lines_in(archives[1]), rest, lines_in(*archives) + rest]
    results = [journal.verify(), *(verify_export(as_file(lines), key) for lines in parts)]
    assert [(result.verdict, result.first, result.entries) for result in results] == [
        ("trusted", first, count) for first, count in [(8, 2), (1, 3), (4, 4), (8, 2), (1, 9)]
    ]
    assert "from entry 8 up to entry 9" in results[3].message
    assert verify_export(as_file(lines_in(archives[0]) + rest), key).code == "missing"


def test_a_run_is_proved_from_its_archives_or_not_at_all(journal, archives, tmp_path):
    proof = journal.export_run("job")
    assert [event["payload"]["position"] for event in proof["trace"]] == [1, 2, 3, 7, 8]
    assert verify_runproof(proof, journal.public_key)
    assert [run.id for run in journal.runs()] == ["job"]
    with pytest.raises(InvalidArgumentsError, match="archive"):
        journal.export_run("job", archives=tmp_path)
    path = archives[0].path
    path.chmod(0o600)
    path.write_bytes(path.read_bytes().replace(b'"amount":2', b'"amount":9'))
    with pytest.raises(StoreError):
        journal.export_run("job")


def test_an_earlier_checkpoint_is_checked_through_the_archives(journal):
    earlier = fill(journal, 2).checkpoint()
    archive = fill(journal, 1).prune(now())
    key, rest = journal.public_key, export_lines(journal)
    assert verify_export(as_file(rest), key, checkpoint=earlier).code == "archived"
    assert verify_export(as_file(lines_in(archive) + rest), key, checkpoint=earlier)


def test_nobody_else_can_drop_the_start_of_an_export(journal, tmp_path):
    earlier = fill(journal, 2).checkpoint()
    rest = export_lines(fill(journal, 2))[2:]
    stranger = fill(Journal(":memory:"), 2)
    stranger.prune(now(), tmp_path)
    for opening in (
        [],
        [earlier.to_json().encode()],
        [earlier.to_json("start").encode()],
        export_lines(stranger)[:1],
    ):
        assert verify_export(as_file(opening + rest), journal.public_key).verdict == "failed"


def test_nobody_else_can_drop_the_start_of_the_store(journal):
    second = list(fill(journal, 4).entries())[1]
    line = export_lines(journal)[2]
    edit(journal, "UPDATE journal SET line = ? WHERE position = 3", line)
    edit(journal, "DELETE FROM journal WHERE position <= 2")
    assert journal.verify().code == "missing"
    claim = second._replace(kind="journal_pruned", data={"last": 2, "last_hash": second.hash})
    forged = json.dumps(claim._asdict()).encode()
    edit(journal, "INSERT INTO journal VALUES (2, 'journal_pruned', NULL, NULL, NULL, ?)", forged)
    assert journal.verify().verdict == "failed"
    with pytest.raises(InvalidArgumentsError):
        journal.append("journal_pruned", claim.data)


def test_a_damaged_chain_is_not_archived(journal):
    moment = fill(journal, 2) and now()
    edit(fill(journal, 3), "DELETE FROM journal WHERE position = 4")
    with pytest.raises(StoreError):
        journal.prune(moment)
    assert (len(list(journal.entries())), list(journal.archive_folder.glob("*"))) == (4, [])


def test_a_kept_run_holds_the_cut_back(journal):
    fill(fill(fill(journal, 2, "ended"), 1, "open"), 2)
    assert journal.prune(now(), keep_runs=["open", "unknown"]).last == 2
    assert journal.prune(now(), keep_runs=["open"]) is None


def test_keys_can_change_on_both_sides_of_the_cut(journal):
    oldest = fill(journal, 1).public_key
    moment = journal.rotate_key() and now()
    newest = journal.rotate_key()
    archive = journal.prune(moment)
    assert verify_export(archive.path, newest)
    assert not verify_export(archive.path, oldest)
    assert verify_export(as_file(lines_in(archive) + export_lines(journal)), oldest)


def test_a_host_whose_last_entry_was_archived_goes_on(journal, store_url, tmp_path):
    fill(journal, 1)
    (key_file := tmp_path / "copy.key").write_bytes(journal.key_file.read_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOMORPH_HOME", str(tmp_path / "other"))
        with Journal(store_url, key_file=key_file) as other:
            fill(other, 2).prune(now())
    assert fill(journal, 1).verify()[:2] == ("trusted", 2)


def test_a_prune_that_stops_before_deleting_is_finished_by_the_next(journal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "_delete_through", lambda *_: None)
        fill(journal, 5).prune(moment := now())
    assert journal.verify()[:2] == ("trusted", 1)
    monkeypatch.setattr(pruning, "_DELETED_AT_ONCE", 2)
    assert journal.prune(moment) is None
    assert [entry.position for entry in journal.entries()] == [6]


def test_no_export_replaces_an_archive_or_anothers_file(journal, archives, tmp_path):
    (key := tmp_path / "identity.json").write_text('{"version": 1}')
    for path in (key, archives[0].path):
        content = path.read_bytes()
        for export in (journal.export, lambda target: journal.export_run("job", target)):
            with pytest.raises(InvalidArgumentsError, match="not ours to replace"):
                export(path)
        assert path.read_bytes() == content
    for _ in range(2):
        journal.export(tmp_path / "log")
        journal.export_run("job", tmp_path / "log")


def test_an_export_says_up_to_when_it_is_whole(journal):
    file = io.BytesIO()
    checkpoint = fill(journal, 3).export(file)
    file.seek(0)
    result = verify_export(file, fill(journal, 2).public_key)
    assert result.time == checkpoint.time
    assert f"whole up to entry 3, as of {checkpoint.time}" in result.message
