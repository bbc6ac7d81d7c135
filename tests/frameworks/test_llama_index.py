import asyncio
import copy

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.tools import BaseTool, FunctionTool, QueryEngineTool, ToolOutput
from llama_index.core.tools.calling import acall_tool, call_tool
from llama_index.core.workflow import Context

from automorph_sdk.errors import GuardError
from automorph_sdk.integrations import llama_index
from tests.frameworks.suite import Suite, check_way, every_way, intents, sender


class TestAgent(Suite):
    module = llama_index
    has_call_ids = False

    def tool(self, function):
        return FunctionTool.from_defaults(function)

    def converse(self, tools, *calls):
        turns, told = enumerate(calls), []

        def respond(messages, **options):
            told[:] = [message.content for message in messages if message.role == "tool"]
            for turn, (name, given) in turns:
                block = ToolCallBlock(tool_call_id=f"call{turn}", tool_name=name, tool_kwargs=given)
                return ChatMessage(role="assistant", blocks=[block])
            return ChatMessage(role="assistant", content="done")

        async def run():
            model = MockFunctionCallingLLM(response_generator=respond, is_chat_model=True)
            await FunctionAgent(llm=model, tools=tools).run("go")

        asyncio.run(run())
        return told

    def shown(self, tool):
        function = tool.metadata.to_openai_tool()["function"]
        return function["name"], function["description"], function["parameters"]


def from_class(sent):
    class Send(BaseTool):
        metadata = FunctionTool.from_defaults(sender(sent)).metadata

        def __call__(self, amount, to):
            return ToolOutput("send", sender(sent)(amount, to), raw_input={})

    return Send()


class Subclass(FunctionTool):
    async def acall(self, *args, **kwargs):
        return self.call(*args, **kwargs)


KINDS = {
    "bare": sender,
    "function": lambda sent: FunctionTool.from_defaults(sender(sent)),
    "coroutine": lambda sent: FunctionTool.from_defaults(async_fn=sender(sent, awaits=True)),
    "subclass": lambda sent: Subclass.from_defaults(sender(sent)),
    "class": from_class,
}
WAYS = {
    "__call__": lambda tool, given: tool(**given),
    "positional": lambda tool, given: tool(*given.values()),
    "call": lambda tool, given: tool.call(**given),
    "acall": lambda tool, given: tool.acall(**given),
    "fn": lambda tool, given: tool.fn(**given),
    "async_fn": lambda tool, given: tool.async_fn(**given),
    "real_fn": lambda tool, given: tool.real_fn(**given),
    "call_tool": call_tool,
    "acall_tool": acall_tool,
    "copy": lambda tool, given: copy.copy(tool)(**given),
    "deepcopy": lambda tool, given: copy.deepcopy(tool)(**given),
}


@every_way((KINDS, WAYS))
def test_every_way_in_passes_the_guard(guard, make, call):
    check_way(llama_index, guard, make, call)


def test_the_context_fixed_arguments_and_callback_are_kept(guard):
    async def pay(ctx: Context, amount: int, bank: str) -> str:
        return f"{isinstance(ctx, Context)} {bank}"

    tool = FunctionTool.from_defaults(pay, partial_params={"bank": "first"}, callback=str.upper)
    tools = llama_index.guard_tools([tool], guard=guard, spends={"pay": None})
    assert TestAgent().converse(tools, ("pay", {"amount": 5})) == ["TRUE FIRST"]
    assert intents(guard)[0]["arguments"] == {"amount": 5, "bank": "first"}


async def test_each_of_two_functions_is_judged_by_its_own_defaults(guard):
    sent = []
    tool = FunctionTool.from_defaults(lambda amount, to="bob": "", "pay", async_fn=sender(sent, awaits=True))
    with pytest.raises(GuardError, match="not Eve"):
        await llama_index.guard_tools([tool], guard=guard)[0].acall(amount=1)
    assert sent == []


def test_a_query_engine_is_guarded(guard):
    asked = []

    class Engine(CustomQueryEngine):
        def custom_query(self, query_str):
            asked.append(query_str)
            return "forty-two"

    tools = llama_index.guard_tools([QueryEngineTool.from_defaults(Engine(), "pay")], guard=guard)
    assert TestAgent().converse(tools, ("pay", {"input": "why"})) == ["forty-two"]
    guard.halt()
    assert "halted" in TestAgent().converse(tools, ("pay", {"input": "how"}))[0]
    assert asked == ["why"]
