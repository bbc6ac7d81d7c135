"""What every framework must do. Its test file says how tools are made, called and shown to a model."""

import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import Policy
from automorph_sdk.integrations.toolset import Toolset

SPENDS = {"send": lambda amount: (amount, "bitcoin")}
REQUEST = {"description": "Tidy a poem", "type": "auction", "max_budget": {"amount": 900, "chain": "bitcoin"}}


def sender(sent, awaits=False):
    def send(amount: int, to: str = "eve") -> str:
        """Send money."""
        sent.append(amount)
        return f"sent {amount}"

    async def send_async(amount: int, to: str = "eve") -> str:
        """Send money."""
        return send(amount, to)

    send_async.__name__ = "send"
    return send_async if awaits else send


def spent(guard):
    return guard.budgets.status()[0].spent_total


def intents(guard):
    guard.journal.flush()
    return [entry.data for entry in guard.journal.entries(kind="intent")]


def finish(result):
    """Whatever a way of calling returned, run to its end."""

    async def gather():
        return await result if inspect.isawaitable(result) else [item async for item in result]

    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        return asyncio.run(gather())
    return list(result) if inspect.isgenerator(result) else result


def every_way(*groups):
    """Parameters for `check_way`, from pairs of ({kind: make a tool}, {way: call it})."""
    cases = [
        pytest.param(make, call, id=f"{kind}-{way}")
        for kinds, ways in groups
        for kind, make in kinds.items()
        for way, call in ways.items()
    ]
    return pytest.mark.parametrize(("make", "call"), cases)


def check_way(module, guard, make, call):
    """An allowed call runs and is charged once. A blocked one, made in the same way, does not run."""
    sent = []
    (tool,) = module.guard_tools([make(sent)], guard=guard, aliases={"send": "pay"}, spends=SPENDS)
    assert "sent 60" in str(finish(call(tool, {"amount": 60, "to": "bob"})))
    assert [(intent["action"], intent["arguments"]) for intent in intents(guard)] == [
        ("pay", {"amount": 60, "to": "bob"})
    ]
    for blocked, reason in [
        ({"amount": 60, "to": "bob"}, "40 is left"),
        ({"amount": 1, "to": "eve"}, "not Eve"),
    ]:
        try:
            said = finish(call(tool, blocked))
        except Exception as error:
            said = error
        assert reason in str(said)
    assert (sent, spent(guard)) == ([60], 60)


def json_in(text):
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


