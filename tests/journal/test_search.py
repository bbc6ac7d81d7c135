import pytest

from automorph_sdk.journal import search


@pytest.mark.parametrize(
    ("text", "positions"),
    [
        ("REPORT", [2, 1]),
        ("june report", [1]),
        ("übersetzung", [2]),
        ('"100%"', [2]),
        ("a_c", []),
        ("%", [2]),
        ("nightly", [1]),
        ("alert", [2]),
        ("'; --", []),
        ("\0\ud800", []),
        ("", [2, 1]),
    ],
)
def test_each_word_is_found_as_typed_in_any_case(journal, text, positions):
    journal.append("note", {"task": "The report for June", "code": "abc"}, "nightly")
    journal.append("alert", {"task": 'Übersetzung, "100%" of a Report'})
    assert [entry.position for entry in journal.search(text).entries] == positions


@pytest.mark.parametrize("seconds", [0, 60])
def test_pages_join_up_whether_the_limit_or_the_time_ends_them(journal, monkeypatch, seconds):
    monkeypatch.setattr(search, "_WINDOW", 4)
    for number in range(1, 26):
        journal.append("note", f"item{number}", "job")
    journal.append("note", "item1")
    seen, before = [], 2**62
    while before:
        entries, before = journal.search("item1", 3, before=before, run="job", seconds=seconds)
        seen += [entry.position for entry in entries]
    assert seen == [*range(19, 9, -1), 1]
