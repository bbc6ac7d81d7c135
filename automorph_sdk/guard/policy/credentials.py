"""Finds well-known kinds of credential in text by their issuers' formats. Prose about keys matches none."""

import json
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from pybase64 import b64decode

from automorph_sdk.common.scanning import Scanner, literal, scanner_for
from automorph_sdk.guard.policy.values import named_leaves
from automorph_sdk.journal.redaction.secrets import has_listed_words, is_seed_phrase, seed_words

#: A copy of schemas/credentials.json, which the TypeScript and bash clients read too.
_CREDENTIALS = json.loads(Path(__file__).with_name("credentials.json").read_bytes())
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_WALLET_KEY, _PHRASE = _CREDENTIALS["walletKey"], _CREDENTIALS["recoveryPhrase"]
_WIF = re.compile(_WALLET_KEY["pattern"].encode())
_SHORT_WORDS = re.compile(rb"\b(?:[a-z]{3,8}+[ ,\n]{1,2}+){11,}[a-z]{3,8}\b")
#: What a wallet's key and a recovery phrase look like. They compile much faster apart than together.
_LONG_WORD, _WIF_START = rb"\w{51}", rb"(?:^|\W)[5KL]\w{50}"
_TWELVE_WORDS = rb"(?:[a-z]{3,8}[ ,\n]{1,2}){11}[a-z]{3}"
_STARTS_AS_BASE64 = re.compile(rb"[A-Za-z0-9+/]{12}")
_AROUND, _MOST_CLUES = 512, 10_000
_SHORTEST_WALLET_SECRET = 12 * len("act ") - 1
_SHORTEST, _MOST_LISTED_WORDS = _CREDENTIALS["shortest"], _PHRASE["mostWords"]


def credential_in(arguments: Mapping[str, Any], exempt: Container[str]) -> str | None:
    """Say which argument holds which kind of credential, never the credential itself."""
    for name, value in named_leaves(arguments):
        if isinstance(value, str) and len(value) >= _SHORTEST and name not in exempt:
            text = value.encode(errors="replace")
            if _STARTS_AS_BASE64.match(text):  # Results travel in base64.
                with suppress(ValueError):
                    text = b"%b %b" % (text[:1000], b64decode(text, validate=True))
            if kind := _credential_in(text):
                return f"{name:.60} holds {kind}"
    return None


def find_credential(text: str) -> str | None:
    return _credential_in(text.encode(errors="replace"))


def _credential_in(text: bytes) -> str | None:
    """A quick pass finds where a credential could be, and only those places are looked at closely."""
    if kind := _issued_credential_in(text):
        return kind
    if len(text) < _SHORTEST_WALLET_SECRET:
        return None
    if _has_wallet_key(text):
        return str(_WALLET_KEY["kind"])
    return str(_PHRASE["kind"]) if any(map(_has_recovery_phrase, _parts_with_listed_words(text))) else None


def _issued_credential_in(text: bytes) -> str | None:
    kinds: list[str] = []

    def on_start(index: int, end: int) -> bool:
        kind, start, rest = _starts()[index]
        if _pattern(start, rest).match(text, end - len(start)):
            kinds.append(kind)
        return bool(kinds)

    return kinds[0] if _starts_scanner().scan(text, on_start) else None


def _has_wallet_key(text: bytes) -> bool:
    def is_key(_: int, end: int) -> bool:
        return bool((found := _WIF.match(text, end - 51)) and _has_checksum(found[0].decode()))

    return scanner_for((_LONG_WORD,)).finds(text) and scanner_for((_WIF_START,)).scan(text, is_key)


def _parts_with_listed_words(text: bytes) -> list[bytes]:
    """Return the text around each run of words that may be a phrase, or all of it if it has them all over."""
    places: list[int] = []

    def on_run(_: int, end: int) -> bool:
        places.append(end)
        return len(places) > _MOST_CLUES

    if scanner_for((_TWELVE_WORDS,)).scan(text, on_run):
        return [text]
    spans: list[list[int]] = []
    for place in places:
        # A match ends three letters into the twelfth word. The three words before it rule out most prose.
        if not seed_words().issuperset(text[place - 33 : place - 3].replace(b",", b" ").split()[-3:]):
            continue
        if not spans or place - _AROUND > spans[-1][1]:
            spans.append([max(0, place - _AROUND), 0])
        spans[-1][1] = place + _AROUND
    return [text[start:end] for start, end in spans]


def _has_recovery_phrase(text: bytes) -> bool:
    runs = _SHORT_WORDS.findall(text) if has_listed_words(text) else ()
    return any(_holds_seed_phrase(run.decode().replace(",", " ").split()) for run in runs)


def _holds_seed_phrase(words: list[str]) -> bool:
    """Whether some of the words pass BIP 39's checksum. In a long list of its words, some would by chance."""
    starts = [start for start in range(len(words) - 11) if is_seed_phrase([*words[start : start + 12]])]
    if not starts or len(starts) > _MOST_LISTED_WORDS - 11:
        return False
    from embit.bip39 import mnemonic_is_valid

    return any(
        mnemonic_is_valid(" ".join(words[start : start + length]))
        for start in starts
        for length in (12, 15, 18, 21, 24)
    )


@cache
def _starts() -> list[tuple[str, str, str]]:
    return [(row["kind"], start, row["rest"]) for row in _CREDENTIALS["kinds"] for start in row["starts"]]


@cache
def _starts_scanner() -> Scanner:
    return Scanner(tuple(literal(start.encode()) for _, start, _ in _starts()))


@cache
def _pattern(start: str, rest: str) -> re.Pattern[bytes]:
    """The start must begin a word, so that "task-..." is no key."""
    escaped = re.escape(start)
    return re.compile(f"{escaped}(?<![A-Za-z0-9]{escaped}){rest}".encode())


def _has_checksum(text: str) -> bool:
    number = 0
    for character in text:
        number = number * 58 + _BASE58.index(character)
    raw = number.to_bytes((number.bit_length() + 7) // 8)
    return sha256(sha256(raw[:-4]).digest()).digest()[:4] == raw[-4:]
