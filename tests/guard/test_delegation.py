import json
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, strategies as st

from automorph_sdk import InvalidArgumentsError, PolicyBlockError, StoreError
from automorph_sdk.guard import Budget, Guard
from automorph_sdk.guard.delegation import Tokens
from automorph_sdk.guard.delegation.grants import Grant, TokenError, new_grant


@pytest.fixture
def guard(tmp_path):
    with Guard(store=tmp_path / "state.db") as guard:
        yield guard


@pytest.fixture
def tokens(guard, tmp_path):
    return Tokens(guard, tmp_path / "key.pem")


def sats(total):
    return [Budget(unit="bitcoin", total=total)]


def refusal(tokens, token):
    with pytest.raises(TokenError) as caught:
        tokens.verify(token)
    return caught.value.code


def test_a_token_is_a_standard_jwt_and_is_kept_nowhere(tokens, guard, tmp_path):
    token = tokens.issue(" writer ", scope="Get_*, hire", budgets=sats(10**20), seconds=60)
    grant = tokens.verify(f" {token}\r\n")
    assert (grant.subject, grant.scope, grant.budgets[0].total) == ("writer", ("get_*", "hire"), 10**20)
    assert grant.allows("get_bid") and not grant.allows("hire_all")
    assert jwt.get_unverified_header(token)["alg"] == "EdDSA"
    assert stat.S_IMODE((tmp_path / "key.pem").stat().st_mode) == 0o600
    [entry] = guard.journal.newest(kind="token_issued")
    assert entry.data["token_id"] == grant.id
    signature = token.rpartition(".")[2].encode()
    assert not any(signature in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


def test_an_expired_token_is_refused_though_it_was_accepted_before(tokens, monkeypatch):
    token, later = tokens.issue("a", seconds=60, depth=1), time.time() + 61
    tokens.verify(token)
    monkeypatch.setattr(time, "time", lambda: later)
    assert refusal(tokens, token) == "token_expired"
    with pytest.raises(TokenError):
        tokens.issue("b", parent=token)
    assert tokens.states() == []
    assert [state.status for state in tokens.states(active_only=False)] == ["expired"]


def test_only_our_key_algorithm_and_audience_are_accepted(tokens, tmp_path):
    claims = jwt.decode(tokens.issue("a"), options={"verify_signature": False})
    key = (tmp_path / "key.pem").read_bytes()
    assert tokens.verify(jwt.encode(claims, key, "EdDSA")).subject == "a"
    for token in (
        jwt.encode(claims, Ed25519PrivateKey.generate(), "EdDSA"),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "s" * 32, "HS256"),
        jwt.encode(claims | {"aud": "elsewhere"}, key, "EdDSA"),
        jwt.encode(claims | {"jti": "0" * 16}, key, "EdDSA"),
        jwt.encode({name: claims[name] for name in claims if name != "exp"}, key, "EdDSA"),
        *("", "a.b.c", "\ud800", "x" * 100_000, None),
    ):
        assert refusal(tokens, token) == "token_invalid"
    assert refusal(tokens, jwt.encode(claims | {"ver": 2}, key, "EdDSA")) == "newer_format"


def test_revoking_ends_descendants_for_every_guard_on_the_store(store_url, tmp_path):
    with Guard(store=store_url) as one, Guard(store=store_url) as other:
        owner, gateway = Tokens(one, tmp_path / "key.pem"), Tokens(other, tmp_path / "key.pem")
        root = owner.issue("root", depth=2)
        child, sibling = (gateway.issue(name, parent=root, depth=1) for name in ("child", "sibling"))
        grandchild = gateway.issue("grandchild", parent=child)
        ids = [gateway.verify(token).id for token in (child, grandchild)]
        assert owner.revoke(ids[0].upper()) == sorted(ids)
        assert owner.revoke(ids[0]) == []
        assert {refusal(gateway, child), refusal(gateway, grandchild)} == {"token_revoked"}
        assert gateway.verify(sibling).subject == "root/sibling"
        assert [state.grant.subject for state in owner.states()] == ["root", "root/sibling"]
        with pytest.raises(TokenError):
            gateway.issue("late", parent=child)
        with pytest.raises(InvalidArgumentsError, match="no token"):
            owner.revoke("%")


