"""Spotting well-known kinds of credential by their issuers' formats. Prose about keys matches none."""

import re
from base64 import b64decode
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from typing import Any

from automorph_sdk.guard.policy.values import named_leaves
from automorph_sdk.journal.redaction.secrets import has_listed_words, is_seed_phrase

#: Each kind, with the literal starts that it has and the pattern of the rest. A literal start is found fast.
_KINDS = (
    ("a private key", "PRIVATE KEY", r"(?: BLOCK)?-----(?s:.){1,200}?[A-Za-z0-9+/]{40}"),
    # A signed link names the key's id, and is made to be handed out.
    ("an AWS access key", "AKIA|ASIA", r"(?<!Credential=....)(?<!AccessKeyId=....)[A-Z2-7]{16}\b(?![+/=])"),
    ("an AWS secret key", "secret_access_key|SECRET_ACCESS_KEY", r"""["' ]{0,3}[=:]["' ]{0,3}[\w+/]{40}"""),
    ("a GitHub token", "ghp_|gho_|ghu_|ghs_|ghr_", r"[A-Za-z0-9]{36}"),
    ("a GitHub token", "github_pat_", r"\w{50}"),
    ("a GitLab token", "glpat-", r"[\w-]{20}"),
    ("an API key", "sk-", r"(?:(?:ant|proj|svcacct|admin|or)-[\w-]{32}|[A-Za-z0-9]{32})"),
    ("a Stripe key", "sk_live_|rk_live_|sk_test_|whsec_", r"[A-Za-z0-9]{20}"),
    ("a Slack token", "xox", r"[abeprs]-[0-9][A-Za-z0-9-]{16}"),
    ("a Slack webhook", "hooks.slack.com/services/", r"T\w{6,12}/B\w{6,12}/\w{20}"),
    ("a Google API key", "AIza", r"[\w-]{35}(?![\w+/=-])"),
    ("an Azure storage key", "AccountKey=", r"[A-Za-z0-9+/]{86}=="),
    ("a package registry's token", "npm_|hf_", r"[A-Za-z0-9]{34}"),
    ("a package registry's token", "pypi-AgE", r"[\w-]{50}"),
    ("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("a signed token (JWT)", "eyJ", r"(?<!=eyJ)[\w-]{10,2000}+\.eyJ[\w-]{10,8000}+\.[\w-]{20}"),
    ("an age secret key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{58}"),
    ("a wallet's private key", "xprv|yprv|zprv|tprv", r"[1-9A-HJ-NP-Za-km-z]{107}\b"),
    (
        "a database URL with its password",
        "postgres://|postgresql://|mysql://|mongodb://|mongodb+srv://|redis://|rediss://|amqp://|amqps://",
        r"[^\s:/@]{0,64}:(?!(?i:pass(?:word)?|secret|x+)@)[^\s/@<{$*][^\s/@]{3,200}@",
    ),
)  # fmt: skip
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_WIF = re.compile(rf"[5KL](?<!\w.)[{_BASE58}]{{50,51}}\b")
_SHORT_WORDS = re.compile(r"\b(?:[a-z]{3,8}+[ ,\n]{1,2}+){11,}[a-z]{3,8}\b")
_SHORTEST, _MOST_LISTED_WORDS = 20, 28


def credential_in(arguments: Mapping[str, Any], exempt: Container[str]) -> str | None:
    """Say which argument holds which kind of credential, never the credential itself."""
    for name, value in named_leaves(arguments):
        if isinstance(value, str) and len(value) >= _SHORTEST and name not in exempt:
            with suppress(ValueError):  # Results travel in base64.
                value = f"{value[:1000]} {b64decode(value, validate=True).decode('latin-1')}"
            if kind := find_credential(value):
                return f"{name:.60} holds {kind}"
    return None


def find_credential(text: str) -> str | None:
    for kind, start, rest in _starts():
        if start in text and re.search(_pattern(start, rest), text):
            return kind
    if any(_has_checksum(found[0]) for found in _WIF.finditer(text)):
        return "a wallet's private key"
    runs = _SHORT_WORDS.findall(text) if has_listed_words(text.encode(errors="replace")) else ()
    if any(_holds_seed_phrase(run.replace(",", " ").split()) for run in runs):
        return "a wallet's recovery phrase"
    return None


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
    return [(kind, start, rest) for kind, starts, rest in _KINDS for start in starts.split("|")]


def _pattern(start: str, rest: str) -> str:
    """The start must begin a word, so that "task-..." is no key."""
    literal = re.escape(start)
    return f"{literal}(?<![A-Za-z0-9]{literal}){rest}"


def _has_checksum(text: str) -> bool:
    number = 0
    for character in text:
        number = number * 58 + _BASE58.index(character)
    raw = number.to_bytes((number.bit_length() + 7) // 8)
    return sha256(sha256(raw[:-4]).digest()).digest()[:4] == raw[-4:]
