"""What is stopped under any policy: credentials, and money that nobody has declared."""

import base64
import json
import random
import re
import string
from base64 import b64encode, encodebytes
from textwrap import wrap

import pytest
from embit.bip39 import WORDLIST, mnemonic_from_bytes
from hypothesis import assume, given, strategies as st

from automorph_sdk.actions.own import HIRE
from automorph_sdk.client.guarding import admit_call, check_call
from automorph_sdk.errors import PolicyBlockError
from automorph_sdk.exchange.secrets import HomeSecrets
from automorph_sdk.guard import MaxSpend, Policy
from automorph_sdk.guard.keys import KeyWatch
from automorph_sdk.guard.policy.credentials import credential_in, find_credential
from automorph_sdk.journal import Journal
from automorph_sdk.tools import TOOLS
from tests.guard.helpers import allow_all


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def in_base64(text, alphabet=None):
    return b64encode(text.encode(), alphabet).decode()


AWS = "AKIA" + made_up(16, string.ascii_uppercase)
CREDENTIALS = [
    AWS,
    f"aws_secret_access_key = {made_up(40)}",
    f"ghp_{made_up(36)}",
    f"github_pat_{made_up(82)}",
    f"sk-{made_up(48)}",
    f"sk-ant-api03-{made_up(95)}",
    f"sk_live_{made_up(24)}",
    f"xoxb-1234567890-{made_up(24)}",
    f"AIza{made_up(35)}",
    f"GOCSPX-{made_up(28)}",
    f"xapp-1-A0123456789-1234567890-{made_up(64)}",
    "postgresql+psycopg2://app:k8Hs0wq@db.example.com/shop",
    f"-----BEGIN RSA PRIVATE KEY-----\n{made_up(64)}\n",
    f"eyJ{made_up(17)}.eyJ{made_up(40)}.{made_up(43)}",
    "postgresql://app:k8Hs0wq@db.example.com/shop",
    "5HueCGU8rMjxEXxiPuD5BDku4MkFqeZyd4dZ1jvhTVqvbTLvyTJ",  # The Bitcoin wiki's example of the format
    mnemonic_from_bytes(bytes(range(7, 23))),
    mnemonic_from_bytes(random.Random(2).randbytes(32)),
]
#: The ways in which text is passed on.
FORMS = {
    "after an escape": lambda text: json.dumps({"a": f"key:\r\n\t{text}"}),
    "escaped twice": lambda text: json.dumps(json.dumps(f"•{text}")),
    "base64": lambda text: in_base64(f"notes: {text}"),
    "wrapped base64": lambda text: encodebytes(f"some notes\n{text}\n".encode()).decode(),
    "wrapped and escaped": lambda text: json.dumps(encodebytes(f"{'-' * 40} {text}".encode()).decode()),
    "base64 in a URL": lambda text: f"data:text/plain;base64,{in_base64(text)}",
    "base64 in prose": lambda text: f"Here it is: {in_base64(f'>>> {text}', b'-_').rstrip('=')} and thanks.",
    "base64 in base64": lambda text: in_base64(json.dumps({"base64": in_base64(text)})),
}
WORDS = CREDENTIALS[-2].split()
PHRASES = [
    " ".join(WORDS).capitalize(),
    " ".join(WORDS).upper(),
    "\n".join(f"{number}. {word}" for number, word in enumerate(WORDS, 1)),
    "\r\n".join(f"  • {word}" for word in WORDS),
    json.dumps(WORDS, indent=4),
    repr(WORDS),
]
PROSE = [
    """url = "postgres://"+user+":"+password+"@"+host, or "postgres://#{user}:#{password}@db/x" in Ruby""",
    "postgresql://postgres:[YOUR-PASSWORD]@db/x and sk-proj-your-api-key-goes-here-1234567890123",
    f"https://files.example.com/a.pdf?token=eyJ{made_up(17)}.eyJ{made_up(40)}.{made_up(43)}",
    *("\n".join(WORDLIST[start : start + 24]) for start in range(0, 96, 24)),
    f"export AWS_ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE GITHUB_TOKEN=ghp_{'x' * 36}",
    "{}.{}({}) {{ {}: {}; {} = {}[{}] + {} }} {}({}, {})".format(*WORDS),
    f"Translate these words: {' '.join(WORDLIST[:300])}",
    "Explain how to rotate an API key, a password and a private key, and where to keep the secret token.",
    "A PEM file starts with -----BEGIN PRIVATE KEY----- and ends with -----END PRIVATE KEY-----.",
    "OpenAI's keys start with sk- and GitHub's with ghp_; AWS's start with AKIA.",
    f"See task-{made_up(48)} and the risk-assessment-for-the-second-quarter-of-this-year.",
    "Connect to postgresql://user:password@localhost/db or postgresql://app:${PASSWORD}@db/app",
    f"https://files.example.com/a.age?X-Amz-Credential={AWS}%2F2027&X-Amz-Signature={'ab' * 32}",
    "5HueCGU8rMjxEXxiPuD5BDku4MkFqeZyd4dZ1jvhTVqvbTLvyTK",
]


