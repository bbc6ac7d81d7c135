"""Finds this home's keys and passwords in a value or file that is about to be sent to another agent."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import string
import zipfile
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from automorph_sdk.common.home import home_directory
from automorph_sdk.common.scanning import literal, scanner_for
from automorph_sdk.guard.keys import KeyWatch

_KEY_FILES = ("profiles/*/*", "journals/*.key")
_SECRET_FIELD = re.compile("private|mnemonic|seed|secret|encrypted", re.IGNORECASE)
_SECRET_VARIABLES = ("AUTOMORPH_PASSPHRASE", "AUTOMORPH_TOKEN", "PGPASSWORD")
_HEX_KEY = re.compile("[0-9a-fA-F]{64}")
_MNEMONIC = re.compile("[a-z]+( [a-z]+){11,23}")
#: A shorter secret, such as the password `postgres`, would match honest text.
_SHORTEST_PHRASE = 12
_CHUNK, _OVERLAP = 1024 * 1024, 1024
# A key written as text is a long run of these characters, which binary data almost never holds.
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "+/-_").encode()
_MARK_KEY_CHARACTERS = bytes(byte in _KEY_CHARACTERS for byte in range(256))
_KEY_RUN = b"\1" * 32
#: An encrypted backup looks like any other age file with a passphrase, so all of those are held to be one.
_PASSPHRASE_FILE = b"age-encryption.org/v1\n-> scrypt"
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
#: No more than this is unpacked of one archive, since a small one can hold terabytes.
_MOST_UNPACKED = 256 * 1024**2


class LeakError(Exception):
    """Content holds a secret. It is not a `JobError`, whose text a seller would pass on to the buyer."""


class HomeSecrets:
    """The secrets that the home and the environment hold now, and those in `more`. Every method blocks."""

    def __init__(self, *more: str) -> None:
        keys, phrases = KeyWatch(), set[bytes]()
        literals = {_PASSPHRASE_FILE, b64encode(_PASSPHRASE_FILE[:30])}
        self._mnemonics: list[re.Pattern[bytes]] = []
        variables = (os.environ.get(name, "") for name in _SECRET_VARIABLES)
        for secret in filter(str.strip, {*more, *variables, *_saved_secrets()}):
            if _HEX_KEY.fullmatch(secret):
                keys.add(secret)
                literals.update(_wallet_import_forms(secret))
                # Windows PowerShell writes a redirected file as UTF-16.
                literals |= {bytes.fromhex(secret), secret.encode("utf-16-le")[:-1]}
            elif _MNEMONIC.fullmatch(secret):  # People number the words, and give each a line.
                self._mnemonics.append(re.compile(secret.replace(" ", r"(?:\\[nr]|[\W\d]){1,20}").encode()))
            elif len(line := max(secret.splitlines(), key=len)) >= _SHORTEST_PHRASE or secret in more:
                phrases.update(_spellings(line[:200]))
        self._scanner = scanner_for(tuple(sorted([*keys.patterns, *phrases, *map(literal, literals)])))

    def keep_out_of(self, *contents: bytes | Path) -> None:
        """Raise `LeakError` if any of these bytes or files holds one of the secrets."""
        if any(map(self.are_in, contents)):
            raise LeakError("holds a key or password of this home, and was not sent")

    def are_in(self, content: bytes | Path) -> bool:
        """Search the content and, if it is a zip, gzip, bzip2 or xz archive, what it unpacks to."""
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            return self._are_in_chunks(_chunks(file)) or self._are_in_chunks(_unpacked_chunks(file))

    def _are_in_chunks(self, chunks: Iterator[bytes]) -> bool:
        tail = b""
        for chunk in chunks:
            if self.are_in_text(tail + chunk):
                return True
            tail = chunk[-_OVERLAP:]
        return False

    def are_in_text(self, data: bytes | memoryview) -> bool:
        """Search the bytes as they are."""
        return self._scanner.finds(data) or any(words.search(data) for words in self._mnemonics)


def may_spell_a_key(data: bytes) -> bool:
    """A quick test that rules out most prose and most binary data."""
    return _KEY_RUN in data.translate(_MARK_KEY_CHARACTERS)


def _spellings(phrase: str) -> Iterator[bytes]:
    """Yield patterns for a phrase as it is, escaped for JSON, in hex, and in base64, which may be wrapped."""
    plain = phrase.encode(errors="replace")
    yield from (literal(plain), literal(plain.hex().encode()))
    for only_ascii in (True, False):
        yield literal(json.dumps(phrase, ensure_ascii=only_ascii)[1:-1].encode(errors="replace"))
    for start in range(3):
        groups = [literal(b64encode(plain[at : at + 3])) for at in range(start, len(plain) - 2, 3)]
        if len(groups) >= 2:
            yield rb"[\s\\nr]*".join(groups)


@lru_cache(maxsize=256)
def _wallet_import_forms(private_key: str) -> tuple[bytes, ...]:
    """Return the key as `automorph keys descriptors --private` writes it, for mainnet and test networks."""
    from embit.base58 import encode_check

    return tuple(encode_check(bytes.fromhex(f"{prefix}{private_key}01")).encode() for prefix in ("80", "ef"))


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK):
        yield chunk


def _unpacked_chunks(file: IO[bytes]) -> Iterator[bytes]:
    left = _MOST_UNPACKED
    with suppress(*_UNREADABLE):
        for member in _members(file):
            for chunk in _chunks(member):
                yield chunk
                if (left := left - len(chunk)) <= 0:
                    return


def _members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            # Keys are small, so the limit on unpacking is spent on the small members first.
            yield from map(archive.open, sorted(archive.infolist(), key=lambda member: member.file_size))
    yield from (unpack(file) for magic, unpack in _COMPRESSED.items() if start.startswith(magic))


def _saved_secrets() -> list[str]:
    home, fields = home_directory(), list[tuple[str, object]]()
    paths = [path for pattern in _KEY_FILES for path in home.glob(pattern)]
    for path in [*paths, *_named_by("AUTOMORPH_JOURNAL_KEY", "AUTOMORPH_KEY_FILE")]:
        with suppress(OSError, ValueError):  # What we cannot read, we cannot send either.
            if path.suffix == ".pem":
                fields.append(("private", path.read_text()))
            elif path.suffix in (".json", ".key") or path not in paths:
                json.loads(path.read_bytes(), object_pairs_hook=fields.extend)
    for path in _named_by("AUTOMORPH_PASSPHRASE_FILE"):
        with suppress(OSError, ValueError), path.open(encoding="utf-8-sig") as file:
            fields.append(("secret", file.readline(_OVERLAP).removesuffix("\n")))
    values = (value for name, value in fields if _SECRET_FIELD.search(name))
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, str)]


def _named_by(*variables: str) -> list[Path]:
    """Return the files that these variables name. A pipe is left out, since it can be read only once."""
    paths = (Path(name).expanduser() for each in variables if (name := os.environ.get(each, "").strip()))
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (it never raises)