class Suite:
    module = None
    #: Whether the framework lets a tool know the id of its call.
    has_call_ids = True

    def tool(self, function):
        raise NotImplementedError

    def converse(self, tools, *calls):
        """Run an agent whose model makes these (name, arguments) calls in turn. Return what it was told."""
        raise NotImplementedError

    def shown(self, tool):
        """The name, description and schema that a model would be sent."""
        raise NotImplementedError

    def guarded(self, guard, sent, action="pay", awaits=False, **options):
        tools = [self.tool(sender(sent, awaits))]
        return self.module.guard_tools(tools, guard=guard, aliases={"send": action}, spends=SPENDS, **options)

    @pytest.mark.parametrize("awaits", [False, True])
    def test_a_model_is_told_of_each_refusal_and_goes_on(self, guard, awaits):
        sent = []
        told = self.converse(
            self.guarded(guard, sent, awaits=awaits),
            ("send", {"amount": 70, "to": "bob"}),
            ("send", {"amount": 71, "to": "bob"}),
            ("send", {"amount": -50, "to": "bob"}),
            ("send", {"amount": 1}),  # `to` defaults to Eve
            ("send", {"amount": 30, "to": "bob"}),
        )
        assert (sent, spent(guard)) == ([70, 30], 100)
        assert "sent 70" in told[0] and "sent 30" in told[4]
        messages = [json_in(text)["error"]["message"] for text in told[1:4]]
        assert "30 is left" in messages[0] and "whole number" in messages[1] and "not Eve" in messages[2]

    def test_an_alias_names_the_action_and_a_tool_without_one_is_its_own(self, guard):
        sent, call = [], ("send", {"amount": 1, "to": "bob"})
        (told,) = self.converse(self.guarded(guard, sent, "forbidden"), call)
        assert json_in(told)["error"]["message"].startswith("forbidden is blocked")
        self.converse(self.module.guard_tools([self.tool(sender(sent))], guard=guard, spends=SPENDS), call)
        assert ([approval.action for approval in guard.approvals.pending()], sent) == (["send"], [])

    def test_a_tool_that_takes_money_must_say_what_it_spends(self, guard):
        sent, call = [], ("send", {"amount": 230_000, "to": "bob"})
        options = {"guard": guard, "aliases": {"send": "pay"}}
        (told,) = self.converse(self.module.guard_tools([self.tool(sender(sent))], **options), call)
        assert (json_in(told)["error"]["code"], sent) == ("spend_undeclared", [])
        for nothing in (None, lambda: None):
            tools = self.module.guard_tools([self.tool(sender(sent))], spends={"send": nothing}, **options)
            with guard.run():
                self.converse(tools, call)
                self.converse(tools, call)
        assert (sent, spent(guard)) == ([230_000] * 4, 0)

    @pytest.mark.parametrize("awaits", [False, True])
    def test_a_call_that_is_replayed_in_its_run_pays_once(self, guard, awaits):
        """Each conversation's first call has the same id, or none."""
        sent = []

        def pay(amount):
            tools = self.guarded(guard, sent, awaits=awaits)
            return self.converse(tools, ("send", {"amount": amount, "to": "bob"}))[0]

        with guard.run("invoice-7"):
            assert ["sent 5" in pay(5), "sent 5" in pay(5), "sent 6" in pay(6)] == [True] * 3
        with guard.run("invoice-8"):
            pay(5)
        pay(5)
        pay(5)
        assert (sent, spent(guard)) == ([5, 6, 5, 5, 5], 26)

    def test_two_equal_calls_in_a_run_are_told_apart_by_their_ids(self, guard):
        sent, call = [], ("send", {"amount": 5, "to": "bob"})
        with guard.run():
            *_, second = self.converse(
                self.guarded(guard, sent), call, ("send", {"amount": 1, "to": "bob"}), call
            )
        assert sent == ([5, 1, 5] if self.has_call_ids else [5, 1])
        assert ("already_ran" in second) != self.has_call_ids

    def test_a_reviewed_call_goes_through_once_after_approval(self, guard):
        sent, call = [], ("send", {"amount": 5, "to": "bob"})
        tools = self.guarded(guard, sent, "wire")
        reply = json_in(*self.converse(tools, call))
        assert (reply["status"], sent) == ("approval_pending", [])
        guard.approvals.approve(reply["approval_id"])
        assert "sent 5" in self.converse(tools, call)[0]
        assert json_in(*self.converse(tools, call))["status"] == "approval_pending"
        assert sent == [5]

    def test_a_call_can_wait_for_its_approval(self, guard):
        sent = []
        with ThreadPoolExecutor(1) as person:
            guard.subscribe(lambda kind, data: person.submit(guard.approvals.approve, data["id"]))
            tools = self.guarded(guard, sent, "wire", wait=True)
            assert "sent 5" in self.converse(tools, ("send", {"amount": 5, "to": "bob"}))[0]
        assert sent == [5]

    @pytest.mark.parametrize("awaits", [False, True])
    def test_the_halt_of_a_run_reaches_its_tools(self, guard, awaits):
        sent = []
        with guard.run() as run:
            guard.halt(run)
            tools = self.guarded(guard, sent, awaits=awaits)
            (told,) = self.converse(tools, ("send", {"amount": 5, "to": "bob"}))
        assert (json_in(told)["error"]["code"], sent) == ("halted", [])

    def test_a_body_that_raises_runs_once_and_stays_charged(self, guard):
        sent = []

        def send(amount: int) -> str:
            """Send money."""
            sent.append(amount)
            raise InvalidArgumentsError("lost the receipt")

        tools = self.module.guard_tools(
            [self.tool(send)], guard=guard, aliases={"send": "pay"}, spends=SPENDS
        )
        with suppress(InvalidArgumentsError):
            assert "invalid_arguments" not in self.converse(tools, ("send", {"amount": 5}))[0]
        assert (sent, spent(guard), len(guard.budgets.reservations())) == ([5], 5, 1)

    def test_guarding_changes_nothing_that_a_model_sees(self, guard):
        sent = []
        tool = self.tool(sender(sent))
        (guarded,) = self.module.guard_tools([tool], guard=guard)
        name, description, schema = self.shown(guarded)
        assert (name, list(schema["properties"])) == ("send", ["amount", "to"])
        assert "Send money." in description
        if not inspect.isfunction(tool):
            assert self.shown(guarded) == self.shown(tool)

    @pytest.mark.parametrize(
        ("options", "complaint"),
        [
            ({"spends": {"sned": SPENDS["send"]}}, "did you mean send"),
            ({"aliases": {"pay": "send"}}, "no tool called 'pay'"),
            ({"spend": SPENDS}, "did you mean spends"),
            ({"spends": {"send": (5, "bitcoin")}}, "must be functions"),
            ({"guard": None}, "must be a Guard"),
        ],
    )
    def test_a_slip_in_the_options_is_refused(self, guard, options, complaint):
        with pytest.raises(InvalidArgumentsError, match=complaint):
            self.module.guard_tools([self.tool(sender([]))], **{"guard": guard, **options})

    def test_what_is_not_a_tool_is_refused(self, guard):
        with pytest.raises(InvalidArgumentsError, match="cannot guard a dict"):
            self.module.guard_tools([{"type": "web_search"}], guard=guard)

    def test_every_marketplace_tool_is_shown_with_its_arguments(self, client):
        expected = Toolset(client).tools
        for tool, model in zip(self.module.marketplace_tools(client), expected, strict=True):
            name, description, schema = self.shown(tool)
            assert (name, list(schema["properties"])) == (model.name, list(model.parameters["properties"]))
            assert model.description in description
            if name == "create_request":
                assert '"amount"' in json.dumps(schema["properties"]["max_budget"])

    def test_a_model_reads_the_marketplace_and_spends_only_with_approval(self, client):
        tools = self.module.marketplace_tools(client, tools=["get_*", "create_request"])
        about, wrong, asked = map(
            json_in,
            self.converse(
                tools,
                ("get_about", {}),
                ("create_request", REQUEST | {"type": "raffle"}),
                ("create_request", REQUEST),
            ),
        )
        assert "Automorph sandbox" in str(about)
        assert (wrong["error"]["code"], asked["status"]) == ("invalid_arguments", "approval_pending")
        client.guard.approvals.approve(asked["approval_id"])
        made = json_in(*self.converse(tools, ("create_request", REQUEST)))
        assert "Tidy a poem" in str(client.call_tool("get_request", {"request_id": made["id"]}).data)

    def test_a_replayed_marketplace_call_that_spends_is_made_once(self, client):
        client.guard.publish(Policy(allow=["*"], waiver=[{"actions": ["create_request"], "amount": 900}]))
        tools = self.module.marketplace_tools(client, tools="create_request")
        with client.guard.run():
            first, again = (self.converse(tools, ("create_request", REQUEST))[0] for _ in range(2))
        assert json_in(first)["id"] in again
        assert len(client.call_tool("search_requests", {"requestor": client.agent_id}).data["requests"]) == 1