@pytest.mark.parametrize("credential", CREDENTIALS, ids=lambda text: text[:8])
async def test_a_write_that_holds_a_credential_is_blocked_with_no_policy(guards, credential):
    guard, text = guards(), f"Deploy this. Use {credential} to log in."
    for tool, arguments in [
        ("create_bid", {"message": text}),
        ("create_result", {"results": base64.b64encode(text.encode()).decode()}),
    ]:
        with pytest.raises(PolicyBlockError) as caught:
            await admit_call(guard, TOOLS[tool], arguments)
        assert caught.value.code == "credential"
    assert guard.check(HIRE, {"task": text}).code == "credential"
    assert credential[-12:].strip() not in f"{caught.value} {list(guard.journal.entries())}"


@pytest.mark.parametrize("text", PROSE, ids=range(len(PROSE)))
def test_prose_about_keys_is_not(text):
    assert find_credential(text) is None


def test_random_data_holds_none():
    data = random.Random(1).randbytes(1 << 20)
    for text in (base64.b64encode(data).decode(), data.hex(), data.decode("latin-1")):
        assert find_credential(text) is None


def test_a_credential_may_go_where_it_belongs_or_where_the_policy_allows(guards):
    guard = guards()
    assert check_call(guard, TOOLS["set_sdk_key"], {"api_key": AWS}).effect == "allow"
    assert guard.check("deploy", {"key": AWS}).effect == "allow"
    for effect in ("review", "allow"):
        guard.publish(Policy(allow="*", credentials=effect))
        assert check_call(guard, TOOLS["create_bid"], {"message": AWS}).effect == effect


@pytest.mark.parametrize("policy", [allow_all(total=500), Policy(allow="*", rule=MaxSpend(amount=500))])
@pytest.mark.parametrize(
    "arguments", [{"amount": 230_000}, {"order": {"totalPrice": "$19.99"}}, {"sats": [1]}]
)
def test_a_function_whose_arguments_look_like_money_must_say_what_it_spends(guards, policy, arguments):
    guard = guards(policy)
    with pytest.raises(PolicyBlockError) as caught:
        guard.action("pay")(lambda **given: "ran")(**arguments)
    assert caught.value.code == "spend_undeclared"
    assert guard.action("quote", spend=lambda: None)(lambda **given: "ran")(**arguments) == "ran"
    assert guard.action("find")(lambda **given: "ran")(max_price=5, payment_id=7, amount=0) == "ran"
    assert guards().action("pay")(lambda **given: "ran")(**arguments) == "ran"


async def test_results_are_journalled_by_digest(guards):
    guard = guards()
    await admit_call(guard, TOOLS["create_result"], {"results": "YWJj"})
    await admit_call(guard, TOOLS["submit_sample"], {"sample_id": "s", "data": "YWJj"})
    entries = str(list(guard.journal.entries()))
    assert "YWJj" not in entries
    assert entries.count("sha256") == 2


FILLERS = [
    "Plain prose, in a text. ",
    "lorem ipsum dolor sit amet ",
    "task-list ask-me é ",
    "5" + "K" * 55 + " ",
]


@given(st.sampled_from(CREDENTIALS), st.sampled_from(FILLERS), st.integers(0, 2000), st.integers(0, 2000))
def test_a_credential_is_found_anywhere_in_a_long_text(credential, filler, before, after):
    assert find_credential(filler * (before + after)) is None
    assert find_credential(f"{filler * before}. {credential} .{filler * after}") == find_credential(
        credential
    )


@given(st.binary(min_size=16, max_size=16), st.data())
def test_a_phrase_is_found_however_its_words_are_parted(entropy, data):
    words = mnemonic_from_bytes(entropy).split()
    assume(len(set(words)) == 12)
    gaps = st.sampled_from([" ", ",", "\n", ", ", "\n\n"])
    before, after = (data.draw(st.sampled_from(["", "Seed: ", "xyzzy plugh quux "])) for _ in range(2))
    text = before + "".join(word + data.draw(gaps) for word in words) + after
    assert find_credential(text) == "a wallet's recovery phrase"


