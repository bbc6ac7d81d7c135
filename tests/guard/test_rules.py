import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pytest

from automorph_sdk.guard import Call, Policy, Spend
from automorph_sdk.guard.policy.personal_data import find_personal_data
from automorph_sdk.guard.policy.rulebook import Rulebook


def effect(rule, arguments=None, action="act", **call):
    return Rulebook(Policy(allow="*", rule=rule)).decide(Call(action, arguments or {}, **call)).effect


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("get_a", "allow"),
        ("get_m", "monitor"),
        ("get_r", "review"),
        ("get_b", "block"),
        ("GET_B", "block"),
        ("x_get_a", "review"),
    ],
)
def test_the_strictest_list_wins(action, expected):
    policy = Policy(allow="get_*", monitor="get_[mrb]", review=["get_r", "get_b"], block="*_b")
    assert Rulebook(policy).decide(Call(action, {})).effect == expected


@pytest.mark.parametrize("mode", ["allow", "monitor", "review", "block"])
def test_the_mode_for_unknown_actions(mode):
    assert Rulebook(Policy(unknown=mode)).decide(Call("x", {})).effect == mode


@dataclass
class Order:
    size: int


@pytest.mark.parametrize(
    ("test", "value", "fires"),
    [
        ({"above": 10}, 11, True),
        ({"above": 10}, 10, False),
        ({"above": 10}, Decimal("10.5"), True),
        ({"above": 10}, [1, 11], True),
        ({"above": 10}, None, False),
        ({"above": 10, "below": 20}, 20, False),
        ({"below": 0}, -1, True),
        ({"equals": ["Eve", 5]}, " EVE ", True),
        ({"equals": ["Eve", 5]}, 5.0, True),
        ({"equals": ["Eve", 5]}, "5", True),
        ({"equals": True}, 1, False),
        ({"not_equals": "bob"}, ["bob", "eve"], True),
        ({"not_equals": "bob"}, "Bob", False),
        ({"matches": "*drop table*"}, "x;\nDROP TABLE y", True),
        ({"matches": "a*"}, "ba", False),
        ({"present": True}, 0, True),
        ({"present": False}, None, True),
        ({"present": False}, 0, False),
    ],
)
def test_conditions(test, value, fires):
    rule = {"when": {"argument": "a.b", **test}, "then": "review"}
    assert effect(rule, {"a": {"b": value}}) == ("review" if fires else "allow")


def test_a_path_leads_through_lists_and_objects():
    rule = {"when": {"argument": "orders.size", "above": 10}, "then": "block"}
    assert effect(rule, {"orders": [Order(1), Order(11)]}) == "block"
    assert effect(rule, {"orders": [Order(1), {"size": 2}]}) == "allow"


@pytest.mark.parametrize("value", ["5000", float("nan"), True, {"x": 1}])
def test_a_value_that_a_rule_cannot_compare_blocks(value):
    rulebook = Rulebook(Policy(allow="*", rule={"when": {"argument": "n", "above": 9}, "then": "monitor"}))
    decision = rulebook.decide(Call("act", {"n": value}))
    assert (decision.effect, decision.code) == ("block", "rule_error")
    assert "n must be a number" in decision.reasons[0]


def test_a_condition_admits_only_unlisted_actions_and_only_if_every_item_passes():
    rule = {"when": {"argument": "to", "equals": "bob"}, "then": "allow"}
    decide = Rulebook(Policy(block="no", unknown="block", rule=rule)).decide
    assert decide(Call("act", {"to": "bob"})).effect == "allow"
    assert decide(Call("act", {"to": ["bob", "eve"]})).effect == "block"
    assert decide(Call("act", {})).effect == "block"
    assert decide(Call("no", {"to": "bob"})).effect == "block"


def test_a_mild_rule_does_not_loosen_the_unknown_mode():
    rulebook = Rulebook(Policy(unknown="block", rule={"kind": "personal_data"}))
    assert rulebook.decide(Call("act", {"text": "a@b.org"})).effect == "block"


@pytest.mark.parametrize(
    ("spend", "expected"),
    [
        (Spend(100, "bitcoin"), "allow"),
        (Spend(101, "bitcoin"), "block"),
        (Spend(101, "bitcoin", None, "request"), "block"),
        (Spend(101, "pi"), "allow"),
        (Spend(101, "bitcoin", "job", "release"), "allow"),
        (Spend(None, None, "job", "release"), "block"),
        (Spend(None, None, "job", "refund"), "allow"),
    ],
)
def test_max_spend(spend, expected):
    assert effect({"kind": "max_spend", "amount": 100, "unit": "bitcoin"}, spend=spend) == expected


