"""Reading the journal's tables. Nothing here proves that what it reads is whole; audit.py does."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal.entries import Entry
from automorph_sdk.store.store import Store

END = 2**63 - 1
#: Most entries are of these kinds, so the index by kind leaves them out.
_COMMON_KINDS = ("intent", "outcome", "call")
RARE_KINDS = f"kind NOT IN {_COMMON_KINDS}"
_PAGE_BYTES = 2**19


class Run(NamedTuple):
    id: str
    first: Entry
    last: Entry


def pages(
    store: Store,
    after: int = 0,
    before: int = END,
    *,
    run: str | None = None,
    kind: str | None = None,
    newest_first: bool = False,
) -> Iterator[list[bytes]]:
    """Yield lines a page at a time, so that a slow reader holds no lock and little memory."""
    filters = {name: value for name, value in (("run", run), ("kind", kind)) if value is not None}
    sql = (
        "SELECT position, CAST(line AS BLOB) FROM journal WHERE position > ? AND position < ?"
        f"{''.join(f' AND {name} = ?' for name in filters)}"
        f"{'' if kind in (None, *_COMMON_KINDS) or run else f' AND {RARE_KINDS}'}"
        f" ORDER BY position {'DESC' if newest_first else 'ASC'} LIMIT ?"
    )
    size = 16
    while rows := store.query(sql, (after, before, *filters.values(), size)):
        lines = [line or b"" for _, line in rows]
        yield lines
        if len(rows) < size:
            return
        after, before = (after, rows[-1][0]) if newest_first else (rows[-1][0], before)
        size = max(1, min(4 * size, 256, _PAGE_BYTES * size // (sum(map(len, lines)) + 1)))


def entries(lines: Iterator[list[bytes]], limit: int | None) -> Iterator[Entry]:
    return islice((Entry.parse(line) for page in lines for line in page), limit and count(limit))


def runs(store: Store, limit: int, before: int) -> list[Run]:
    rows = store.query(
        "SELECT started.run, CAST(oldest.line AS BLOB), CAST(newest.line AS BLOB) FROM"
        " (SELECT * FROM journal_runs WHERE position < ? ORDER BY position DESC LIMIT ?) started"
        " JOIN journal oldest ON oldest.position = started.position"
        " JOIN journal newest ON newest.position ="
        " (SELECT position FROM journal WHERE run = started.run ORDER BY run DESC, position DESC LIMIT 1)"
        " ORDER BY started.position DESC",
        (before, count(limit)),
    )
    return [Run(str(run), Entry.parse(first), Entry.parse(last)) for run, first, last in rows]


def count(value: int) -> int:
    if not (isinstance(value, int) and 0 <= value <= END):
        raise InvalidArgumentsError(f"a position or limit is a whole number from 0 up, not {value!r:.40}")
    return value
