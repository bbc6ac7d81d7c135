import dataclasses
import io
import json
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType

import pydantic
import pyrage
import pytest
from embit import bip32, bip39, ec
from embit.networks import NETWORKS
from hypothesis import given, strategies as st

from automorph_sdk.journal import Journal, verify_runproof
from automorph_sdk.journal.redaction import MAX_DATA, REDACTED

SECRET = "c0ffee" * 10 + "abcd"


def recorded(data, redact=(), hide=None):
    journal = Journal(":memory:")
    if hide:
        journal.hide(hide)
    journal.append("note", data, "job", redact)
    assert verify_runproof(journal.export_run("job", io.BytesIO()), journal.public_key)
    return journal.newest(1)[0].data


@pytest.mark.parametrize(
    "name", ["private_key", "privateKey", "X-API-Key", "secret_key", "Authorization", "refresh token"]
)
def test_secret_fields_go_at_any_depth_and_inside_blobs(name):
    data = recorded({"rows": [{name: SECRET, "n": 1}], "signed_blob": json.dumps({name: SECRET, "ts": 1})})
    assert data["rows"] == [{name: REDACTED, "n": 1}]
    assert json.loads(data["signed_blob"]) == {name: REDACTED, "ts": 1}


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://me:{SECRET}@db/state",
        f"refused Bearer {SECRET}",
        f"GET /?api_key={SECRET}&page=2",
        f"key: sk-{SECRET}",
        f'DB_PASSWORD="my {SECRET} word"',
        f"SECRET_KEY={SECRET}",
        f'password="ab"{SECRET}',
        f"eyJhbGciOiJFZERTQSJ9.{SECRET}.c2ln",
        f"-----BEGIN EC PRIVATE KEY-----\n{SECRET}\n-----END EC PRIVATE KEY-----",
    ],
)
def test_secrets_inside_text(text):
    cleaned = recorded(text)
    assert SECRET not in cleaned
    assert REDACTED in cleaned


def test_secret_and_named_fields_go_from_json_among_other_text():
    text = """Process {"password" : "hun\\"ter22", "n": "kept"} and {'email': 'a@b.c', 'api_key': 1234} now"""
    cleaned = f"""Process {{"password" : "{REDACTED}", "n": "kept"}} and """
    assert recorded(text, ["email"]) == cleaned + f"{{'email': '{REDACTED}', 'api_key': '{REDACTED}'}} now"


def test_a_hidden_value_goes_wherever_it_is():
    data = recorded({SECRET: [f"0x{SECRET.upper()}!"], "error": ValueError(SECRET)}, hide=SECRET)
    assert data == {REDACTED: [f"0x{REDACTED}!"], "error": f"ValueError: {REDACTED}"}


@given(st.text('aZ09_-. \\"Σé同😀', min_size=4).filter(lambda value: len(value.strip()) >= 4))
def test_the_quick_scan_misses_no_hidden_value(value):
    assert recorded(f"<{value.strip().upper()}>", hide=value) == f"<{REDACTED}>"


def test_named_fields():
    data = {"E-Mail": 1, "card": {"number": 2}, "number": 3, "home_address": 4, "Prénom": 5}
    assert recorded(data, ["email", "card.number", "*address", "PRÉNOM"]) == {
        **dict.fromkeys(["E-Mail", "home_address", "Prénom"], REDACTED),
        "card": {"number": REDACTED},
        "number": 3,
    }


@given(st.text('aZ09_-. \\"İßΣé同😀', min_size=1))
def test_the_quick_scan_misses_no_named_field(name):
    assert recorded({name: 1}, [name]) == {name: REDACTED}


def test_what_is_not_secret_stays_as_it_was():
    data = {
        "max_tokens": 5,
        "public_key": SECRET,
        "token": None,
        "url": "https://example.com:8443/a@b",
        "link": "https://example.com:8443?mail=a@example.com",
        "help": "A file starts with -----BEGIN RSA PRIVATE KEY----- and is kept in a safe place.",
        "id": "task-0123456789abcdefghijklmn",
        "signed_blob": '{"ts": 1e3,  "hmac": "ab"}',
    }
    assert recorded(data) == data


def test_any_python_value_is_recorded_and_no_repr():
    @dataclasses.dataclass
    class Account:
        name: str
        seed: str = dataclasses.field(repr=False)

    class Login(pydantic.BaseModel):
        password: str

    class Wallet:
        def __repr__(self):
            return SECRET

    values = [Account("a", SECRET), Login(password=SECRET), Wallet(), b"raw", Decimal("1.5"), Path("p"), {1}]
    expected = [{"name": "a"}, {"password": REDACTED}, "<Wallet>", "<3 bytes>", "1.5", "p", [1]]
    assert recorded(MappingProxyType({"values": values})) == {"values": expected}
    cycle = []
    cycle.append(cycle)
    awkward = {1: 10**30, "text": "\ud800", "cycle": cycle, "values": tuple(values)}
    assert recorded(awkward) == {
        "1": str(10**30),
        "text": "\\ud800",
        "cycle": ["<too deep>"],
        "values": expected,
    }


