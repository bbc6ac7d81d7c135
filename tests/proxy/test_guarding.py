"""Each call through the proxy is an action of the guard's."""

import json
from decimal import Decimal
from hashlib import sha256

import pytest

from automorph_sdk import InvalidArgumentsError, PolicyBlockError, generate_key_pair
from automorph_sdk.actions.catalogue import KNOWN_ACTIONS
from automorph_sdk.guard import Guard, Policy
from automorph_sdk.integrations.proxy.declaring import declare
from tests.support.cli import automorph, automorph_json
from tests.support.waiting import wait_until

LOOK = {"name": "look", "annotations": {"readOnlyHint": True}}
TOKEN = "ghp_" + "a1B2" * 9
SHOP = """
allow = ["*"]
[[budget]]
unit = "usd"
total = 100
[[spend]]
actions = ["buy"]
argument = "order.total"
unit = "usd"
[[spend]]
actions = ["shop.quote"]
amount = 0
"""


def test_lists_rules_and_approvals_apply_and_are_journalled(server, proxy, guard, set_policy):
    server.offer("read", "wipe", "send", "other")
    set_policy("""
        allow = ["read", "elsewhere.other"]
        block = ["shop.wipe"]
        review = ["send"]
        unknown = "block"
        rule = [{actions = ["read"], when = {argument = "path", matches = "/etc/*"}, then = "block"}]
    """)
    host = proxy().greet()
    assert [host.outcome(name) for name in ("read", "wipe", "other", "absent")] == [
        "ran", "policy_block", "policy_block", "unknown_tool",
    ]  # fmt: skip
    assert host.outcome("read", path="/etc/passwd") == "policy_block"
    pending = host.call("send", to="ann", text="x" * 20_000)
    approval = guard.approvals.approve(pending["approval_id"])
    assert (approval.action, approval.arguments) == ("shop.send", {"to": "ann", "text": "x" * 20_000})
    assert host.outcome("send", to="eve", text="x" * 20_000) == "approval_pending"
    assert [host.outcome("send", to="ann", text="x" * 20_000) for _ in range(2)] == [
        "ran",
        "approval_pending",
    ]
    assert host.outcome("read", text="x" * 20_000) == "ran"
    assert (host.leave(), server.ran()) == (0, ["read", "send", "read"])
    intents = [entry.data for entry in guard.journal.entries(kind="intent")]
    assert [intent["action"] for intent in intents] == ["shop.read", "shop.send", "shop.read"]
    assert intents[2]["arguments"]["text"]["bytes"] == 20_000
    assert [entry.data["status"] for entry in guard.journal.entries(kind="outcome")] == ["ok"] * 3
    assert len(list(guard.journal.entries(kind="decision"))) == 4


def test_a_halt_stops_all_but_the_reads_of_a_trusted_server(server, proxy, guard, set_policy):
    server.offer(LOOK, "write", "get_about", "refund_escrow")
    host = proxy().greet()
    guard.halt()
    assert {host.outcome(name) for name in ("look", "write", "get_about", "refund_escrow")} == {"halted"}
    set_policy('allow = ["*"]\nserver = [{name = "elsewhere", trust_read_only = true}]')
    assert host.outcome("look") == "halted"
    set_policy('allow = ["*"]\nserver = [{name = "shop", trust_read_only = true}]')
    assert (host.outcome("look"), host.outcome("write")) == ("ran", "halted")
    assert host.outcome("look", query=TOKEN) == "credential"
    guard.resume()
    assert (host.outcome("write"), server.ran()) == ("ran", ["look", "write"])


def test_a_call_after_an_edit_of_the_policy_is_journalled_once(server, proxy, guard, set_policy):
    server.offer("work")
    host = proxy().greet()
    for policy, outcome in (
        ('allow = ["work"]', "ran"),
        ('block = ["work"]', "policy_block"),
        ("allow = [", "bad_policy"),
    ):
        set_policy(policy)
        assert host.outcome("work") == outcome
    assert host.leave() == 0
    kinds = [entry.kind for entry in guard.journal.entries() if entry.data.get("action") == "shop.work"]
    assert kinds == ["intent", "outcome", "decision", "decision"]


