"""What the journal's key signs: checkpoints, and the statement that hands over to a new key."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.journal.keys import SigningKey, is_signed_by

FORMAT = "automorph-journal/1"
CHECKPOINT_START = b'{"kind":"checkpoint","format":"automorph-journal/'
#: An export that does not begin at entry 1 opens with a checkpoint of this kind, which is signed as such:
#: an ordinary checkpoint must not let its holder drop the entries before it.
START_LINE = b'{"kind":"start","format":"automorph-journal/'


class Checkpoint(NamedTuple):
    """A signed statement that the chain had `position` entries, the last with this `hash`."""

    position: int
    hash: str
    time: str
    key: str
    signature: str

    @classmethod
    def sign(cls, position: int, digest: bytes, key: SigningKey, kind: str = "checkpoint") -> "Checkpoint":
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        unsigned = cls(position, digest.decode(), now, key.public, "")
        return unsigned._replace(signature=key.sign(unsigned._message(kind)).hex())

    @classmethod
    def parse(cls, text: str | bytes) -> "Checkpoint":
        """Read what `to_json` wrote, which is also the last line of an export."""
        try:
            fields = orjson.loads(text)
            found, checkpoint = fields["format"], cls(*map(fields.get, cls._fields))
        except (ValueError, LookupError, TypeError) as error:
            raise InvalidArgumentsError("that is not a journal checkpoint", code="malformed") from error
        if isinstance(found, str) and found != FORMAT:
            raise InvalidArgumentsError(
                f"the checkpoint's format is {found!r:.40}, and this release reads {FORMAT}",
                code="newer_format",
                hint="Upgrade the SDK.",
            )
        types = list(map(type, (found, *checkpoint)))
        if types != [str, int, str, str, str, str] or not 0 <= checkpoint.position < 2**63:
            raise InvalidArgumentsError("that is not a journal checkpoint", code="malformed")
        return checkpoint

    def to_json(self, kind: str = "checkpoint") -> str:
        return orjson.dumps({"kind": kind, "format": FORMAT, **self._asdict()}).decode()

    def is_signed(self, kind: str = "checkpoint") -> bool:
        return _is_signed(self.key, self._message(kind), self.signature)

    def _message(self, kind: str) -> str:
        return f"{FORMAT} {kind} {self.position} {self.hash} {self.time} {self.key}"


def sign_rotation(prev: bytes, old: SigningKey, new: SigningKey) -> dict[str, str]:
    signature = old.sign(_rotation_message(prev, new.public))
    return {"old_key": old.public, "new_key": new.public, "signature": signature.hex()}


def read_rotation(prev: bytes, line: bytes) -> tuple[str, str] | None:
    """Return the old and the new key, if the old one signed the handover at this point of the chain."""
    try:
        data: Any = orjson.loads(line)["data"]
        old, new, signature = data["old_key"], data["new_key"], data["signature"]
    except (ValueError, LookupError, TypeError):
        return None
    are_text = all(isinstance(field, str) for field in (old, new, signature))
    return (old, new) if are_text and _is_signed(old, _rotation_message(prev, new), signature) else None


def _rotation_message(prev: bytes, new_key: str) -> str:
    return f"{FORMAT} rotation {prev.decode()} {new_key}"


def _is_signed(key: str, message: str, signature: str) -> bool:
    is_hex = len(signature) == 128 and not signature.strip("0123456789abcdef")
    return is_hex and is_signed_by(key, message, bytes.fromhex(signature))
