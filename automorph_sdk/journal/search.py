"""Finding entries by their text. An index would double the journal's size, so this scans, newest first."""

import time
from typing import NamedTuple

import orjson

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal.entries import Entry
from automorph_sdk.journal.reading import count, filters, select
from automorph_sdk.store import Store

_MAX_WORDS = 10
_MAX_TEXT = 1000
#: Positions for one query, which keeps the store's other readers waiting.
_WINDOW = 20_000


class Found(NamedTuple):
    #: Newest first.
    entries: list[Entry]
    #: Pass this as `before` to go on; None once the whole journal has been searched.
    before: int | None


def search(
    store: Store, text: str, limit: int, before: int, run: str | None, kind: str | None, seconds: float
) -> Found:
    words = text.split()
    if len(words) > _MAX_WORDS or len(text) > _MAX_TEXT:
        raise InvalidArgumentsError(f"a search takes up to {_MAX_WORDS} words and {_MAX_TEXT} characters")
    where, params = filters(run, kind)
    for word in words:
        patterns = _patterns(word)
        tests = [store.like(column, blob=column == "line") for column in ("line", "run", "kind")]
        where += f" AND ({' OR '.join(test for test in tests for _ in patterns)})"
        params += patterns * len(tests)
    ends = store.one("SELECT (SELECT MIN(position) FROM journal), (SELECT MAX(position) FROM journal)")
    first, last = (end or 0 for end in ends or ())
    before, give_up = min(before, last + 1), time.monotonic() + seconds
    found: list[Entry] = []
    while before > first and len(found) < count(limit):
        after = max(before - _WINDOW, first) - 1
        rows = select(
            store, f"position > ? AND position < ?{where}", (after, before, *params), limit - len(found), True
        )
        found += [Entry.parse(line) for _, line in rows]
        before = rows[-1][0] if len(found) == limit else after + 1
        if time.monotonic() > give_up:
            break
    return Found(found, before if before > first else None)


def _patterns(word: str) -> list[str]:
    """Spell the word as JSON does. The databases fold only ASCII's case, so add the usual others."""
    word = word.encode(errors="replace").decode()
    cases = [word] if word.isascii() else sorted({word, word.lower(), word.upper(), word.capitalize()})
    spelt = [orjson.dumps(case).decode()[1:-1] for case in cases]
    return [f"%{text.replace('!', '!!').replace('%', '!%').replace('_', '!_')}%" for text in spelt]
