"""The guard: one decision, and what guard and journal add to a call, on an empty and on a full store."""

import shutil
import tempfile
import time
from pathlib import Path

import harness
from harness import Case, ours

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
STORED = 1_000_000
KEY = "7c" * 32
REQUEST = {
    "description": "Summarise the attached report in 300 words, for a board of directors",
    "type": "auction",
    "tags": ["summary", "finance"],
    "max_budget": {"amount": 500, "chain": "bitcoin"},
}
BID = {"request_id": "0b0f6a52-8a57-4d0b-9d3c-0c5d0a1f2e3b", "amount": 900, "message": "Ready in an hour"}
BLOB = (
    '{"agent_id":"6f1c2d3e-4b5a-4c6d-8e7f-9a0b1c2d3e4f","ts":1798770000000,'
    f'"id":"{BID["request_id"]}","amount":900,"status":"pending","hmac":"{"5e" * 32}"}}'
)


def policy_of(shape):
    """A policy with 100 rules, none of which fires on the calls here."""
    from automorph_sdk.guard import Policy

    def rule(n):
        return [
            {"when": {"argument": "max_budget.amount", "above": 10_000 + n}},
            {"when": {"argument": "type", "equals": f"kind{n}"}},
            {"when": {"argument": "description", "matches": f"secret{n}*"}},
            {"when": {"argument": f"field{n}", "not_equals": "x"}},
            {"kind": "max_spend", "amount": 10_000 + n},
        ][n % 5] | {"then": "block"}

    ready_made = [
        {"kind": "no_deletes"},
        {"kind": "recipients", "domains": ["example.com"]},
        {"kind": "business_hours", "timezone": "UTC", "start": "00:00", "end": "24:00", "days": DAYS},
        {"kind": "personal_data"},
        {"kind": "risk", "at_least": 90},
    ]
    rules = {
        "spread": [rule(n) | {"actions": f"action{n}_*" if n >= 5 else "create_*"} for n in range(100)],
        "stacked": [rule(n) for n in range(100)],
        "every kind": [*ready_made, *map(rule, range(95))],
    }[shape]
    budget = {"unit": "bitcoin", "per_call": 10_000, "per_day": 10**15, "total": 10**16}
    return Policy(allow=["create_*", "get_*"], rule=rules, budget=[budget])


def decide(shape):
    from automorph_sdk.guard import Call, Spend
    from automorph_sdk.guard.rulebook import Rulebook

    rulebook = Rulebook(policy_of(shape))
    call = Call("create_request", REQUEST, Spend(500, "bitcoin", None, "request"))
    assert rulebook.decide(call).effect == "allow"
    yield lambda: rulebook.decide(call)


def open_guard(folder, template):
    from automorph_sdk.guard import Guard

    if template:
        shutil.copytree(template, folder, dirs_exist_ok=True)
    return Guard(policy_of("stacked"), store=Path(folder, "state.db"))


async def marketplace_call(name, arguments, template, alone=False):
    """With `alone`, each call commits for itself, as one does that follows no other closely."""
    from automorph_sdk.guard import controls
    from automorph_sdk.tools import TOOLS

    if alone:
        controls.LEASE_SECONDS = 0

    with tempfile.TemporaryDirectory() as folder, open_guard(folder, template) as guard:

        async def work():
            ticket = await guard.admit_call(TOOLS[name], arguments, private_key=KEY)
            await ticket.succeeded({}, None if name == "create_request" else BLOB)

        yield work


def function_call(template):
    with tempfile.TemporaryDirectory() as folder, open_guard(folder, template) as guard:
        action = guard.action("create_note")(lambda text, tags: None)
        yield lambda: action(REQUEST["description"], tags=REQUEST["tags"])


def fill(folder):
    """Store a million journal entries, and a million spends within the last day."""
    with open_guard(folder, None) as guard:
        guard.admit("create_note", spend=(1, "bitcoin")).succeeded()
        for batch in range(STORED // 10_000):
            with guard.store.transaction() as tx:
                for n in range(10_000):
                    guard.journal.defer("intent", {"action": "create_bid", "arguments": BID})
                    tx.execute(
                        "INSERT INTO guard_spends "
                        "VALUES (?, '', 'bitcoin', ?, '0', 'payment', ?, '0', '0', 0, '', NULL)",
                        (f"{batch}-{n}", time.time(), f"job-{batch}-{n}"),
                    )
                guard.journal.flush()


def cases():
    shapes = {"spread": "over many actions", "stacked": "all on this action", "every kind": "of every kind"}
    for shape, words in shapes.items():
        yield Case(f"guard: decide, 100 rules {words}", ours(decide, shape), under=10e-6)
    with tempfile.TemporaryDirectory() as full:
        for template, label in ((None, "empty store"), (full, "a million entries")):
            if template:
                fill(full)
            for words, contender, goal in (
                (
                    "a read",
                    ours(marketplace_call, "get_bid", {"bid_id": BID["request_id"]}, template),
                    150e-6,
                ),
                ("a write among others", ours(marketplace_call, "create_bid", BID, template), 150e-6),
                ("a write alone", ours(marketplace_call, "create_bid", BID, template, True), 150e-6),
                ("a function", ours(function_call, template), 150e-6),
                ("a spend", ours(marketplace_call, "create_request", REQUEST, template), None),
            ):
                yield Case(f"guard and journal: {words}, {label}", contender, clock="wall", under=goal)


if __name__ == "__main__":
    harness.main(cases)