def test_no_name_gives_a_privilege():
    policy = Policy(unknown="block", allow=["bank.balance", "shop.admin.list"], block=["admin.drop"])
    with Guard(policy, ":memory:") as guard:

        def effect(server, tool):
            return guard.check(declare(policy, server, {"name": tool}, {})[0]).effect

        assert {effect("shop", name) for name in (*KNOWN_ACTIONS, "bank.balance")} == {"block"}
        assert effect("bank", "balance") == effect("shop", "admin.list") == "allow"
        guard.publish(Policy(allow=["*"], block=["admin.drop"], rule={"kind": "no_deletes"}))
        assert (effect("shop", "admin.drop"), effect("drop", "list")) == ("block", "allow")


def test_a_long_text_is_searched_like_any_and_journalled_by_its_digest(server, proxy, guard):
    server.offer("post")
    host, text = proxy().greet(), "Zürich, in prose. " * 20_000
    assert host.outcome("post", pages=[{"text": text}], title="Notes") == "ran"
    assert host.outcome("post", pages=[{"text": f"{text} {TOKEN}"}]) == "credential"
    assert host.outcome("post", pages=[{"text": text}], title=TOKEN) == "credential"
    assert (host.leave(), server.ran()) == (0, ["post"])
    digest = {"bytes": len(text.encode()), "sha256": sha256(text.encode()).hexdigest()}
    journalled = [entry.data["arguments"] for entry in guard.journal.entries() if "arguments" in entry.data]
    assert journalled == [{"pages": [{"text": digest}], "title": "Notes"}, "[withheld]", "[withheld]"]


def test_keys_and_credentials_never_reach_the_server_or_the_journal(server, proxy, guard, profile):
    key = generate_key_pair()["privateKey"]
    profile.reserve_key(key)
    server.offer("post")
    host = proxy().greet()
    assert host.outcome("post", notes=[{"text": f"my key is {key.upper()}"}]) == "private_key"
    assert host.outcome("post", text=f"use {TOKEN} to push") == "credential"
    escaped = "".join(f"\\u{ord(each):04x}" for each in key)
    host.send(
        f'{{"id": 99, "method": "tools/call", "params": {{"name": "post", "_meta": {{"a": "{escaped}"}}}}}}'
    )
    assert host.data(host.read(id=99))["error"]["code"] == "private_key"
    assert (host.leave(), server.ran()) == (0, [])
    record = json.dumps([entry.data for entry in guard.journal.entries()]).lower()
    assert "private_key" in record and key not in record and TOKEN.lower() not in record


def test_budgets_count_the_argument_that_the_policy_names(server, proxy, guard, set_policy):
    server.offer("buy", "quote", "tip")
    set_policy(SHOP)
    host = proxy().greet()
    assert host.outcome("buy", order={"total": 59.9}) == host.outcome("buy", order={"total": "0.10"}) == "ran"
    assert host.outcome("buy", order={"total": 41}) == "over_budget"
    assert (host.outcome("buy"), host.outcome("quote", price=500)) == ("unknown_amount", "ran")
    assert "[[spend]]" in host.call("tip", amount=5)["error"]["hint"]
    assert "error" in host.request(
        "tools/call", name="buy", arguments={"order": {"total": 40}, "error": -32602}
    )
    assert host.outcome("buy", order={"total": 30}, fail=True) == "ran"  # It may have spent before it failed.
    assert host.outcome("buy", order={"total": 11}) == "over_budget"
    assert [reservation.action for reservation in guard.budgets.reservations()] == ["shop.buy"]
    set_policy(
        SHOP.replace("total = 100", 'total = 100\n[[budget]]\nunit = "usd"\nactions = ["buy"]\nper_call = 2')
    )
    assert host.outcome("buy", order={"total": 3}) == "over_budget"
    checked = automorph_json("policy", "check", "shop.buy", "order.total=3", code=9)
    assert checked["code"] == "over_budget"


