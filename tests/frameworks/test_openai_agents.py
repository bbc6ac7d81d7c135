import asyncio
import copy
import dataclasses
import json

import pytest
from agents import Agent, FunctionTool, RunContextWrapper, Runner, UserError, WebSearchTool, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.integrations import openai_agents
from tests.frameworks.suite import Suite, check_way, every_way, finish, intents, sender


class TestRunner(Suite):
    module = openai_agents

    def tool(self, function):
        return function_tool(function)

    def converse(self, tools, *calls):
        turns = [[function_call(*call, call_id=f"call{turn}")] for turn, call in enumerate(calls)]
        model = ScriptedModel([*turns, [assistant_message("done")]])
        asyncio.run(self.run(Agent("buyer", model=model, tools=tools)))
        return [
            item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"
        ]

    async def run(self, agent):
        await Runner.run(agent, "go", context="the user's own")

    def shown(self, tool):
        return tool.name, tool.description, tool.params_json_schema


class TestStreamed(TestRunner):
    async def run(self, agent):
        async for _ in Runner.run_streamed(agent, "go").stream_events():
            pass


def context(text):
    return ToolContext(None, tool_name="send", tool_call_id="1", tool_arguments=text)


def invoke(tool, given):
    text = given if isinstance(given, str) else json.dumps(given)
    return tool.on_invoke_tool(context(text), text)


def from_invoker(sent):
    async def send(context, text):
        return sender(sent)(**json.loads(text))

    return FunctionTool("send", "Send money.", {"type": "object"}, send, strict_json_schema=False)


def from_object(sent):
    class Sender:
        async def __call__(self, amount: int, to: str) -> str:
            return sender(sent)(amount, to)

    return function_tool(Sender(), name_override="send")


FUNCTIONS = {
    "function": lambda sent: function_tool(sender(sent)),
    "coroutine": lambda sent: function_tool(sender(sent, awaits=True), timeout=60),
    "object": from_object,
}
WAYS = {
    "on_invoke_tool": invoke,
    "invoke_function_tool": lambda tool, given: invoke_function_tool(
        function_tool=tool, context=context(json.dumps(given)), arguments=json.dumps(given)
    ),
    "copy": lambda tool, given: invoke(copy.copy(tool), given),
    "deepcopy": lambda tool, given: invoke(copy.deepcopy(tool), given),
    "replace": lambda tool, given: invoke(dataclasses.replace(tool, name="renamed"), given),
}


@every_way(
    (FUNCTIONS | {"invoker": from_invoker}, WAYS),
    (FUNCTIONS, {"__wrapped__": lambda tool, given: tool.__wrapped__(**given)}),
)
def test_every_way_in_passes_the_guard(guard, make, call):
    check_way(openai_agents, guard, make, call)


def test_the_guard_sees_parsed_values_and_not_the_context(guard):
    @function_tool(needs_approval=lambda context, arguments, call_id: False)
    def pay(context: RunContextWrapper, amount: int, urgent: bool) -> str:
        return context.context

    tools = openai_agents.guard_tools([pay], guard=guard, spends={"pay": None})
    assert TestRunner().converse(tools, ("pay", {"amount": 5, "urgent": True})) == ["the user's own"]
    finish(invoke(tools[0], {"amount": "5", "urgent": "yes"}))
    assert [intent["arguments"] for intent in intents(guard)] == [{"amount": 5, "urgent": True}] * 2


@pytest.mark.parametrize("text", ["{", "[1]", "null", '{"amount": NaN}'])
def test_arguments_that_the_guard_cannot_read_reach_no_body(guard, text):
    sent = []
    (tool,) = openai_agents.guard_tools([from_invoker(sent)], guard=guard, aliases={"send": "pay"})
    assert "error" in json.loads(finish(invoke(tool, text)))
    assert (sent, intents(guard)) == ([], [])


def test_a_tools_own_error_handling_is_kept(guard):
    def pay() -> str:
        raise KeyError("no funds")

    def told(on_failure):
        tools = openai_agents.guard_tools(
            [function_tool(pay, failure_error_function=on_failure)], guard=guard
        )
        return TestRunner().converse(tools, ("pay", {}))

    assert told(lambda context, error: "sorry") == ["sorry"]
    with pytest.raises(UserError):
        told(None)


def test_an_agent_as_a_tool_is_guarded(guard):
    model = ScriptedModel([[assistant_message("paid")]])
    clerk = Agent("clerk", model=model).as_tool("pay", "Pay a bill.")
    tools, call = openai_agents.guard_tools([clerk], guard=guard), ("pay", {"input": "the rent"})
    assert TestRunner().converse(tools, call) == ["paid"]
    guard.halt()
    assert "halted" in TestRunner().converse(tools, call)[0]
    assert len(model.calls) == 1


def test_a_hosted_tool_is_refused(guard):
    with pytest.raises(InvalidArgumentsError, match="cannot guard a WebSearchTool"):
        openai_agents.guard_tools([WebSearchTool()], guard=guard)
