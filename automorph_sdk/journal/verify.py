"""Check an export: offline, in one pass and in flat memory."""

import codecs
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import orjson

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal.entries import GENESIS, HASH_SUFFIX, MAX_LINE, ROTATION, Damaged
from automorph_sdk.journal.keys import public_keys
from automorph_sdk.journal.statements import CHECKPOINT_START, Checkpoint, read_rotation

Source = str | os.PathLike[str] | BinaryIO
Keys = str | Iterable[str]


class Verification(NamedTuple):
    """A verdict. It is true only when trusted, so that `if verify_export(...)` is safe."""

    verdict: Literal["trusted", "unanchored", "failed"]
    #: How many entries were found to follow each other.
    entries: int
    message: str
    #: The signer's public key, unless failed.
    key: str | None = None
    #: When failed: why, and the first broken position where there is one.
    code: str | None = None
    position: int | None = None

    def __bool__(self) -> bool:
        return self.verdict == "trusted"


def failed(damage: Damaged, entries: int) -> Verification:
    return Verification("failed", entries, str(damage), code=damage.code, position=damage.position)


class Trust:
    def __init__(self, anchors: Keys, distrusted: Keys = ()) -> None:
        self._anchors, self._distrusted = public_keys(anchors), public_keys(distrusted)

    def judge(self, keys: list[str], entries: int) -> Verification:
        """Judge the last of `keys`, each of which was handed over to by the one before."""
        signer = keys[-1]
        if signer in self._distrusted:
            raise Damaged(f"the record is signed by the distrusted key {signer}", code="distrusted_key")
        if not self._anchors:
            message = f"the record is whole, but its signer {signer} is not pinned and could be anyone"
            return Verification("unanchored", entries, message, signer)
        for key in reversed(keys):
            if key in self._distrusted:
                raise Damaged(f"the signer was appointed by the distrusted key {key}", code="distrusted_key")
            if key in self._anchors:
                return Verification(
                    "trusted", entries, f"the record is whole, and signed by {signer}", signer
                )
        raise Damaged(f"the record is signed by {signer}, which is not a pinned key", code="untrusted_key")


class Walk:
    """Follows a chain from its first entry."""

    def __init__(self) -> None:
        self.position = 0
        self.hash = GENESIS
        #: The keys that rotations have named, oldest first.
        self.keys: list[str] = []

    def follow(self, lines: Iterable[bytes]) -> bytes | None:
        """Advance, and return the first line that is not the next entry."""
        position, prev = self.position, self.hash
        rotation = b'%b"' % ROTATION.encode()
        try:
            for line in lines:
                start = b'{"position":%d,"prev":"%b","kind":"' % (position + 1, prev)
                digest = sha256(line[:-HASH_SUFFIX]).hexdigest().encode()
                if line[-HASH_SUFFIX:] != b',"hash":"%b"}' % digest or not line.startswith(start):
                    return line
                if line.startswith(rotation, len(start)):
                    self._rotate(position + 1, prev, line)
                position, prev = position + 1, digest
        finally:
            self.position, self.hash = position, prev
        return None

    def fault(self, line: bytes, rest: Iterator[bytes]) -> Damaged:
        """Say why `line` is not the next entry."""
        due = self.position + 1
        start = re.match(rb'\{"position":(\d{1,19}),', line)
        if not (start and re.fullmatch(rb',"hash":"[0-9a-f]{64}"\}', line[-HASH_SUFFIX:])):
            if len(line) > MAX_LINE:
                return Damaged(f"line {due} is longer than any entry", code="too_large", position=due)
            if line.startswith(b"{") and not _is_json(line) and next(rest, None) is None:
                return Damaged(f"the last line, {due}, is cut short", code="torn_line", position=due)
            return Damaged(
                f"line {due} is not a journal entry in UTF-8, as it was exported",
                code="malformed",
                position=due,
            )
        if sha256(line[:-HASH_SUFFIX]).hexdigest().encode() != line[-66:-2]:
            return Damaged(f"entry {due} does not match its hash", code="edited", position=due)
        found = int(start[1])
        if found < due:
            return Damaged(
                f"entry {found} comes again in place of entry {due}", code="repeated", position=due
            )
        if found == due:
            return Damaged(
                f"entry {due} does not follow from the entry before it", code="broken_link", position=due
            )
        wanted = b'{"position":%d,' % due
        if any(later.startswith(wanted) for later in rest):
            return Damaged(f"entry {found} comes before entry {due}", code="reordered", position=due)
        return Damaged(f"entry {due} is missing", code="missing", position=due)

    def arrive(self, position: int, digest: bytes) -> None:
        """Check that the walk has ended where the key's holder says that the chain does."""
        if self.position < position:
            raise Damaged(
                f"the journal ends at entry {self.position} of {position}",
                code="cut",
                position=self.position + 1,
            )
        if self.position > position:
            raise Damaged(
                f"nothing vouches for the entries after {position}", code="unsigned", position=position + 1
            )
        if self.hash != digest:
            raise Damaged(
                f"entry {position}, or one before it, was changed and re-hashed",
                code="rewritten",
                position=position,
            )

    def _rotate(self, position: int, prev: bytes, line: bytes) -> None:
        keys = read_rotation(prev, line)
        if not keys or self.keys[-1:] not in ([], [keys[0]]):
            raise Damaged(
                f"entry {position} changes keys without the old key's consent",
                code="bad_rotation",
                position=position,
            )
        self.keys[-1:] = keys


