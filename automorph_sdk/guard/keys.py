"""Finds the agent's own private key in a call's arguments."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import orjson

from automorph_sdk.common.scanning import literal, scanner_for
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard.call import Decision, blocked
from automorph_sdk.guard.policy.values import named_leaves

_PIECE = 18


class KeyWatch:
    """Searches data for given private keys, written as hex, decimal or bytes, or inside base64."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        #: The keys' spellings, as patterns for a `Scanner`.
        self.patterns: tuple[bytes, ...] = ()

    def add(self, private_key: str) -> str | None:
        """Return the key's plain hex if it is new."""
        if private_key in self._known:
            return None
        try:
            number = int(private_key, 16)
            raw = number.to_bytes(32)
        except (ValueError, TypeError, OverflowError):
            raise InvalidArgumentsError("a private key must be 64 hex digits") from None
        digits = raw.hex()
        unpadded = f"{number:056x}"  # Some tools drop leading zeros.
        spellings = {unpadded, f"{number:064d}"}
        for form in (raw, unpadded.encode(), unpadded.upper().encode()):
            for shift in range(3):
                # The first and last characters depend on the neighbouring bytes.
                core = b64encode(bytes(shift) + form).decode().lower()[4:-4]
                for piece in _pieces(core):
                    spellings |= {piece, piece.replace("+", "-").replace("/", "_")}
        self.patterns += (literal(raw), *(b"(?i)" + literal(each.encode()) for each in sorted(spellings)))
        self._known.add(private_key)
        return digits

    def holds_key(self, data: bytes) -> bool:
        return bool(self.patterns) and scanner_for(self.patterns).finds(data)

    def objection_to(self, arguments: Mapping[str, Any]) -> Decision | None:
        if not self.patterns:
            return None
        try:
            text = _text_of(arguments)
        except Exception as error:
            return blocked(
                f"its arguments cannot be searched for the private key: {type(error).__name__}", "private_key"
            )
        if self.holds_key(text):
            return blocked("it would send the agent's own private key", "private_key")
        return None


def _pieces(base64: str) -> list[str]:
    """Where base64 is wrapped, one of these is whole on a line. One with few letters could be any data."""
    pieces = [base64[start : start + _PIECE] for start in range(0, len(base64) - _PIECE + 1, _PIECE)]
    return [piece for piece in pieces if len(set(piece)) > 4] or [base64]


def _text_of(arguments: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(arguments, default=_as_text)
    except TypeError:  # a huge integer, a key that is not text, or a lone surrogate
        text = " ".join(f"{name} {_as_text(value)}" for name, value in named_leaves(arguments))
        return text.encode(errors="replace")


def _as_text(value: object) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return f"{value.hex()} {bytes(value).decode('latin-1')}"
    return str(value)
