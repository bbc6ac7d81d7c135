"""Finds a well-known credential or a wallet's secret in a call's arguments."""

import re
from collections.abc import Container, Mapping
from hashlib import sha256
from typing import Any

from automorph_sdk.common.credentials import FORMATS, issued_credentials
from automorph_sdk.common.readings import readings
from automorph_sdk.common.scanning import scanner_for
from automorph_sdk.guard.policy.phrases import has_recovery_phrase
from automorph_sdk.guard.policy.values import field_names, named_leaves

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_WIF = re.compile(FORMATS["walletKey"]["pattern"].encode())
#: The first is much quicker to look for, and most text has no match of it.
_LONG_WORD, _WIF_START = rb"\w{51}", rb"(?:^|\W)[5KL]\w{50}"
_SHORTEST, _SHORTEST_WALLET_SECRET = FORMATS["shortest"], 12 * len("act ") - 1


def credential_in(arguments: Mapping[str, Any], exempt: Container[str]) -> str | None:
    """Say which argument holds which kind of credential, never the credential itself."""
    texts: list[tuple[str, str]] = []
    short_items: dict[str, list[str]] = {}
    for name, value in named_leaves(arguments):
        if isinstance(value, str) and name not in exempt:
            if len(value) >= _SHORTEST:
                texts.append((name, value))
            else:
                short_items.setdefault(name, []).append(value)
    # A list may be a recovery phrase. Names come first, since the answer quotes one.
    texts += [(name, " ".join(items)) for name, items in short_items.items() if len(items) >= 12]
    names = [("a field's name", name) for name in field_names(arguments) if len(name) >= _SHORTEST]
    for place, text in names + texts:
        if kind := find_credential(text):
            return f"{place:.60} holds {kind}"
    return None


def find_credential(text: str) -> str | None:
    """Return the kind of credential that the text holds, as it is or in base64."""
    for written, plain in readings(text.encode(errors="replace")):
        # What looks like an escape may be part of a password.
        for each in (plain,) if plain == written else (plain, written):
            if issued := issued_credentials(each, most=1):
                return issued[0][0]
        if kind := _wallet_secret_in(plain):
            return kind
    return None


def _wallet_secret_in(text: bytes) -> str | None:
    if len(text) < _SHORTEST_WALLET_SECRET:
        return None
    if _has_wallet_key(text):
        return str(FORMATS["walletKey"]["kind"])
    return str(FORMATS["recoveryPhrase"]["kind"]) if has_recovery_phrase(text) else None


def _has_wallet_key(text: bytes) -> bool:
    def is_key(_: int, end: int) -> bool:
        return bool((found := _WIF.match(text, end - 51)) and _has_checksum(found[0].decode()))

    return scanner_for((_LONG_WORD,)).finds(text) and scanner_for((_WIF_START,)).scan(text, is_key)


def _has_checksum(text: str) -> bool:
    number = 0
    for character in text:
        number = number * 58 + _BASE58.index(character)
    raw = number.to_bytes((number.bit_length() + 7) // 8)
    return sha256(sha256(raw[:-4]).digest()).digest()[:4] == raw[-4:]
