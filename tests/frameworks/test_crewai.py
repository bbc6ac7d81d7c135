"""Run against the CrewAI that the extra installs, and against the latest."""

import copy
import json
from typing import Any

import pytest
from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import BaseTool, tool
from crewai.tools.structured_tool import CrewStructuredTool

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.integrations import crewai
from tests.frameworks.suite import REQUEST, Suite, check_way, every_way, json_in, sender

IS_RECENT = hasattr(BaseTool, "arun")
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:DeprecationWarning")


class TestReAct(Suite):
    module = crewai
    has_call_ids = False
    native = False

    def tool(self, function):
        made = tool(function)
        if not IS_RECENT:  # Its decorator loses defaults.
            made.args_schema = CrewStructuredTool.from_function(function).args_schema
        return made

    def converse(self, tools, *calls):
        turns, told, native = iter(calls), [], self.native

        class Scripted(BaseLLM):
            def supports_function_calling(self):
                return native

            def call(self, messages, *args, **kwargs):
                if native:
                    told[:] = [message["content"] for message in messages if message["role"] == "tool"]
                else:
                    said = [message["content"] for message in messages if message["role"] == "assistant"]
                    told[:] = [text.partition("Observation:")[2] for text in said]
                for name, given in turns:
                    if callable(given):
                        given = given(told)
                    if native:
                        function = {"name": name, "arguments": json.dumps(given)}
                        return [{"id": f"call{len(told)}", "type": "function", "function": function}]
                    return f"Thought: go\nAction: {name}\nAction Input: {json.dumps(given)}"
                return "Thought: done\nFinal Answer: done"

        agent = Agent(role="buyer", goal="buy", backstory="none", tools=tools, llm=Scripted(model="scripted"))
        task = Task(description="go", expected_output="done", agent=agent)
        Crew(agents=[agent], tasks=[task], cache=True).copy().kickoff()
        return told

    def shown(self, tool):
        return tool.name, tool.description, tool.args_schema.model_json_schema()

    def test_a_pending_reply_is_not_cached(self, client):
        def approve(told):
            client.guard.approvals.approve(json_in(told[0])["approval_id"])
            return {}

        tools = crewai.marketplace_tools(client, tools=["get_about", "create_request"])
        told = self.converse(
            tools, ("create_request", REQUEST), ("get_about", approve), ("create_request", REQUEST)
        )
        assert "id" in json_in(told[2])

    def test_a_guarded_tools_answer_is_not_cached(self, guard):
        sent, call = [], ("send", {"amount": 5, "to": "bob"})
        self.converse(self.guarded(guard, sent), call, ("send", {"amount": 1, "to": "bob"}), call)
        assert sent == [5, 1, 5]

    def test_the_shape_of_nested_arguments_is_in_the_prompt(self, client):
        (made,) = crewai.marketplace_tools(client, tools="create_request")
        assert '"amount"' in (made.formatted_description if IS_RECENT else made.description)

    async def test_a_marketplace_tool_runs_beside_a_loop_and_as_a_copy(self, client):
        (made,) = crewai.marketplace_tools(client, tools="get_about")
        assert "Automorph sandbox" in made.model_copy().run()
        assert "Automorph sandbox" in await (made.arun() if IS_RECENT else made._arun())


if IS_RECENT:

    class TestNative(TestReAct):
        native = True

        def shown(self, tool):
            from crewai.utilities.agent_utils import convert_tools_to_openai_schema

            function = convert_tools_to_openai_schema([tool])[0][0]["function"]
            return function["name"], function["description"], function["parameters"]

        def test_a_model_that_must_send_every_argument_can_send_null(self, client):
            (tool,) = crewai.marketplace_tools(client, tools="create_request")
            optional = {
                name: field
                for name, field in self.shown(tool)[2]["properties"].items()
                if name not in REQUEST
            }
            assert optional and all({"type": "null"} in field["anyOf"] for field in optional.values())
            (told,) = self.converse([tool], ("create_request", dict.fromkeys(optional) | REQUEST))
            assert json_in(told)["status"] == "approval_pending"


class Send(BaseTool):
    name: str = "send"
    description: str = "Send money."
    body: Any

    def _run(self, amount: int, to: str) -> str:
        return self.body(amount, to)


class SendBothWays(Send):
    async def _arun(self, amount: int, to: str) -> str:
        return self._run(amount, to)


FUNCTIONS = {
    "function": lambda sent: tool(sender(sent)),
    "coroutine": lambda sent: tool(sender(sent, awaits=True)),
}
CLASSES = {
    "class": lambda sent: Send(body=sender(sent)),
    "async_class": lambda sent: SendBothWays(body=sender(sent)),
}
WAYS = {
    "run": lambda tool, given: tool.run(**given),
    "positional": lambda tool, given: tool.run(*given.values()),
    "_run": lambda tool, given: tool._run(**given),
    "structured_invoke": lambda tool, given: tool.to_structured_tool().invoke(json.dumps(given)),
    "structured_run": lambda tool, given: tool.to_structured_tool()._run(**given),
    "structured_func": lambda tool, given: tool.to_structured_tool().func(**given),
    "copy": lambda tool, given: copy.copy(tool).run(**given),
    "model_copy": lambda tool, given: tool.model_copy(update={"name": "renamed"}).run(**given),
    "rebuilt": lambda tool, given: type(tool)(**dict(tool)).run(**given),
}
AWAITING = {
    "arun": lambda tool, given: tool.arun(**given),
    "_arun": lambda tool, given: tool._arun(**given),
}


@every_way(
    (FUNCTIONS | CLASSES, WAYS),
    (FUNCTIONS, {"func": lambda tool, given: tool.func(**given)}),
    (CLASSES, {"structured_ainvoke": lambda tool, given: tool.to_structured_tool().ainvoke(given)}),
    ({"coroutine": FUNCTIONS["coroutine"], "class": CLASSES["async_class"]}, AWAITING if IS_RECENT else {}),
)
def test_every_way_in_passes_the_guard(guard, make, call):
    check_way(crewai, guard, make, call)


@pytest.mark.parametrize("method", ["run", "arun", "to_structured_tool"])
def test_a_tool_with_a_way_in_of_its_own_is_refused(guard, method):
    odd = type("Odd", (Send,), {method: lambda self, *args: None, "__module__": __name__})
    with pytest.raises(InvalidArgumentsError, match=f"overrides {method}"):
        crewai.guard_tools([odd(body=None)], guard=guard)
