"""Check the chain where it is stored, before anything is signed for it."""

import os
import re
import threading
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain

import orjson

from automorph_sdk.journal.chain import Head
from automorph_sdk.journal.entries import HASH_SUFFIX, Damaged
from automorph_sdk.journal.reading import END, pages
from automorph_sdk.journal.store import Store
from automorph_sdk.journal.verify import Walk

_RUN = re.compile(rb'","run":("[^"\\]*(?:\\.[^"\\]*)*"|null)')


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
        self._runs: dict[bytes, bytes] = {}
        self._key_id: bytes | None = None

    def advance(self, head: Head | None) -> None:
        if not head or head.key.id != self._key_id:
            self.reset()
        self._key_id = None  # Start again next time, unless this walk succeeds.
        runs, find_run = self._runs, _RUN.search
        for page in checked_pages(self._store, self._walk, head):
            for line in page:
                found = find_run(line, 86)
                if found and (run := found[1]) != b"null":
                    runs[run] = sha256(runs.get(run, b"") + line[-HASH_SUFFIX:]).digest()
        self._key_id = head.key.id if head else None

    def lines_of_run(self, run: str, head: Head) -> list[bytes]:
        self.advance(head)
        lines = list(chain.from_iterable(pages(self._store, 0, head.position + 1, run=run)))
        digest = b""
        for line in lines:
            suffix = b',"hash":"%b"}' % sha256(line[:-HASH_SUFFIX]).hexdigest().encode()
            digest = sha256(digest + suffix + (b"" if line.endswith(suffix) else b"edited")).digest()
        if digest != self._runs.get(orjson.dumps(run), b""):
            raise Damaged(f"the stored entries of the run {run} are not those of the chain", code="edited")
        return lines
