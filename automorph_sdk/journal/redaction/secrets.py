"""Recognises secrets, by the name of their field or by their format."""

import re
from functools import lru_cache
from itertools import compress, groupby

from automorph_sdk.common.credentials import issued_credentials, may_hold_issued_credential
from automorph_sdk.common.readings import unescaped

REDACTED = "[redacted]"

#: A field is secret when its name ends in one of these, whatever its case, `_` and `-`.
SECRET_ENDINGS = (
    "privatekey", "privatekeys", "privatekeyhex", "privkey", "privkeys", "secret", "secrets", "secretkey",
    "secrethex", "signingkey", "apikey", "apikeys", "accesskey", "sdkkey", "encryptedkey", "token",
    "authorization", "cookie", "password", "passwd", "passphrase", "credentials",
    "mnemonic", "mnemonics", "mnemonicphrase", "mnemonicwords", "seed", "seedhex", "seedphrase", "seedwords",
    "secretphrase", "recoveryphrase", "recoverywords", "backupphrase", "wif", "wifkey", "xprv", "xpriv",
    "tprv", "masterkey", "spendkey", "keypair", "keystore",
)  # fmt: skip

# In a trade, a "token" is the asset, which whoever approves the trade has to see.
_ASSET_FIELDS = {f"{side}token" for side in ("from", "to", "sell", "buy", "base", "quote", "src", "dst")}
_MAYBE_ASSET_FIELDS = {
    f"{role}token"
    for role in ("", "source", "dest", "destination", "input", "output", "payment", "fee", "gas")
}
_ASSET = re.compile(r"[a-z]{0,3}[A-Z]{2,6}(\.e)?|0x[0-9a-fA-F]{40}")

_BASE58 = "[1-9A-HJ-NP-Za-km-z]"
_WALLET_KEYS = (
    rf"(?![a-z0-9]+\b)[5KL9cT6]{_BASE58}{{50,51}}",  # WIF
    rf"6P{_BASE58}{{56}}",  # BIP 38
    rf"(?:[xyztuvYZUV]prv|Ltpv|Mtpv|ttpv){_BASE58}{{107,108}}",  # BIP 32
    r"S[A-Z2-7]{55}",  # Stellar and Pi
    r"nsec1[a-z0-9]{58}",
    r"(?<=AGE-SECRET-KEY-)1[A-Z0-9]{58}",
)
_KEY_LENGTHS = {51, 52, 56, 58, 59, 63, 111, 112}
_WALLET_KEY = rf"(?<![A-Za-z0-9])({'|'.join(_WALLET_KEYS)})(?![A-Za-z0-9])".encode()
#: Secrets inside text: what a match holds, and the pattern, whose one group is the secret.
_SECRET_TEXT = (
    (
        b"PRIVATE KEY",
        rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?=[\s\S]{0,200}?[A-Za-z0-9+/]{40})"
        rb"[^-]*(?:-----END [A-Z ]{0,31}-----)?)",
    ),
    (b"eyJ", rb"(eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"),
    (b"sk-", rb"(sk-(?<![\w-]sk-)[\w-]{20,})"),
    (b"Bearer ", rb"Bearer ([\w.~+/=-]{16,})"),
    (b"://", rb"://([^\s/:@]*+:(?!\d+[?#])[^\s/]*)@"),
    (
        b"=",
        rb"=(?i:(?<=password=)|(?<=passphrase=)|(?<=secret=)|(?<=token=)|(?<=api.key=)|(?<=apikey=)"
        rb"|(?<=private.key=)|(?<=privatekey=)|(?<=privkey=)|(?<=secret.key=))"
        rb"""((?:"[^"\n]{1,200}"|'[^'\n]{1,200}'|[^\s&])[^\s&]*)""",
    ),
)
#: These have their patterns above, which leave the secret's surroundings readable.
_KINDS_WITH_PATTERNS = ("a database URL with its password", "an age secret key", "a wallet's private key")
_REST_OF_TOKEN = re.compile(rb"[\w+/=-]*")
_PHRASE_WORDS = 12
_ALPHANUMERICS = bytes(byte if bytes([byte]).isalnum() else 32 for byte in range(256))
_LOWER_LETTERS = bytes(byte if bytes([byte]).isalpha() else 32 for byte in range(256)).lower()


