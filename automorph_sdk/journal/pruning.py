"""Moving old entries to an archive. A kill at any point loses nothing: the file is on disk before they go."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import orjson

from automorph_sdk.common.files import archive_file
from automorph_sdk.common.times import parse_time
from automorph_sdk.errors import StoreError
from automorph_sdk.journal import reading
from automorph_sdk.journal.archive import Archive, Start, read_start
from automorph_sdk.journal.audit import write_export
from automorph_sdk.journal.chain import HashChain, Head
from automorph_sdk.journal.entries import PRUNING, Damaged, Draft, Entry
from automorph_sdk.store import Store

_DELETED_AT_ONCE = 5000


def prune(
    store: Store,
    chain: HashChain,
    ends: tuple[Start, Head],
    before: datetime,
    folder: Path,
    keep_runs: Iterable[str],
) -> Archive | None:
    start, head = ends
    _delete_through(store, start.position)  # What a killed process left.
    began = [reading.first_position(store, run) for run in keep_runs]
    end = min([head.position, *(first - 1 for first in began if first)])
    older = bisect_left(
        range(start.position + 1, end + 1),
        True,
        key=lambda position: parse_time(Entry.parse(_line_at(store, position)).time) >= before,
    )
    if not older:
        return None
    last = start.position + older
    cut = Start(last, Entry.parse(_line_at(store, last)).hash.encode())
    with archive_file(path := folder / cut.file_name) as file:
        write_export(store, start, Head(last, cut.hash, head.key), head, file)
    facts = {"first": start.position + 1, "last": last, "last_hash": cut.hash.decode(), "file": path.name}
    with store.transaction(durable=True) as tx:
        if read_start(store) != start or (now := chain.head(tx)).key.id != head.key.id:
            raise StoreError("another program pruned the journal or changed its key", hint="Run this again.")
        chain.extend(tx, now, [Draft.of(PRUNING, None, orjson.dumps(facts))])
        tx.execute("UPDATE journal SET line = ? WHERE position = ?", (_line_at(store, last + 1), last + 1))
    _delete_through(store, last)
    return Archive(path, start.position + 1, last)


def _line_at(store: Store, position: int) -> bytes:
    for _, line in reading.select(store, "position = ?", (position,), 1):
        return line
    raise Damaged(f"entry {position} is missing", code="missing", position=position)


def _delete_through(store: Store, last: int) -> None:
    """Delete in short transactions, so that payments go on meanwhile."""
    while oldest := store.one(
        "SELECT position FROM journal WHERE position <= ? ORDER BY position LIMIT 1", (last,)
    ):
        with store.transaction() as tx:
            tx.execute("DELETE FROM journal WHERE position <= ?", (min(oldest[0] + _DELETED_AT_ONCE, last),))
