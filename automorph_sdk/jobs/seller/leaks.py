"""Finds this home's keys in what a seller is about to send. A task can talk a function into reading them."""

import json
import os
import re
import string
from contextlib import suppress
from pathlib import Path

from automorph_sdk.common.home import home_directory
from automorph_sdk.guard.keys import KeyWatch

_KEY_FILES = ("profiles/*/*.json", "profiles/*/*.key", "journals/*.key")
_SECRET_FIELD = re.compile("private|mnemonic|seed|secret|encrypted", re.IGNORECASE)
_SECRET_VARIABLES = ("AUTOMORPH_PASSPHRASE", "AUTOMORPH_TOKEN", "PGPASSWORD")
_HEX_KEY = re.compile("[0-9a-fA-F]{64}")
#: A shorter secret, such as the password `postgres`, would match honest results.
_SHORTEST_PHRASE = 12
_CHUNK, _OVERLAP = 1024 * 1024, 1024
# A key written as text is a long run of these characters, which binary data almost never holds.
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "+/-_").encode()
_MARK_KEY_CHARACTERS = bytes(byte in _KEY_CHARACTERS for byte in range(256))
_KEY_RUN = b"\1" * 32


class LeakError(Exception):
    """Not a `JobError`, whose words would tell the buyer that its trick had worked."""


class HomeSecrets:
    """The secrets that are in the home and the environment now, and `private_key`. Every method blocks."""

    def __init__(self, private_key: str) -> None:
        self._spellings = KeyWatch()
        self._literals: set[bytes] = set()
        variables = (os.environ.get(name, "") for name in _SECRET_VARIABLES)
        for secret in {private_key, *variables, *_saved_secrets()}:
            if _HEX_KEY.fullmatch(secret):
                self._spellings.add(secret)
                self._literals.add(bytes.fromhex(secret))
            elif len(line := max(secret.split("\n"), key=len)) >= _SHORTEST_PHRASE:
                self._literals.add(line.encode(errors="replace")[:_OVERLAP])

    def keep_out_of(self, *contents: bytes | Path) -> None:
        """Raise if any of these bytes or files holds one of the secrets."""
        if any(map(self._are_in, contents)):
            raise LeakError("holds a key or password of this home, and was not sent")

    def _are_in(self, content: bytes | Path) -> bool:
        if isinstance(content, bytes):
            return self._are_in_chunk(content)
        with content.open("rb") as file:
            tail = b""
            while chunk := file.read(_CHUNK):
                if self._are_in_chunk(tail + chunk):
                    return True
                tail = chunk[-_OVERLAP:]
        return False

    def _are_in_chunk(self, data: bytes) -> bool:
        if any(literal in data for literal in self._literals):
            return True
        return _KEY_RUN in data.translate(_MARK_KEY_CHARACTERS) and self._spellings.holds_key(data)


def _saved_secrets() -> list[str]:
    home, fields = home_directory(), list[tuple[str, object]]()
    paths = [path for pattern in _KEY_FILES for path in home.glob(pattern)]
    if journal_key := os.environ.get("AUTOMORPH_JOURNAL_KEY", "").strip():
        paths.append(Path(journal_key).expanduser())
    for path in paths:
        with suppress(OSError, ValueError):  # What we cannot read, the seller's function cannot either.
            json.loads(path.read_bytes(), object_pairs_hook=fields.extend)
    values = (value for name, value in fields if _SECRET_FIELD.search(name))
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, str)]
