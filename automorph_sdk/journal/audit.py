"""Check the chain where it is stored, before anything is signed for it."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, groupby
from typing import Any

import orjson

from automorph_sdk.journal.chain import Head
from automorph_sdk.journal.entries import HASH_SUFFIX, Damaged
from automorph_sdk.journal.reading import END, pages
from automorph_sdk.journal.verify import Walk
from automorph_sdk.store.store import Store


def checked_pages(store: Store, walk: Walk, head: Head | None) -> Iterator[list[bytes]]:
    """Yield the lines from where `walk` stands up to `head`, and raise at the first fault."""
    remaining = pages(store, walk.position, head.position + 1 if head else END)
    for page in remaining:
        start = walk.position
        if (line := walk.follow(page)) is not None:
            raise walk.fault(line, chain(page[walk.position - start + 1 :], chain.from_iterable(remaining)))
        yield page
    if head:
        walk.arrive(head.position, head.hash)


class Audit:
    """A walk that can be taken up again. It keeps a digest of each run's entries.

    The `run` column is only an index, from which anyone could drop an entry. The digest is how an export of a
    run knows that it has them all, without walking the whole chain each time.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock, self._pid = threading.RLock(), os.getpid()
        self.reset()

    @property
    def lock(self) -> "threading.RLock":
        """Hold it around every use."""
        if self._pid != os.getpid():  # A fork may have caught another thread in the middle of a walk.
            self._lock, self._pid = threading.RLock(), os.getpid()
            self.reset()
        return self._lock

    def reset(self) -> None:
        self._walk = Walk()
        self._runs = defaultdict[bytes, Any](sha256)
        self._key_id: bytes | None = None

    def advance(self, head: Head | None, wanted: bytes | None = None) -> list[bytes]:
        """Walk on to `head`, and return the lines on the way whose run is spelt `wanted`."""
        if not head or head.key.id != self._key_id:
            self.reset()
        self._key_id = None  # Start again next time, unless this walk succeeds.
        found: list[bytes] = []
        for page in checked_pages(self._store, self._walk, head):
            for run, group in groupby(page, _run_of):
                lines = list(group)
                if run != b"null":
                    self._runs[run].update(b"".join([line[-HASH_SUFFIX:] for line in lines]))
                if run == wanted:
                    found += lines
        self._key_id = head.key.id if head else None
        return found

    def lines_of_run(self, run: str, head: Head) -> list[bytes]:
        walked = self._walk.position if head.key.id == self._key_id else 0
        older = list(chain.from_iterable(pages(self._store, 0, walked + 1, run=run))) if walked else []
        spelt = orjson.dumps(run)
        suffixes = [b',"hash":"%b"}' % sha256(line[:-HASH_SUFFIX]).hexdigest().encode() for line in older]
        if walked and not (
            all(map(bytes.endswith, older, suffixes))
            and sha256(b"".join(suffixes)).digest() == self._runs.get(spelt, sha256()).digest()
        ):
            raise Damaged(f"the stored entries of the run {run} are not those of the chain", code="edited")
        return older + self.advance(head, spelt)


def _run_of(line: bytes) -> bytes:
    """Return the run as the line spells it. Every quote inside a kind or a run is escaped."""
    start = line.find(b',"run":', 86) + 7
    return line[start : line.find(b',"time":', start)]
