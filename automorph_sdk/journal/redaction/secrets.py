"""Recognises secrets, by the name of their field or by their format."""

import re
from functools import lru_cache
from itertools import compress, groupby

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
#: Secrets inside text: what a match holds, the pattern, and what replaces it.
_SECRET_TEXT = (
    ("PRIVATE KEY", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,31}-----)?", REDACTED),
    ("eyJ", r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*", REDACTED),
    ("Bearer ", r"Bearer [\w.~+/=-]{16,}", f"Bearer {REDACTED}"),
    ("sk-", r"sk-(?<![\w-]sk-)[\w-]{20,}", REDACTED),
    ("://", r"://[^\s/:@]*+:[^\s/]*@", f"://{REDACTED}@"),
    (
        "=",
        r"=(?i:(?<=password=)|(?<=passphrase=)|(?<=secret=)|(?<=token=)|(?<=api.key=)|(?<=apikey=)"
        r"|(?<=private.key=)|(?<=privatekey=)|(?<=privkey=))[^\s&]+",
        f"={REDACTED}",
    ),
)
# A match of the last pattern holds the name of a secret field, which is a clue already.
_CLUES = [clue.encode() for clue, _, _ in _SECRET_TEXT[:-1]]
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
    """Whether `scrub` could change any text in this JSON."""
    if any(map(encoded.__contains__, _CLUES)):
        return True
    text = encoded.replace(b"\\\\", b" ").replace(b'\\"', b" ")  # A signed blob is full of these.
    text = re.sub(rb"\\(?:u....|.)", b" ", text) if b"\\" in text else text
    return _has_wallet_key(text) or has_listed_words(text)


def scrub(text: str) -> str:
    """Replace the secrets that can be told by their look."""
    for clue, pattern, replacement in _SECRET_TEXT:
        if clue in text:
            text = re.sub(pattern, replacement, text)
    if len(text) < 4 * _PHRASE_WORDS - 1:
        return text
    if _has_wallet_key(encoded := text.encode()):
        text = re.sub(rf"(?<![A-Za-z0-9])(?:{'|'.join(_WALLET_KEYS)})(?![A-Za-z0-9])", REDACTED, text)
    return _without_seed_phrases(text) if has_listed_words(encoded) else text


def is_seed_phrase(words: list[object]) -> bool:
    """Whether these are words of BIP 39's English list, enough and varied enough to be a wallet's."""
    if len(words) < _PHRASE_WORDS or not all(isinstance(word, str) for word in words):
        return False
    spelt = [str(word).lower().encode() for word in words]
    return seed_words().issuperset(spelt) and len(set(spelt)) >= _PHRASE_WORDS - 3


def _has_wallet_key(text: bytes) -> bool:
    words = text.translate(_ALPHANUMERICS).split()
    long_enough = compress(words, map(_KEY_LENGTHS.__contains__, map(len, words)))
    return any(word[:5] == b"nsec1" or not word.islower() for word in long_enough)


def has_listed_words(text: bytes) -> bool:
    """Whether enough words of BIP 39's list stand in a row for a seed phrase."""
    if len(words := text.translate(_LOWER_LETTERS).split()) < _PHRASE_WORDS:
        return False
    is_listed = seed_words().__contains__
    # Every fourth word is enough to rule out most text.
    return b"\1" * (_PHRASE_WORDS // 4) in bytes(map(is_listed, words[::4])) and (
        b"\1" * _PHRASE_WORDS in bytes(map(is_listed, words))
    )


def _without_seed_phrases(text: str) -> str:
    parts, end = [], 0
    words = re.finditer("[A-Za-z]+", text)
    for is_listed, group in groupby(words, lambda word: word[0].lower().encode() in seed_words()):
        run = list(group) if is_listed else []
        if is_seed_phrase([word[0] for word in run]):
            parts += [text[end : run[0].start()], REDACTED]
            end = run[-1].end()
    return "".join([*parts, text[end:]])


@lru_cache(maxsize=1)
def seed_words() -> frozenset[bytes]:
    """Return BIP 39's English list."""
    from embit.wordlists.bip39 import WORDLIST

    return frozenset(word.encode() for word in WORDLIST)