@pytest.mark.parametrize(
    ("total", "amount"),
    [
        (5, 5), (0.1 + 0.2, Decimal("0.3")), ("12.50", Decimal("12.5")),
        ([0.1, 0.2], Decimal("0.3")), (-1, None), (True, None),
        ("5.000", None), ("1e3", None), ("$5", None), ({"usd": 5}, None), ([], None), (None, None),
    ],
)  # fmt: skip
def test_an_amount_is_read_exactly_or_the_call_is_refused(total, amount):
    call = (Policy.from_toml(SHOP), "shop", {"name": "buy"}, {"order": {"total": total}})
    if amount is None:
        with pytest.raises(PolicyBlockError, match=r"order\.total"):
            declare(*call)
    else:
        assert declare(*call)[1]["spend"] == (amount, "usd")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"spend": {"actions": "buy", "argument": "total"}}, "give the unit"),
        ({"spend": {"actions": "buy", "unit": "usd"}}, "either argument or amount"),
        ({"server": {"name": "a.b"}}, "a server's name"),
        ({"server": [{"name": "a"}, {"name": "A"}]}, "same name"),
    ],
)
def test_a_table_that_cannot_work_is_refused(fields, problem):
    with pytest.raises(InvalidArgumentsError, match=problem):
        Policy(**fields)


def test_a_policy_without_the_new_tables_is_stored_as_before():
    assert not {"server", "spend"} & Policy().to_stored().keys()
    assert Policy.from_stored(Policy.from_toml(SHOP).to_stored()) == Policy.from_toml(SHOP)


def test_a_failed_call_says_what_stays_reserved(server, proxy, guard, set_policy):
    server.offer("buy", "quote")
    set_policy(SHOP)
    host = proxy().greet()

    def answer(name, **more):
        return host.request("tools/call", name=name, arguments={"order": {"total": 20}, **more})

    _, note = answer("buy", fail=True)["result"]["content"]
    (reservation,) = guard.budgets.reservations()
    assert "20 usd stays reserved" in note["text"] and f"budget free {reservation.id}" in note["text"]
    assert "stays reserved" in answer("buy", error=-32603)["error"]["message"]
    assert answer("buy", error=-32602)["error"]["message"] == "no"
    assert len(answer("quote", fail=True)["result"]["content"]) == 1
    assert host.leave() == 0 and host.process.stderr.read().count("stays reserved") == 2
    assert "calls in doubt\n" in automorph("budget").stdout


def test_the_person_is_asked_in_the_host(server, proxy, guard, set_policy):
    server.offer("send")
    set_policy('review = ["*"]')
    host = proxy("--ask-in-host").greet(elicitation={})

    def answered(action, to):
        call = host.start("tools/call", name="send", arguments={"to": to})
        question = host.read(method="elicitation/create")
        assert f"Its to: {to}" in question["params"]["message"]
        host.send({"id": question["id"], "result": {"action": action}})
        return host.data(host.read(id=call))

    assert answered("accept", "ann") == {"to": "ann"}
    assert answered("decline", "bob")["error"]["code"] == "approval_denied"
    assert answered("cancel", "cat")["status"] == "approval_pending"
    call = host.start("tools/call", name="send", arguments={"to": "dan"})
    question = host.read(method="elicitation/create")
    host.send({"method": "notifications/cancelled", "params": {"requestId": call}})
    assert host.read(method="notifications/cancelled")["params"]["requestId"] == question["id"]
    host.greet()  # as a host that cannot ask
    assert (host.outcome("send", to="eve"), server.ran()) == ("approval_pending", ["send"])


def test_no_other_spelling_of_a_call_passes_the_guard(server, proxy, set_policy):
    server.offer("wipe", "read")
    set_policy('allow = ["read"]\nblock = ["wipe"]')
    host, wipe = proxy().greet(), {"method": "tools/call", "params": {"name": "wipe"}}
    host.send(wipe)
    assert "needs an id" in host.read(id=None)["error"]["message"]
    host.send(json.dumps([{"id": 50, **wipe}]))
    assert host.read(id=50)["result"]["isError"]
    host.send('{"id": 51, "method": "tools/call", "params": {"name": "wipe", "name": "read"}}')
    assert not host.read(id=51)["result"]["isError"]
    assert "policy_block" in host.request("tools/call", name="wipe", task={})["error"]["message"]
    wait_until(server.ran)
    assert "wipe" not in (server.folder / "received.jsonl").read_text()
