"""Recognising repeats in bounded memory."""

from hashlib import sha256

#: How many fingerprints are sure to be remembered. At most twice as many are held.
REMEMBERED = 50_000


def fingerprint(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()[:15]  # 15 bytes fill a 48-byte object


class Recent:
    """A set that forgets its older half when it is full."""

    def __init__(self) -> None:
        self._newer: set[bytes] = set()
        self._older: set[bytes] = set()

    def __contains__(self, key: bytes) -> bool:
        return key in self._newer or key in self._older

    def add(self, key: bytes) -> None:
        if len(self._newer) >= REMEMBERED:
            self._older, self._newer = self._newer, set()
        self._newer.add(key)

    def discard(self, key: bytes) -> None:
        self._newer.discard(key)
        self._older.discard(key)