def verify_export(
    source: Source,
    trust_anchors: Keys = (),
    *,
    distrusted: Keys = (),
    checkpoint: Checkpoint | Source | None = None,
) -> Verification:
    """Check an export, given as a path or a binary file.

    `trust_anchors` are public keys that you got elsewhere than from the export. `checkpoint` is an earlier
    one of the same journal, or a file that ends in one, which the export must continue.
    """
    trust = Trust(trust_anchors, distrusted)
    earlier = None if checkpoint is None else _earlier(checkpoint)
    walk = Walk()
    with opened(source) as file:
        try:
            signer = _check(_lines(file), walk, earlier)
            return trust.judge(walk.keys or [signer], walk.position)
        except Damaged as damage:
            return failed(damage, walk.position)


@contextmanager
def opened(source: Source) -> Iterator[BinaryIO]:
    try:
        if isinstance(source, str | os.PathLike):
            with Path(source).expanduser().open("rb", buffering=2**16) as file:
                yield file
        elif hasattr(source, "readline") and not hasattr(source, "encoding"):
            yield source
        else:
            raise ValueError("give a path, or a file opened in binary mode")
    except (OSError, ValueError, RuntimeError) as error:
        name = source if isinstance(source, str | os.PathLike) else f"a {type(source).__name__}"
        message = f"cannot read {name!s:.200}: {getattr(error, 'strerror', None) or error}"
        raise InvalidArgumentsError(message, hint="Check the path.") from error


def _lines(file: BinaryIO) -> Iterator[bytes]:
    read = partial(file.readline, MAX_LINE + 8)
    first = read().removeprefix(codecs.BOM_UTF8)
    return filter(None, map(bytes.strip, chain([first], iter(read, b""))))


def _earlier(checkpoint: Checkpoint | Source) -> Checkpoint:
    if isinstance(checkpoint, Checkpoint):
        parsed = Checkpoint.parse(checkpoint.to_json())
    else:
        with opened(checkpoint) as file:
            last = b"".join(deque(_lines(file), maxlen=1))
        parsed = Checkpoint.parse(last)
    if not parsed.is_signed():
        raise InvalidArgumentsError("the earlier checkpoint's signature is wrong", code="bad_signature")
    return parsed


def _check(lines: Iterator[bytes], walk: Walk, earlier: Checkpoint | None) -> str:
    """Return the key that signed the whole export."""
    last = walk.follow(islice(lines, earlier.position)) if earlier else None
    forked = earlier and earlier.hash.encode() != walk.hash
    last = last or walk.follow(lines)
    after = walk.position + 1
    if last is None and after == 1:
        raise Damaged("the file is empty", code="empty", position=after)
    if last is None:
        raise Damaged(
            f"the file ends after entry {walk.position}, without its checkpoint",
            code="no_checkpoint",
            position=after,
        )
    if not (last.startswith(CHECKPOINT_START) and _is_json(last)):
        raise walk.fault(last, lines)
    try:
        final = Checkpoint.parse(last)
    except InvalidArgumentsError as error:
        raise Damaged(str(error), code=error.code, position=after) from error
    if final.to_json().encode() != last or not final.is_signed():
        raise Damaged("the checkpoint does not match its signature", code="bad_signature", position=after)
    if next(lines, None):
        raise Damaged("more lines follow the checkpoint", code="trailing_data", position=after)
    walk.arrive(final.position, final.hash.encode())
    if walk.keys and final.key != walk.keys[-1]:
        raise Damaged(
            "the checkpoint is not signed by the key of the last rotation",
            code="untrusted_key",
            position=after,
        )
    if earlier and walk.position < earlier.position:
        raise Damaged(
            f"the journal has {walk.position} entries, but once had {earlier.position}",
            code="rollback",
            position=after,
        )
    if earlier and forked:
        raise Damaged(
            f"entry {earlier.position} is not the one signed earlier",
            code="rollback",
            position=earlier.position,
        )
    return final.key


def _is_json(line: bytes) -> bool:
    try:
        orjson.loads(line)
    except ValueError:
        return False
    return True
