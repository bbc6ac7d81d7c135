"""Splits a pipe's bytes into MCP messages, one a line, within the limit on a message's size."""

import re
from typing import NamedTuple

from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES

_KEPT = 256
_ID = rb'"id"\s*:\s*(?:(-?\d{1,18})|"([\w.:-]{1,128})")\s*'
_SCALAR_MEMBER = rb'\s*"\w+"\s*:\s*"[^"\\]*"\s*'
#: Writers put a message's id before its long part, or after it.
_ID_FIRST = re.compile(rb"\s*\{(?:%b,)*\s*%b," % (_SCALAR_MEMBER, _ID))
_ID_LAST = re.compile(rb",\s*%b(?:,%b)*\}\s*\Z" % (_ID, _SCALAR_MEMBER))


class Overlong(NamedTuple):
    """A placeholder for a message that was over the size limit. Its `id` is kept for the error reply."""

    id: int | str | None


def id_in(start: bytes, end: bytes) -> int | str | None:
    """Find the id of a message that cannot be parsed, from its first and last bytes."""
    if found := _ID_FIRST.match(start[:_KEPT]) or _ID_LAST.search(end[-_KEPT:]):
        return int(found[1]) if found[1] else found[2].decode()
    return None


class LineSplitter:
    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._pieces: list[bytes | memoryview] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | Overlong]:
        """Return the lines that `chunk` completes, without blank ones. An empty chunk is the end."""
        lines: list[bytes | Overlong] = []
        chunk, start = chunk or b"\n", 0
        while (end := chunk.find(b"\n", start)) >= 0:
            self._add(memoryview(chunk)[start:end])
            line, start = b"".join(self._pieces), end + 1
            if self._size > self._limit:
                lines.append(Overlong(id_in(line, line)))
            elif line and not line.isspace():
                lines.append(line)
            self._pieces, self._size = [], 0
        self._add(chunk[start:])
        return lines

    def _add(self, piece: bytes | memoryview) -> None:
        if piece:
            self._pieces.append(piece)
        self._size += len(piece)
        if self._size > self._limit and len(kept := b"".join(self._pieces)) > 2 * _KEPT:
            self._pieces = [kept[:_KEPT], kept[-_KEPT:]]
