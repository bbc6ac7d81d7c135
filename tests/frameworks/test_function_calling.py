"""The real OpenAI and Anthropic clients, against a loopback server that plays a scripted model."""

import asyncio
import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Required, get_origin, get_type_hints

import anthropic
import openai
import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import Guard
from automorph_sdk.integrations import function_calling
from automorph_sdk.integrations.function_calling import answer, answer_sync, guard_tools
from tests.frameworks.suite import SPENDS, Suite, check_way, every_way, intents, sender


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.answers.pop(0)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted(api, answers):
    """Yield a client of that class, and the list of the requests that it makes."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.requests = answers, []
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            with api(base_url=f"http://127.0.0.1:{server.server_port}", api_key="none") as client:
                yield client, server.requests
        finally:
            server.shutdown()


def chat_call(name, arguments, turn=0):
    return {
        "type": "function",
        "id": f"c{turn}",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


def responses_call(name, arguments, turn=0):
    return {
        "type": "function_call",
        "id": "fc",
        "call_id": f"c{turn}",
        "name": name,
        "arguments": json.dumps(arguments),
    }


def anthropic_call(name, arguments, turn=0):
    return {"type": "tool_use", "id": f"c{turn}", "name": name, "input": arguments}


def fits(message, kind):
    """Whether `message` has the keys that the SDK's own type requires, and no others."""
    hints = get_type_hints(kind, include_extras=True)
    return (
        {key for key, hint in hints.items() if get_origin(hint) is Required} <= message.keys() <= hints.keys()
    )


class Plain(Suite):
    module = function_calling

    def tool(self, function):
        return function


class TestChatCompletions(Plain):
    def converse(self, tools, *calls):
        said = [
            {"role": "assistant", "tool_calls": [chat_call(*call, turn)]} for turn, call in enumerate(calls)
        ]
        answers = [{"choices": [{"message": message}]} for message in [*said, {"content": "done"}]]
        messages, definitions = [], function_calling.openai_chat_definitions(tools)
        with scripted(openai.OpenAI, answers) as (api, requests):
            create = partial(api.chat.completions.create, model="scripted", tools=definitions)
            while (message := create(messages=messages).choices[0].message).tool_calls:
                messages += [message, *(answer_sync(tools, call) for call in message.tool_calls)]
        results = requests[-1]["messages"][1::2]
        assert all(fits(result, openai.types.chat.ChatCompletionToolMessageParam) for result in results)
        return [
            result["content"] for turn, result in enumerate(results) if result["tool_call_id"] == f"c{turn}"
        ]

    def shown(self, tool):
        (definition,) = function_calling.openai_chat_definitions([tool])
        function = openai.types.chat.ChatCompletionFunctionTool.model_validate(definition).function
        return function.name, function.description, function.parameters


class TestResponses(Plain):
    def converse(self, tools, *calls):
        answers = [
            *({"output": [responses_call(*call, turn)]} for turn, call in enumerate(calls)),
            {"output": []},
        ]
        items, definitions = [], function_calling.openai_responses_definitions(tools)
        with scripted(openai.OpenAI, answers) as (api, requests):
            while output := api.responses.create(model="scripted", tools=definitions, input=items).output:
                items += [*output, *(asyncio.run(answer(tools, call)) for call in output)]
        results = requests[-1]["input"][1::2]
        assert all(
            fits(result, openai.types.responses.response_input_param.FunctionCallOutput) for result in results
        )
        return [result["output"] for turn, result in enumerate(results) if result["call_id"] == f"c{turn}"]

    def shown(self, tool):
        (definition,) = function_calling.openai_responses_definitions([tool])
        function = openai.types.responses.FunctionTool.model_validate(definition)
        return function.name, function.description, function.parameters