@pytest.mark.parametrize("form", FORMS)
@given(st.sampled_from([*CREDENTIALS, *PHRASES]), st.integers(0, 200))
def test_a_credential_is_found_in_each_form_that_text_is_passed_on_in(form, credential, offset):
    before = "." * offset + " "
    assert find_credential(FORMS[form](before + credential)) == find_credential(credential) is not None
    assert find_credential(FORMS[form](before + credential[:10])) is None


def test_a_credential_is_found_as_a_name_and_a_phrase_as_a_list():
    for credential in CREDENTIALS:
        found = credential_in({"wallets": [{credential: {"note": credential}}]}, ())
        assert found == f"a field's name holds {find_credential(credential)}"
    assert credential_in({"title": "Backup", "words": WORDS}, ()) == "words holds a wallet's recovery phrase"
    assert credential_in({"words": WORDS}, ["words"]) is credential_in(dict.fromkeys(WORDS, "a"), ()) is None


@given(st.integers(0, 200), st.sampled_from([60, 64, 76]), st.sampled_from(["\n", "\r\n"]))
def test_our_own_secrets_are_found_in_wrapped_base64(offset, width, line_end):
    key, password = random.Random(1).randbytes(32), "correct horse"
    watch, secrets = KeyWatch(), HomeSecrets(key.hex(), password)
    watch.add(key.hex())
    for secret in (key, key.hex().encode(), password.encode()):
        text = line_end.join(wrap(b64encode(b"." * offset + secret + b"...").decode(), width))
        assert secrets.are_in(text.encode()) and secrets.are_in(json.dumps(text).encode())
        assert bool(watch.objection_to({"file": text})) == (secret != password.encode())


@pytest.mark.parametrize("credential", CREDENTIALS, ids=lambda text: text[:8])
@pytest.mark.parametrize("form", ["{}", "密钥是{}", "print('key:\\n{}')", '{{"a": "key:\\n{}"}}'])
def test_the_journal_keeps_none_of_them(credential, form):
    journal, text = Journal(":memory:"), form.format(credential.replace("\n", "\\n"))
    journal.append("note", {"text": text, text: 1})
    saved, secret = json.dumps(journal.newest(1)[0].data), max(re.split("[\n:@ ]", credential), key=len)
    assert "[redacted]" in saved and ("k8Hs0wq" if "@" in credential else secret[-16:]) not in saved


@pytest.mark.parametrize("before", ["TOKEN=", "\x1b[32m", "Bearer%20", "TOKEN=3D"])
def test_a_token_is_found_in_a_log_an_e_mail_and_a_file_of_variables(before):
    journal = Journal(":memory:")
    for token in (each for each in CREDENTIALS if each.startswith(("ghp_", "eyJ", "AKIA"))):
        assert find_credential(before + token) == find_credential(token)
        journal.append("note", before + token)
        assert token[-12:] not in journal.newest(1)[0].data


PIECES = [
    "\\",
    "\\n",
    "\\u00e9",
    "é",
    "😀",
    "\n",
    " ",
    '"',
    "=",
    "password=",
    '"token": "',
    "://",
    "@",
    "QUJD" * 8,
]


@given(st.lists(st.sampled_from([*PIECES, *CREDENTIALS]) | st.text(max_size=3), max_size=20).map("".join))
def test_what_the_journal_keeps_of_any_text_holds_no_issued_token(text):
    journal = Journal(":memory:")
    journal.append("note", f"Note: {text}")
    assert find_credential(journal.newest(1)[0].data) not in ("a GitHub token", "an AWS access key")


TWO_PHRASES = [mnemonic_from_bytes(random.Random(seed).randbytes(32)) for seed in (1, 2)]
#: Each stands close to something that the search lets pass.
NEAR_EXEMPTIONS = [
    json.dumps(TWO_PHRASES),
    "Hot: {}.\nCold: {}.".format(*TWO_PHRASES),
    "\n".join(TWO_PHRASES),
    "\t".join(TWO_PHRASES),
    json.dumps("\n".join(TWO_PHRASES)),
    "postgres://your_app:k8Hs0wq@db/x",
    "postgres://app:#k8Hs0wq@db/x",
    "postgres://app:'k8Hs0wq@db/x",
    "postgres://app:k8H\\ts0wq@db/x",
    f"C:\\npm_{made_up(36)}",
]


@pytest.mark.parametrize("text", NEAR_EXEMPTIONS, ids=range(len(NEAR_EXEMPTIONS)))
def test_an_exemption_covers_no_real_secret(text):
    assert find_credential(text) and find_credential(in_base64(text))