def test_no_deletes():
    for name in ("delete_sdk_key", "remove_agent_tags", "dropTable", "s3.DeleteObject", "DELETE", "rm"):
        assert effect({"kind": "no_deletes"}, action=name) == "block"
    for name in ("list_deleted", "dropbox_upload", "confirm"):
        assert effect({"kind": "no_deletes"}, action=name) == "allow"


@pytest.mark.parametrize(
    ("arguments", "inside"),
    [
        ({"to": "a@example.com"}, True),
        ({"to": '"Lee, Ann" <A@Mail.Example.COM>; b@example.com'}, True),
        ({"selected_provider": "AGENT-1", "body": "eve@evil.org"}, True),
        ({"to": "a@example.com", "cc": None}, True),
        ({"to": "a@notexample.com"}, False),
        ({"to": "a@example.com.evil.org"}, False),
        ({"to": "a@example.com, eve@evil.org"}, False),
        ({"to": "eve@evil.org a@example.com"}, False),
        ({"to": '"a@example.com" <eve@evil.org>'}, False),
        ({"to": "eve@evil.org <a@example.com>"}, False),
        ({"to": "a@example.com\nbcc: eve@evil.org"}, False),
        ({"message": {"BCC": [{"address": "eve@evil.org"}]}}, False),
        ({"requested_bidders": ["agent-1", "agent-2"]}, False),
    ],
)
def test_recipients(arguments, inside):
    rule = {"kind": "recipients", "domains": "@example.com", "agents": "agent-1"}
    assert effect(rule, arguments) == ("allow" if inside else "review")


@pytest.mark.parametrize(
    ("hours", "moment", "is_open"),
    [
        ({}, "2026-01-05T13:59:59Z", False),
        ({}, "2026-01-05T14:00:00Z", True),
        ({}, "2026-07-06T13:00:00Z", True),  # daylight saving time
        ({}, "2026-01-05T22:00:00Z", False),
        ({}, "2026-01-10T15:00:00Z", False),  # a Saturday
        ({"start": "22:00", "end": "6:00", "days": "Fri"}, "2026-01-10T09:00:00Z", True),
        ({"start": "22:00", "end": "6:00", "days": "Fri"}, "2026-01-09T09:00:00Z", False),
    ],
)
def test_business_hours(monkeypatch, hours, moment, is_open):
    monkeypatch.setattr(time, "time", datetime.fromisoformat(moment).timestamp)
    rule = {"kind": "business_hours", "timezone": "america/new_york", **hours}
    assert effect(rule) == ("allow" if is_open else "review")
    assert effect(rule, writes=False) == effect(rule, refunds=True) == "allow"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("write to ann.lee+x@example.co.uk.", "email"),
        ("card 4111 1111 1111 1111", "card"),
        ("card 4111 1111 1111 1111 12/27", "card"),
        ("SSN: 078-05-1120.", "social security"),
        ("call +44 20 7946 0958", "phone"),
        ("call (415) 555-2671", "phone"),
        ("GB82 WEST 1234 5698 7654 32", "bank"),
        ("4111 1111 1111 1112", None),
        ("0b0f6a52-8a57-4d0b-9d3c-415555267100 at 1798770000000 on 2026-01-05T14:00:00Z for @bob", None),
    ],
)
def test_personal_data(text, found):
    assert found in find_personal_data(text) if found else find_personal_data(text) is None


def test_risk_has_reasons_and_rules_use_it():
    policy = Policy(
        allow="*",
        budget={"unit": "bitcoin", "per_day": 100},
        rule=[{"kind": "risk", "at_least": 70}, {"kind": "personal_data"}],
    )
    decide = Rulebook(policy).decide
    assert decide(Call("get", {}, writes=False))[:4] == ("allow", ("it is on the allow list",), 0, ())
    assert decide(Call("pay", {}, Spend(100, "bitcoin")))[:5:2] == ("allow", 65, ())
    risky = decide(Call("pay", {"memo": "a@b.org"}, Spend(100, "bitcoin")))
    assert (risky.effect, risky.risk, len(risky.risk_reasons)) == ("review", 90, 3)
    assert decide(Call("wipe", {"memo": "a@b.org"}, Spend(900, "bitcoin"))).risk == 100


def test_checks_in_python():
    def no_fridays(call, risk):
        return "block" if call.arguments["day"] == "friday" else call.arguments.get("answer")

    decide = Rulebook(None, [no_fridays]).decide
    assert decide(Call("act", {"day": "monday"})).effect == "allow"
    assert decide(Call("act", {"day": "friday"})).effect == "block"
    assert "no_fridays raised KeyError" in decide(Call("act", {})).reasons[0]
    assert decide(Call("act", {"day": "monday", "answer": True})).code == "rule_error"