class TestAnthropic(Plain):
    def converse(self, tools, *calls):
        answers = [
            *({"content": [anthropic_call(*call, turn)]} for turn, call in enumerate(calls)),
            {"content": []},
        ]
        messages, definitions = [], function_calling.anthropic_definitions(tools)
        with scripted(anthropic.Anthropic, answers) as (api, requests):
            create = partial(api.messages.create, model="scripted", max_tokens=100, tools=definitions)
            while content := create(messages=messages).content:
                results = [answer_sync(tools, block) for block in content]
                messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        results = [message["content"][0] for message in requests[-1]["messages"][1::2]]
        assert all(fits(result, anthropic.types.ToolResultBlockParam) for result in results)
        assert all(result["is_error"] == ("error" in json.loads(result["content"])) for result in results)
        return [
            result["content"] for turn, result in enumerate(results) if result["tool_use_id"] == f"c{turn}"
        ]

    def shown(self, tool):
        (definition,) = function_calling.anthropic_definitions([tool])
        assert fits(definition, anthropic.types.ToolParam)
        return definition["name"], definition["description"], definition["input_schema"]


@every_way(
    (
        {"function": sender, "coroutine": lambda sent: sender(sent, awaits=True)},
        {
            "call": lambda tool, given: tool.call(given),
            "call_sync": lambda tool, given: tool.call_sync(json.dumps(given)),
            "answer": lambda tool, given: answer([tool], chat_call("send", given)),
            "answer_sync": lambda tool, given: answer_sync([tool], responses_call("send", given)),
        },
    )
)
def test_every_way_in_passes_the_guard(guard, make, call):
    check_way(function_calling, guard, make, call)


def test_arguments_are_parsed_by_the_type_hints_before_the_guard_sees_them(guard):
    class Order(BaseModel):
        amount: int

    def pay(order: Order, *, urgent: bool = False) -> Order:
        return order

    tools = guard_tools([pay], guard=guard, spends={"pay": None})
    result = answer_sync(tools, anthropic_call("pay", {"order": {"amount": "5"}, "urgent": "yes"}))
    assert json.loads(result["content"]) == {"result": {"amount": 5}}
    assert "order.amount" in answer_sync(tools, anthropic_call("pay", {"order": {}}))["content"]
    assert "did you mean pay" in answer_sync(tools, anthropic_call("pey", {}))["content"]
    assert [intent["arguments"] for intent in intents(guard)] == [{"order": {"amount": 5}, "urgent": True}]


def test_slips_in_the_calling_code_raise(guard):
    def positional(amount: int, /): ...
    def opaque(lock: threading.Thread): ...

    tools = guard_tools([sender([])], guard=guard)
    for slip, complaint in [
        (lambda: answer_sync(tools, {"type": "text", "text": "hello"}), "not a tool call"),
        (lambda: function_calling.anthropic_definitions([sender([])]), "must come from"),
        (
            lambda: function_calling.anthropic_definitions(tools + guard_tools([sender([])], guard=guard)),
            "two tools",
        ),
        (lambda: guard_tools([positional], guard=guard), "by name"),
        (lambda: guard_tools([opaque], guard=guard), "JSON"),
    ]:
        with pytest.raises(InvalidArgumentsError, match=complaint):
            slip()


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers())


def test_whatever_a_model_sends_gets_an_answer_and_the_body_runs_only_on_success():
    sent = []
    with Guard(store=":memory:") as guard:
        tools = guard_tools([sender(sent)], guard=guard, spends={"send": lambda amount: (amount, "bitcoin")})

        @given(st.text() | st.dictionaries(st.sampled_from(["amount", "to", "self"]), VALUES).map(json.dumps))
        def check(text):
            sent.clear()
            result = answer_sync(tools, {**responses_call("send", {}), "arguments": text})
            assert list(json.loads(result["output"])) == ["result" if sent else "error"]

        check()


def test_a_vendors_random_id_tells_a_replay_with_no_run(guard):
    sent, call = [], anthropic_call("send", {"amount": 5, "to": "bob"})
    tools = guard_tools([sender(sent)], guard=guard, aliases={"send": "pay"}, spends=SPENDS)
    first, again, _ = (
        answer_sync(tools, call | {"id": f"toolu_01A09q90qw90lq917835lq{end}"}) for end in "112"
    )
    assert (again, sent) == (first, [5, 5])