def is_secret_field(name: str, value: object) -> bool:
    """`name` is in lower case, with no `_` or `-`."""
    if not name.endswith(SECRET_ENDINGS) or name in _ASSET_FIELDS:
        return False
    if name in _MAYBE_ASSET_FIELDS and isinstance(value, str):
        return not _ASSET.fullmatch(value)
    return not (name.endswith("seed") and isinstance(value, int))  # A small number seeds no wallet.


def may_hold_secret_text(encoded: bytes) -> bool:
    """Whether `scrub` could change any text in this JSON, apart from what follows a secret field's name."""
    if may_hold_issued_credential(encoded) or b"Bearer " in encoded or b"://" in encoded:
        return True
    return _has_wallet_key(text := unescaped(encoded)) or has_listed_words(text)


def scrub(text: str) -> str:
    """Replace the secrets that can be told by their look."""
    encoded, parts, end = text.encode(), list[bytes](), 0
    for start, stop in sorted(span for each in {encoded, unescaped(encoded)} for span in _secret_spans(each)):
        if start >= end:
            parts += [encoded[end:start], REDACTED.encode()]
        end = max(end, stop)
    return b"".join([*parts, encoded[end:]]).decode() if parts else text


def _secret_spans(text: bytes) -> list[tuple[int, int]]:
    patterns = [pattern for clue, pattern in _SECRET_TEXT if clue in text]
    may_hold_wallet = len(text) >= 4 * _PHRASE_WORDS - 1
    patterns += [_WALLET_KEY] * (may_hold_wallet and _has_wallet_key(text))
    spans = [found.span(1) for pattern in patterns for found in re.finditer(pattern, text)]
    end = 0
    for kind, found in issued_credentials(text):
        is_new = kind not in _KINDS_WITH_PATTERNS and found.end() > end
        if is_new and (rest := _REST_OF_TOKEN.match(text, found.end())):
            spans.append((found.start(), end := rest.end()))
    return spans + (_phrase_spans(text) if may_hold_wallet and has_listed_words(text) else [])


def is_seed_phrase(words: list[object]) -> bool:
    """Whether these are words of BIP 39's English list, enough and varied enough to be a wallet's."""
    if len(words) < _PHRASE_WORDS or not all(isinstance(word, str) for word in words):
        return False
    spelt = [str(word).lower().encode() for word in words]
    return seed_words().issuperset(spelt) and len(set(spelt)) >= _PHRASE_WORDS - 3


def _has_wallet_key(text: bytes) -> bool:
    words = text.translate(_ALPHANUMERICS).split()
    long_enough = compress(words, map(_KEY_LENGTHS.__contains__, map(len, words)))
    # An age key is told by what stands before it.
    return any(word[:1] == b"1" or re.match(_WALLET_KEY, word) for word in long_enough)


def words_of(text: bytes) -> list[bytes]:
    """Return the runs of ASCII letters, in lower case."""
    return text.translate(_LOWER_LETTERS).split()


def has_listed_words(text: bytes) -> bool:
    """Whether enough words of BIP 39's list stand in a row for a seed phrase."""
    if len(words := words_of(text)) < _PHRASE_WORDS:
        return False
    is_listed = seed_words().__contains__
    # Every fourth word is enough to rule out most text.
    return b"\1" * (_PHRASE_WORDS // 4) in bytes(map(is_listed, words[::4])) and (
        b"\1" * _PHRASE_WORDS in bytes(map(is_listed, words))
    )


def _phrase_spans(text: bytes) -> list[tuple[int, int]]:
    groups = groupby(re.finditer(rb"[A-Za-z]+", text), lambda word: word[0].lower() in seed_words())
    runs = (list(group) for is_listed, group in groups if is_listed)
    return [(run[0].start(), run[-1].end()) for run in runs if is_seed_phrase([w[0].decode() for w in run])]


@lru_cache(maxsize=1)
def seed_words() -> frozenset[bytes]:
    """Return BIP 39's English list."""
    from embit.wordlists.bip39 import WORDLIST

    return frozenset(word.encode() for word in WORDLIST)
