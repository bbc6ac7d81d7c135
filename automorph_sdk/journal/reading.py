"""Reading the journal's tables. Nothing here proves that what it reads is whole; audit.py does."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal.entries import GENESIS, Entry, in_hex, line_of
from automorph_sdk.store import Store

END = 2**63 - 1
#: Most entries are of these kinds, so the index by kind leaves them out.
_COMMON_KINDS = ("intent", "outcome", "call")
RARE_KINDS = f"kind NOT IN {_COMMON_KINDS}"
_PAGE_BYTES = 2**19


class Run(NamedTuple):
    """A run's first and latest entries."""

    id: str
    first: Entry
    last: Entry


def filters(run: str | None, kind: str | None) -> tuple[str, list[str]]:
    """Return the conditions to add to a WHERE clause, and their parameters."""
    given = {name: value for name, value in (("run", run), ("kind", kind)) if value is not None}
    # A database uses a partial index only if the query repeats its condition.
    rare = "" if run is not None or kind in (None, *_COMMON_KINDS) else f" AND {RARE_KINDS}"
    return "".join(f" AND {name} = ?" for name in given) + rare, list(given.values())


def select(
    store: Store, where: str, params: Sequence[object], limit: int, newest_first: bool = False
) -> list[tuple[int, bytes]]:
    """Return the positions and lines of the rows that match."""
    rows = store.query(
        "SELECT position,"
        " (SELECT CAST(hash AS BLOB) FROM journal earlier WHERE earlier.position = journal.position - 1),"
        " CAST(kind AS TEXT), CAST(run AS TEXT), CAST(line AS BLOB), CAST(hash AS BLOB)"
        f" FROM journal WHERE {where} ORDER BY position {'DESC' if newest_first else 'ASC'} LIMIT ?",
        (*params, limit),
    )
    return [
        (position, line_of(position, in_hex(prev) or GENESIS, kind, run, body or b"", in_hex(digest)))
        for position, prev, kind, run, body, digest in rows
    ]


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
    where, params = filters(run, kind)
    size = 16
    while rows := select(
        store, f"position > ? AND position < ?{where}", (after, before, *params), size, newest_first
    ):
        lines = [line for _, line in rows]
        yield lines
        if len(rows) < size:
            return
        after, before = (after, rows[-1][0]) if newest_first else (rows[-1][0], before)
        size = max(1, min(4 * size, 256, _PAGE_BYTES * size // (sum(map(len, lines)) + 1)))


def entries(lines: Iterator[list[bytes]], limit: int | None) -> Iterator[Entry]:
    return islice((Entry.parse(line) for page in lines for line in page), limit and count(limit))


def runs(store: Store, limit: int, before: int) -> list[Run]:
    """Runs that are wholly archived are left out."""
    end = "(SELECT position FROM journal WHERE run = started.run ORDER BY run {0}, position {0} LIMIT 1)"
    rows = store.query(
        f"SELECT run, {end.format('ASC')}, {end.format('DESC')} FROM journal_runs started"
        f" WHERE position < ? AND {end.format('ASC')} IS NOT NULL ORDER BY started.position DESC LIMIT ?",
        (before, count(limit)),
    )
    found = []
    for run, first, last in rows:
        if ends := [Entry.parse(line) for _, line in select(store, "position IN (?, ?)", (first, last), 2)]:
            found.append(Run(str(run), ends[0], ends[-1]))
    return found


def first_position(store: Store, run: str) -> int | None:
    """Return where a run began, even if that part is archived."""
    row = store.one("SELECT position FROM journal_runs WHERE run = ?", (run,))
    return row[0] if row else None


def count(value: int) -> int:
    if not (isinstance(value, int) and 0 <= value <= END):
        raise InvalidArgumentsError(f"a position or limit is a whole number from 0 up, not {value!r:.40}")
    return value
