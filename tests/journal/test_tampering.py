"""Whoever can edit the store, but has no key, must never get an honest signature on the result."""

import pytest

from automorph_sdk.errors import StoreError
from automorph_sdk.journal import Journal, verify_export, witness
from tests.journal.support import as_file, export_lines, fill, rehash


def edit(journal, sql, *params):
    with journal.store.transaction() as tx:
        tx.execute(sql, params)


def store_lines(journal, lines):
    """Put the lines in the store, each with the seal that stands at its position, or else the last."""
    seals = [seal for (seal,) in journal.store.query("SELECT seal FROM journal ORDER BY position")]
    edit(journal, "DELETE FROM journal")
    for position, line in enumerate(lines, 1):
        row = (position, line[-66:-2], seals[min(position, len(seals)) - 1], line)
        edit(journal, "INSERT INTO journal VALUES (?, 'note', 'job', ?, ?, ?)", *row)


def changed(lines):
    return [line.replace(b'"amount":2', b'"amount":9') for line in lines]


EARLIER_EXPORT = '{"position":1,"prev":"000"}'
CHANGES = {
    "edit": (changed, "edited", 2),
    "edit, re-hashed up to the last": (lambda old: rehash(changed(old))[:4] + old[4:], "broken_link", 5),
    "edit, re-hashed": (lambda old: rehash(changed(old)), "forged", 5),
    "deletion, re-hashed": (lambda old: rehash(old[:1] + old[2:]), "forged", 4),
    "addition": (lambda old: rehash(old + old[:1]), "forged", 6),
    "cut": (lambda old: old[:3], "cut", 4),
    "wipe": (lambda old: [], "cut", 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_no_change_is_laundered(journal, store_url, tmp_path, name):
    change, code, position = CHANGES[name]
    store_lines(journal, change(export_lines(fill(journal, 5, "job"))[:-1]))
    target = tmp_path / "log.jsonl"
    target.write_text(EARLIER_EXPORT)
    with Journal(store_url) as restarted:
        for honest in (journal, restarted):
            result = honest.verify()
            assert (result.verdict, result.code, result.position) == ("failed", code, position)
            if code in ("forged", "cut"):
                for extend in (honest.checkpoint, honest.rotate_key, lambda: fill(honest, 1)):  # noqa: B023
                    with pytest.raises(StoreError):
                        extend()
            else:
                fill(honest, 1)  # The head is ours, and it still commits to the true past.
            with pytest.raises(StoreError):
                honest.export(target)
            with pytest.raises(StoreError):
                honest.export_run("job")
    assert target.read_text() == EARLIER_EXPORT
    assert not list(tmp_path.glob(".*.tmp"))


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE journal SET run = NULL WHERE position = 3",
        "UPDATE journal SET run = 'job' WHERE position = 4",
        "DELETE FROM journal WHERE position = 1",
        "UPDATE journal SET line = NULL WHERE position = 2",
        "UPDATE journal SET line = (SELECT line FROM journal WHERE position = 1) WHERE position = 2",
    ],
)
def test_a_run_is_exported_whole_or_not_at_all(journal, sql):
    fill(fill(journal, 3, "job"), 2)
    assert len(journal.export_run("job")["trace"]) == 3
    edit(journal, sql)
    with pytest.raises(StoreError):
        journal.export_run("job")


def test_an_incremental_check_covers_what_is_new_and_a_failure_sticks(journal):
    assert fill(journal, 2).verify(incremental=True)[:2] == ("trusted", 2)
    assert fill(journal, 2).verify(incremental=True)[:2] == ("trusted", 4)
    fill(journal, 2)
    edit(journal, "DELETE FROM journal WHERE position = 5")
    assert [journal.verify(incremental=True).code for _ in range(2)] == ["missing"] * 2


def test_a_rotation_cannot_be_cut_off(journal, store_url):
    with Journal(store_url) as unaware:
        unaware.notarize("before")
        journal.rotate_key()
        edit(journal, "DELETE FROM journal WHERE position = 2")
        with pytest.raises(StoreError):
            unaware.checkpoint()


def test_a_power_cut_may_take_only_what_was_not_durable(tmp_path, monkeypatch):
    journal = Journal(tmp_path / "state.db")
    journal.notarize("durable")
    fill(journal, 2)
    monkeypatch.setattr(witness, "_boot_time", lambda: 0.0)
    edit(journal, "DELETE FROM journal WHERE position > 1")
    assert journal.verify()
    edit(journal, "DELETE FROM journal")
    assert journal.verify().code == "cut"


def test_a_restart_keeps_the_evidence_and_cannot_pass_for_the_old_journal(journal, store_url, tmp_path):
    lines = export_lines(fill(journal, 4, "job"))
    old = journal.public_key
    edit(journal, "DELETE FROM journal WHERE position = 4")
    with Journal(store_url) as operator:
        new = operator.restart(tmp_path / "old.jsonl", "restored a backup")
    assert (tmp_path / "old.jsonl").read_bytes().splitlines() == lines[:3]
    assert next(journal.entries()).data["reason"] == "restored a backup"
    assert journal.runs() == []
    exported = export_lines(fill(journal, 1))
    assert verify_export(as_file(exported), new)[:2] == ("trusted", 2)
    assert verify_export(as_file(exported), old).code == "untrusted_key"
