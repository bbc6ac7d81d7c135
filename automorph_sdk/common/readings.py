"""Undoes the encodings in which text is commonly passed on, so that it can be searched for secrets."""

import re
import string
from collections.abc import Iterator

from pybase64 import b64decode

from automorph_sdk.common.scanning import scanner_for

_SHORT_ESCAPE, _LONG_ESCAPE = re.compile(rb"\\[bfnrt]"), re.compile(rb"\\u[0-9a-fA-F]{4}")
#: Both of base64's alphabets, and the backslash with which some writers of JSON escape a slash.
_DIGIT, _DIGITS = rb"[A-Za-z0-9+/_\\-]", f"{string.ascii_letters}{string.digits}+/_\\-".encode()
#: Fewer digits hold less than the shortest credential.
_SHORTEST_RUN = 27
_RUN_START = (b"%b{%d}" % (_DIGIT, _SHORTEST_RUN),)
_WRAPPED_RUN = re.compile(rb"(?:%b{40,100}+[ \r]*+\n[\s\\]*+)*+%b*+" % (_DIGIT, _DIGIT))
_MARK_DIGITS = bytes(byte in _DIGITS for byte in range(256))
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_STARTS_AS_BASE64 = re.compile(rb"[A-Za-z0-9+/]{12}")
_START_OF_BASE64 = 1000


def unescaped(text: bytes) -> bytes:
    r"""Blank out escapes such as `\n`, which would run into the next word. The length stays the same."""
    if b"\\" not in text:
        return text
    return _LONG_ESCAPE.sub(b"     \n", _SHORT_ESCAPE.sub(b" \n", text))


def readings(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the text, then what the base64 in it stands for, and so on: each as written, and unescaped."""
    while text:
        if decoded := _decoded_whole(text):
            written = plain = text[:_START_OF_BASE64]  # A short key may be valid base64 by chance.
        else:
            written, plain = text, unescaped(text)
            decoded = _decoded_runs(plain)
        yield written, plain
        text = decoded


def _decoded_whole(text: bytes) -> bytes:
    try:
        return b64decode(text, validate=True) if _STARTS_AS_BASE64.match(text) else b""
    except ValueError:
        return b""


def _decoded_runs(text: bytes) -> bytes:
    """Decode each run of base64, on one line or wrapped. Zero bytes keep them apart.

    A run with no capital is an id, a hash or a path.
    """
    if text.islower() or not scanner_for(_RUN_START).finds(text):
        return b""
    marks, runs, end = text.translate(_MARK_DIGITS), [], 0
    while (start := marks.find(b"\1" * _SHORTEST_RUN, end)) >= 0 and (run := _WRAPPED_RUN.match(text, start)):
        end = run.end()
        if not run[0].islower():
            digits = run[0].translate(_TO_STANDARD, b"\\ \t\n\r\f\v")
            runs.append(digits + b"A" * (4 - len(digits) % 4))
    return b64decode(b"".join(runs))