@pytest.mark.parametrize("depth", [249, 250, 254, 5000])
def test_any_depth_can_be_exported(depth):
    data = "leaf"
    for _ in range(depth):
        data = [data]
    assert isinstance(recorded(data), list)


def test_huge_data_leaves_its_digest():
    assert recorded("x" * MAX_DATA)["omitted"]["bytes"] == MAX_DATA + 2


@given(st.integers(0, 300), st.integers(0, 300), st.sampled_from(["s", "ü", "c0ffee", "k-"]))
def test_the_scan_finds_a_secret_at_any_offset(before, after, filler):
    for secret, hide in ((SECRET, SECRET), (f"sk-{SECRET}", None)):
        text = f"{filler * before} {secret} {filler * after}"
        assert recorded(text, hide=hide) == text.replace(f" {secret} ", f" {REDACTED} ")


MASTER = bip32.HDKey.from_seed(bytes(range(64)))
PHRASE = bip39.mnemonic_from_bytes(bytes.fromhex("9e885d952ad362caeb4efe34a8e91bd2"))
WALLET_SECRETS = [
    *(
        ec.PrivateKey(MASTER.secret, short).wif(NETWORKS[name])
        for short in (1, 0)
        for name in ("main", "test")
    ),
    *(
        MASTER.to_base58(NETWORKS[name][kind])
        for name in ("main", "test")
        for kind in ("xprv", "yprv", "zprv")
    ),
    "S" + "BCD2" * 13 + "XYZ",
    "nsec1" + "qpzry9x8gf" * 5 + "2tvdw0s3",
    PHRASE,
    PHRASE.title().replace(" ", ",\n"),
    " ".join(f"{word} {number}." for number, word in enumerate(PHRASE.split(), 2))[:-4],
]


@pytest.mark.parametrize("secret", WALLET_SECRETS)
def test_a_wallets_secret_goes_under_any_name_and_inside_text(secret):
    data = {"x": secret, "memo": f"Of mine:\n{secret}/84h", "blob": json.dumps({"y": f"\n{secret}"})}
    assert recorded(data) == {
        "x": REDACTED,
        "memo": f"Of mine:\n{REDACTED}/84h",
        "blob": f'{{"y":"\\n{REDACTED}"}}',
    }


def test_an_age_key_and_a_phrase_given_as_a_list_go():
    assert recorded([PHRASE.split()]) == [REDACTED]
    assert recorded(str(pyrage.x25519.Identity.generate())) == f"AGE-SECRET-KEY-{REDACTED}"


@pytest.mark.parametrize(
    "name", ["seed", "wif", "wallet_seed", "xprv", "recovery_phrase", "keyPair", "seed_hex"]
)
def test_a_wallets_secret_goes_by_its_name(name):
    assert recorded({name: SECRET}) == {name: REDACTED}


def test_what_only_looks_like_a_wallets_secret_stays():
    data = {
        "seed": 42,
        "txid": SECRET,
        "xpub": MASTER.to_public().to_base58(),
        "address": "bcrt1ph98v2pfjy7laqjw8rfpfpntwjpytclqz5n0jrwgwvkkv3axs5e0qz6wvde",
        "text": "word " * 30
        + "and then report the total number of each kind that you can find in this paper",
    }
    assert recorded(data) == data


def test_the_asset_of_a_trade_is_shown_and_a_credential_is_not():
    shown = {"from_token": "USDC", "toToken": "dai", "token": "wstETH", "input_token": "0x" + "aB" * 20}
    assert recorded(shown) == shown
    hidden = {"access_token": "USDC", "token": "hunter22", "payment_token": "tok_1NvT", "auto_token": "x"}
    assert recorded(hidden) == dict.fromkeys(hidden, REDACTED)


def test_copies_of_a_named_field_go_too():
    task, journal = "Read Ada's medical file", Journal(":memory:")
    journal.append("note", {"summary": f"Pay for: {task}?", "description": task}, redact=["description"])
    journal.append("note", {"task": task, "blob": json.dumps({"text": task}), "chain": "bitcoin"})
    assert [entry.data for entry in journal.entries()] == [
        {"summary": f"Pay for: {REDACTED}?", "description": REDACTED},
        {"task": REDACTED, "blob": f'{{"text":"{REDACTED}"}}', "chain": "bitcoin"},
    ]