@pytest.mark.parametrize(
    "wider",
    [
        {"scope": "*"},
        {"scope": "get_* release_escrow"},
        {"scope": "get*"},
        {"budgets": sats(101)},
        {"budgets": [Budget(unit="pi", total=1)]},
        {"depth": 1},
    ],
)
def test_a_child_is_never_wider(tokens, wider):
    parent = tokens.issue("parent", scope="get_*", budgets=sats(100), depth=1)
    with pytest.raises(PolicyBlockError) as caught:
        tokens.issue("child", parent=parent, **wider)
    assert caught.value.code == "too_wide"


def test_a_child_ends_with_its_parent_and_the_depth_runs_out(tokens):
    parent = tokens.issue("parent", scope="get_*", seconds=60, depth=1)
    child = tokens.issue("child", parent=parent, seconds=3600)
    assert tokens.verify(child).expires == tokens.verify(parent).expires
    assert tokens.verify(child).scope == ("get_*",)
    with pytest.raises(PolicyBlockError, match="may not delegate"):
        tokens.issue("grandchild", parent=child)


def test_a_spend_counts_against_every_ancestor(tokens, guard):
    def pay(token, amount, unit="bitcoin"):
        with guard.acting(budgets=tokens.verify(token).accounts):
            guard.admit("pay", spend=(amount, unit)).succeeded()

    parent = tokens.issue("parent", budgets=sats(100), depth=1)
    first, second = (tokens.issue(name, parent=parent, budgets=sats(80)) for name in "ab")
    penniless = tokens.issue("c", parent=parent)
    pay(first, 70)
    for spend in ((first, 11), (second, 31), (parent, 31), (penniless, 1), (second, 1, "pi")):
        with pytest.raises(PolicyBlockError, match="allows"):
            pay(*spend)
    pay(second, 30)


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "a/b"},
        {"name": ""},
        {"scope": []},
        {"scope": "get_[a-z]*"},
        {"seconds": 0},
        {"seconds": float("nan")},
        {"seconds": 10**9},
        {"depth": -1},
        {"depth": True},
        {"budgets": [Budget(unit="bitcoin")]},
        {"budgets": sats(1) + sats(2)},
        {"budgets": [100]},
    ],
)
def test_bad_options_are_refused(tokens, wrong):
    with pytest.raises(InvalidArgumentsError):
        tokens.issue(**{"name": "a"} | wrong)


def test_first_users_agree_on_one_key(tmp_path):
    def issue(_):
        with Guard(store=tmp_path / "state.db") as guard:
            return Tokens(guard, tmp_path / "key.pem").issue("a")

    with ThreadPoolExecutor(4) as pool, Guard(store=tmp_path / "state.db") as guard:
        issued = list(pool.map(issue, range(4)))
        assert len({Tokens(guard, tmp_path / "key.pem").verify(token).id for token in issued}) == 4


def test_a_damaged_key_is_named_and_never_replaced(tokens, tmp_path):
    (tmp_path / "key.pem").write_text("damaged")
    with pytest.raises(StoreError, match=r"key\.pem"):
        tokens.issue("a")
    assert (tmp_path / "key.pem").read_text() == "damaged"


patterns = st.text("ab*", min_size=1, max_size=4)


@given(st.lists(patterns, min_size=1, max_size=3), patterns, st.lists(st.text("ab", max_size=6)))
def test_no_accepted_scope_allows_what_its_parent_does_not(scope, asked, names):
    parent = new_grant("parent", scope, (), 60, 1, None)
    try:
        child = new_grant("child", asked, (), 60, 0, parent)
    except PolicyBlockError:
        assert asked not in scope
        return
    for name in [*names, asked.replace("*", ""), asked.replace("*", "ba")]:
        assert child.allows(name) == fnmatchcase(name, asked)
        assert parent.allows(name) or not child.allows(name)


@given(patterns, st.integers(0, 2**255), st.none() | st.integers(0, 10**6))
def test_claims_carry_a_grant_unchanged(scope, total, per_day):
    budgets = [Budget(unit="ethereum", total=total, per_day=per_day)]
    grant = new_grant("b", scope, budgets, 60, 0, new_grant("a", "*", budgets, 60, 1, None))
    copy = Grant.from_claims(json.loads(json.dumps(grant.claims(), sort_keys=True)))
    assert (copy, copy.parent) == (grant, grant.parent)
