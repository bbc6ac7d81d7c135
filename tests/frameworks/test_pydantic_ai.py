import asyncio
import copy

from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, RunContext, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from automorph_sdk.integrations import pydantic_ai
from tests.frameworks.suite import Suite, check_way, every_way, intents, sender


def converse(*calls, **tools):
    turns, told = iter(calls), []

    def respond(messages, info):
        told.extend(str(part.content) for part in messages[-1].parts if hasattr(part, "tool_call_id"))
        call = next(turns, None)
        return ModelResponse([ToolCallPart(*call, f"call{len(told)}") if call else TextPart("done")])

    asyncio.run(Agent(FunctionModel(respond), **tools).run("go", deps="the user's own"))
    return told


class TestAgent(Suite):
    module = pydantic_ai

    def tool(self, function):
        return Tool(function)

    def converse(self, tools, *calls):
        return converse(*calls, tools=tools)

    def shown(self, tool):
        return tool.tool_def.name, tool.tool_def.description, tool.tool_def.parameters_json_schema


KINDS = {
    "bare": sender,
    "function": lambda sent: Tool(sender(sent), timeout=60),
    "coroutine": lambda sent: Tool(sender(sent, awaits=True)),
    "from_schema": lambda sent: Tool.from_schema(
        lambda **given: sender(sent)(**given), "send", "Send money.", {"type": "object"}
    ),
}
WAYS = {
    "function": lambda tool, given: tool.function(**given),
    "schema_function": lambda tool, given: tool.function_schema.function(**given),
    "schema_call": lambda tool, given: tool.function_schema.call(given, None),
    "copy": lambda tool, given: converse(("send", given), tools=[copy.copy(tool)]),
    "deepcopy": lambda tool, given: converse(("send", given), tools=[copy.deepcopy(tool)]),
    "toolset": lambda tool, given: converse(
        ("a_send", given), toolsets=[FunctionToolset([tool]).prefixed("a")]
    ),
}


@every_way((KINDS, WAYS))
def test_every_way_in_passes_the_guard(guard, make, call):
    check_way(pydantic_ai, guard, make, call)


def test_the_guard_sees_parsed_values_and_not_the_context(guard):
    class Order(BaseModel):
        amount: int

    def pay(context: RunContext[str], order: Order) -> str:
        return context.deps

    tools = pydantic_ai.guard_tools(
        [pay], guard=guard, spends={"pay": lambda order: (order.amount, "bitcoin")}
    )
    assert converse(("pay", {"amount": "5"}), tools=tools) == ["the user's own"]
    assert [(intent["arguments"], intent["spend"]["amount"]) for intent in intents(guard)] == [
        ({"order": {"amount": 5}}, 5)
    ]
