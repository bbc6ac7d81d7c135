import asyncio
import copy
import functools
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.runnables import ConfigurableField, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import InjectedState

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.integrations import langchain
from tests.frameworks.chat_model import scripted
from tests.frameworks.suite import SPENDS, Suite, check_way, every_way, intents, json_in, sender


class TestSync(Suite):
    module = langchain

    def tool(self, function):
        return tool(function)

    def converse(self, tools, *calls):
        agent, start = create_agent(scripted(*calls), tools), {"messages": ["go"]}
        state = asyncio.run(agent.ainvoke(start)) if self.awaits(tools) else agent.invoke(start)
        return [message.content for message in state["messages"] if message.type == "tool"]

    def awaits(self, tools):
        return not tools[0].func

    def shown(self, tool):
        function = convert_to_openai_tool(tool)["function"]
        return function["name"], function["description"], function["parameters"]


class TestAsync(TestSync):
    def awaits(self, tools):
        return True


class Send(BaseTool):
    name: str = "send"
    description: str = "Send money."
    body: Any

    def _run(self, amount: int, to: str, config: RunnableConfig = None, run_manager=None) -> str:
        return self.body(amount, to)


class SendBothWays(Send):
    async def _arun(self, amount: int, to: str) -> str:
        return self._run(amount, to)


def as_call(arguments):
    return {"type": "tool_call", "name": "send", "args": arguments, "id": "1"}


FUNCTIONS = {
    "function": lambda sent: tool(sender(sent)),
    "bare": sender,
    "json_schema": lambda sent: StructuredTool(
        name="send", args_schema={"type": "object"}, func=lambda **given: sender(sent)(**given)
    ),
}
COROUTINES = {
    "coroutine": lambda sent: tool(sender(sent, awaits=True)),
    "both": lambda sent: StructuredTool.from_function(sender(sent), sender(sent, awaits=True)),
}
CLASSES = {
    "class": lambda sent: Send(body=sender(sent)),
    "async_class": lambda sent: SendBothWays(body=sender(sent)),
}
RUNNABLE = {
    "runnable": lambda sent: RunnableLambda(lambda order: sender(sent)(**order)).as_tool(
        name="send", arg_types={"amount": int, "to": str}
    )
}
BLOCKING = {
    "invoke": lambda tool, given: tool.invoke(given),
    "tool_call": lambda tool, given: tool.invoke(as_call(given)),
    "run": lambda tool, given: tool.run(given),
    "_run": lambda tool, given: tool._run(**given, config={}),
    "batch": lambda tool, given: tool.batch([given]),
    "batch_as_completed": lambda tool, given: tool.batch_as_completed([given]),
    "stream": lambda tool, given: tool.stream(given),
    "transform": lambda tool, given: tool.transform(iter([given])),
    "pipe": lambda tool, given: (RunnableLambda(dict) | tool).invoke(given),
    "map": lambda tool, given: tool.map().invoke([given]),
    "bind": lambda tool, given: tool.bind().with_config(tags=["x"]).invoke(given),
    "with_retry": lambda tool, given: tool.with_retry().invoke(given),
    "configurable": lambda tool, given: tool.configurable_fields(description=ConfigurableField("d")).invoke(
        given, {"configurable": {"d": "other"}}
    ),
    "copy": lambda tool, given: copy.copy(tool).invoke(given),
    "deepcopy": lambda tool, given: copy.deepcopy(tool).invoke(given),
    "model_copy": lambda tool, given: tool.model_copy(update={"name": "renamed"}).invoke(given),
}
AWAITING = {
    "ainvoke": lambda tool, given: tool.ainvoke(given),
    "arun": lambda tool, given: tool.arun(given),
    "abatch": lambda tool, given: tool.abatch([given]),
    "abatch_as_completed": lambda tool, given: tool.abatch_as_completed([given]),
    "astream": lambda tool, given: tool.astream(given),
    "astream_events": lambda tool, given: tool.astream_events(given),
}


