"""Searches bytes for many patterns in one pass, with Hyperscan."""

import threading
from collections.abc import Callable
from functools import lru_cache

import hyperscan


def literal(text: bytes) -> bytes:
    """Return the pattern that matches exactly `text`."""
    return b"".join(b"\\x%02x" % byte for byte in text)


class Scanner:
    """A compiled set of patterns, which threads can share. They may have no look-around or back-reference."""

    def __init__(self, patterns: tuple[bytes, ...]) -> None:
        self._database = hyperscan.Database()
        self._database.compile(list(patterns), ids=list(range(len(patterns))))
        self._threads = threading.local()

    def finds(self, data: bytes | memoryview) -> bool:
        return self._scan(data, _stop)

    def scan(self, data: bytes, on_match: Callable[[int, int], bool]) -> bool:
        """Give `on_match` each match's pattern, by index, and its end. Return whether it stopped the scan."""
        return self._scan(data, lambda index, _, end, *__: on_match(index, end))

    def _scan(self, data: bytes | memoryview, on_match: Callable[..., bool]) -> bool:
        if (scratch := getattr(self._threads, "scratch", None)) is None:
            scratch = self._threads.scratch = hyperscan.Scratch(self._database)
        try:
            self._database.scan(data, on_match, scratch=scratch)  # type: ignore[type-var]
        except hyperscan.ScanTerminated:
            return True
        return False


def _stop(*_: object) -> bool:
    return True


@lru_cache(maxsize=64)
def scanner_for(patterns: tuple[bytes, ...]) -> Scanner:
    """Compiling takes milliseconds, so the same patterns share a scanner."""
    return Scanner(patterns)
