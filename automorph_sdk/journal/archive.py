"""Old entries, moved out of the store into files. Each file is an export that continues the one before."""

from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import orjson

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal import reading
from automorph_sdk.journal.entries import GENESIS, PRUNING, Damaged, Entry, run_of
from automorph_sdk.journal.statements import START_LINE, Checkpoint
from automorph_sdk.journal.verify import Walk, lines_of, opened
from automorph_sdk.store import Store


class Start(NamedTuple):
    """The last archived entry, after which the store's part of the chain begins."""

    position: int = 0
    hash: bytes = GENESIS
    #: The entry that says so. It is believed only once a walk has met it.
    line: bytes | None = None

    @property
    def file_name(self) -> str:
        return f"journal-{self.position:012}-{self.hash[:8].decode()}.jsonl"


class Archive(NamedTuple):
    path: Path
    first: int
    last: int


def read_start(store: Store) -> Start:
    where, params = reading.filters(None, PRUNING)
    for position, line in reading.select(store, f"position > 0{where}", params, 1, newest_first=True):
        entry = Entry.parse(line)
        facts = entry.data if entry.kind == PRUNING and isinstance(entry.data, dict) else {}
        last, digest = facts.get("last"), facts.get("last_hash")
        if not (type(last) is int and 0 < last < position and isinstance(digest, str)):
            raise Damaged(
                f"entry {position} does not say what was pruned", code="malformed", position=position
            )
        return Start(last, digest.encode(), line)
    return Start()


def archived_lines(folder: Path, end: Start, run: str, first: int) -> list[bytes]:
    """Return a run's lines from the archives, checked back from `end` to the position `first`."""
    found: list[bytes] = []
    while end.position >= first:
        if not (path := folder / end.file_name).exists():
            raise InvalidArgumentsError(
                f"the run {run} has entries in the archive {end.file_name}, which is not in {folder}",
                code="archived",
                hint="Name the folder that holds the archives.",
            )
        begin, lines = _read_archive(path, end, run)
        found[:0] = lines
        end = begin
    return found


def _read_archive(path: Path, end: Start, run: str) -> tuple[Start, list[bytes]]:
    """No signature is needed: the entries must lead to the hash that the next part of the chain names."""
    begin, found, spelt = Start(), [], orjson.dumps(run)
    with opened(path) as file:
        lines = lines_of(file)
        if (first := next(lines, b"")).startswith(START_LINE):
            stated = Checkpoint.parse(first)
            begin = Start(stated.position, stated.hash.encode())
        else:
            lines = chain([first], lines)
        walk = Walk(begin.position, begin.hash)
        for line in islice(lines, max(0, end.position - begin.position)):
            if walk.follow([line]) is not None:
                raise walk.fault(line, lines)
            if run_of(line) == spelt:
                found.append(line)
    if begin.position >= end.position:
        raise Damaged(f"{path} holds no entries", code="empty")
    walk.arrive(end.position, end.hash)
    return begin, found