@pytest.mark.filterwarnings("ignore:This API is in beta")
@every_way(
    (FUNCTIONS | CLASSES | RUNNABLE, BLOCKING),
    (FUNCTIONS | CLASSES | RUNNABLE | COROUTINES, AWAITING),
    (FUNCTIONS | RUNNABLE, {"func": lambda tool, given: tool.func(**given)}),
    (COROUTINES | RUNNABLE, {"coroutine": lambda tool, given: tool.coroutine(**given)}),
    (FUNCTIONS | COROUTINES, {"_arun": lambda tool, given: tool._arun(**given, config={})}),
    (CLASSES, {"_arun": lambda tool, given: tool._arun(**given)}),
)
def test_every_way_in_passes_the_guard(guard, make, call):
    check_way(langchain, guard, make, call)


def test_a_single_input_tool_is_guarded(guard):
    sent = []
    (guarded,) = langchain.guard_tools([Tool("pay", lambda to: sent.append(to), "Pay.")], guard=guard)
    guarded.invoke("bob")
    assert "not Eve" in guarded.invoke("eve")
    assert sent == ["bob"]


def test_injected_arguments_reach_the_body_and_not_the_guard(guard):
    seen = []

    @tool
    def wire(
        amount: int,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
        config: RunnableConfig,
    ) -> str:
        """Wire money."""
        seen.append((len(state["messages"]), call_id, runtime.tool_call_id, "configurable" in config))
        return "wired"

    tools, call = langchain.guard_tools([wire], guard=guard, spends={"wire": None}), ("wire", {"amount": 5})
    guard.approvals.approve(json_in(*TestSync().converse(tools, call))["approval_id"])
    assert TestSync().converse(tools, ("wire", {"amount": 6}), call)[1] == "wired"
    assert seen == [(4, "call1", "call1", True)]
    assert intents(guard)[0]["arguments"] == {"amount": 5}


def test_a_partial_still_gets_its_config(guard):
    def pay(bank: str, amount: int, config: RunnableConfig):
        return bank, amount, config["tags"]

    partial = StructuredTool(name="pay", args_schema={}, func=functools.partial(pay, "first"))
    (guarded,) = langchain.guard_tools([partial], guard=guard, spends={"pay": None})
    assert guarded.invoke({"amount": 1}, {"tags": ["x"]}) == ("first", 1, ["x"])


def test_a_class_keeps_its_state_between_calls(guard):
    class Counter(BaseTool):
        name: str = "pay"
        description: str = "Count."
        count: int = 0

        def _run(self):
            self.count += 1
            return self.count

    (guarded,) = langchain.guard_tools([Counter()], guard=guard)
    assert [guarded.invoke({}), guarded.invoke({}), guarded.count] == [1, 2, 2]
    assert isinstance(guarded, Counter)


def test_a_refusal_is_an_error_message_and_a_tools_own_errors_are_as_before(guard):
    def send(amount: int) -> tuple:
        """Send money."""
        raise ToolException("no funds")

    def guarded(**options):
        tools = [StructuredTool.from_function(send, response_format="content_and_artifact", **options)]
        return langchain.guard_tools(tools, guard=guard, aliases={"send": "pay"}, spends=SPENDS)[0]

    assert guarded().invoke(as_call({"amount": 101})).status == "error"
    assert guarded(handle_tool_error="sorry").invoke({"amount": 1}) == "sorry"
    with pytest.raises(ToolException, match="no funds"):
        guarded().invoke({"amount": 1})


@pytest.mark.parametrize(
    "method", ["invoke", "ainvoke", "run", "arun", "batch", "stream", "transform", "__call__"]
)
def test_a_tool_with_a_way_in_of_its_own_is_refused(guard, method):
    odd = type("Odd", (Send,), {method: lambda self, *args: None, "__module__": __name__})
    with pytest.raises(InvalidArgumentsError, match=f"overrides {method}"):
        langchain.guard_tools([odd(body=None)], guard=guard)


def test_parallel_calls_cannot_overspend(guard):
    sent = []
    TestSync().guarded(guard, sent)[0].batch([{"amount": 30, "to": "bob"}] * 20)
    assert sent == [30] * 3
