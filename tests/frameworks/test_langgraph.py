import asyncio
import operator
import time
from typing import Annotated, TypedDict

import pytest
import substr8_core
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import Guard
from automorph_sdk.integrations.langchain import guard_tools
from automorph_sdk.integrations.langgraph import instrument_graph
from automorph_sdk.journal import verify_runproof
from tests.frameworks.chat_model import scripted
from tests.frameworks.suite import SPENDS, finish, sender, spent

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    pin: str


def chain(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def says(word):
    return lambda state: {"log": [word]}


def steps(proof, guard):
    """The trace, once both verifiers have accepted it."""
    saved = substr8_core.RunProof.model_validate(proof).model_dump(mode="json")
    assert substr8_core.verify_runproof(proof).valid and substr8_core.verify_runproof(saved).valid
    assert verify_runproof(proof, [guard.journal.public_key]).verdict == "trusted"
    return [f"{event['type']} {event['payload']['data'].get('node', '')}".strip() for event in proof["trace"]]


def nodes(*names):
    return [f"node_{step} {name}" for name in names for step in ("started", "completed")]


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
def test_an_agents_run_is_proven_node_by_node_with_its_tool_calls(guard, method):
    sent = []
    tools = guard_tools([sender(sent)], guard=guard, aliases={"send": "pay"}, spends=SPENDS)
    model = scripted(*[("send", {"amount": 60, "to": "bob"})] * 2)
    graph = instrument_graph(create_agent(model, tools), guard, agent_id="buyer")
    run = finish(getattr(graph, method)({"messages": ["pay Bob"]}, run_id="rent"))
    assert (run.output["messages"][-1].content, sent) == ("done", [60])
    assert steps(run.proof, guard) == [
        *("run_started", *nodes("model")),
        *("node_started tools", "tool_call_started", "tool_call_completed", "node_completed tools"),
        *(*nodes("model"), "node_started tools", "policy_deny", "node_completed tools"),
        *(*nodes("model"), "run_completed"),
    ]
    header = run.proof["header"]
    assert (header["run_id"], header["agent_id"], header["status"]) == ("rent", "buyer", "completed")


def test_the_proof_binds_the_input_the_output_and_each_update(guard):
    inner = RunnableLambda(says("a")) | RunnableLambda(dict)
    run = instrument_graph(chain(a=inner, b=says("b")).compile(), guard).invoke({"log": ["é"]})
    proof = run.proof
    assert steps(proof, guard) == ["run_started", *nodes("a", "b"), "run_completed"]
    assert proof["context"]["input_hash"] == substr8_core.sha256_json({"log": ["é"]})
    assert proof["outputs"]["result_hash"] == substr8_core.sha256_json({"log": ["é", "a", "b"]})
    proof["trace"][2]["payload"]["data"]["output"]["log"][0] = "forged"
    assert verify_runproof(proof, [guard.journal.public_key]).verdict == "failed"


def test_the_redactions_of_a_policy_just_published_hold(guard):
    with Guard(store=guard.store.path) as bare:
        graph = instrument_graph(chain(a=lambda state: {"pin": "new-pin"}).compile(), bare)
        guard.publish(guard.policy)
        run = graph.invoke({"pin": "old-pin"})
        assert run.output["pin"] == "new-pin"
        assert "-pin" not in str(run.proof)


def test_subgraphs_branches_and_commands_to_a_parent(guard):
    inner = chain(
        b=lambda state: Command(graph=Command.PARENT, goto=[Send("c", {}), Send("c", {})])
    ).compile()
    graph = chain(a=inner).add_node("c", says("c")).compile()
    run = instrument_graph(graph, guard).invoke({})
    trace = steps(run.proof, guard)
    assert trace[:5] == ["run_started", "node_started a", *nodes("a/b"), "node_completed a"]
    assert sorted(trace[5:-1]) == sorted(nodes("c", "c"))
    assert len({event["payload"]["data"]["task"] for event in run.proof["trace"][5:-1]}) == 2


def test_a_retried_node_and_a_graph_called_inside_a_tool(guard):
    inner, tries = chain(c=says("c")).compile(), iter([ConnectionError, None])

    @tool
    def consult() -> dict:
        """Run the inner graph."""
        return inner.invoke({})

    def flaky(state):
        if error := next(tries):
            raise error
        return consult.invoke({})

    retry = RetryPolicy(initial_interval=0, jitter=False)
    graph = StateGraph(State).add_node("a", flaky, retry_policy=retry).add_edge(START, "a").compile()
    trace = steps(instrument_graph(graph, guard).invoke({}).proof, guard)[1:-1]
    assert trace == ["node_started a", "node_failed a", "node_started a", *nodes("a/c"), "node_completed a"]


def test_a_run_inside_a_node_is_a_child(guard):
    inner, runs = instrument_graph(chain(b=says("b")).compile(), guard), []
    outer = instrument_graph(chain(a=lambda state: runs.append(inner.invoke({}))).compile(), guard).invoke({})
    assert runs[0].proof["header"]["parent_run_id"] == outer.id
    assert steps(runs[0].proof, guard) == ["run_started", *nodes("a/b"), "run_completed"]


def test_the_functional_api(guard):
    @task
    def double(number):
        return 2 * number

    @entrypoint()
    def main(number):
        return double(number).result()

    run = instrument_graph(main, guard).invoke(4)
    assert run.output == 8
    assert steps(run.proof, guard)[1:-1] == [
        "node_started main",
        *nodes("main/double"),
        "node_completed main",
    ]


def test_a_failure_is_raised_as_it_is_and_has_a_proof(guard):
    graph = instrument_graph(chain(a=lambda state: 1 / 0).compile(), guard)
    with pytest.raises(ZeroDivisionError, match="as run doomed"):
        graph.invoke({}, run_id="doomed")
    proof = guard.journal.export_run("doomed")
    assert steps(proof, guard) == ["run_started", "node_started a", "node_failed a", "run_failed"]


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
@pytest.mark.parametrize("is_static", [False, True])
def test_a_pause_is_no_completion_and_the_rest_is_a_run_of_its_own(guard, method, is_static):
    builder = chain(a=says("a"), b=says("b") if is_static else lambda state: {"log": [interrupt("go on?")]})
    compiled = builder.compile(InMemorySaver(), interrupt_before=["b"] if is_static else None)
    invoke = getattr(instrument_graph(compiled, guard), method)
    paused = finish(invoke({}, THREAD))
    assert (paused.output["log"], paused.proof["header"]["status"]) == (["a"], "interrupted")
    assert "node_failed b" not in steps(paused.proof, guard)
    resumed = finish(invoke(None if is_static else Command(resume="b"), THREAD))
    assert resumed.output == {"log": ["a", "b"]}
    assert steps(resumed.proof, guard) == ["run_started", *nodes("b"), "run_completed"]


def test_a_stream_is_recorded_and_one_left_early_is_interrupted(guard):
    graph = chain(a=says("a"), b=says("b")).compile()
    with instrument_graph(graph, guard).record({}) as run:
        assert len(list(graph.stream({}, run.config))) == 2
    assert (run.output, run.proof["header"]["status"]) == ({"log": ["a", "b"]}, "completed")
    with instrument_graph(graph, guard).record({}) as run:
        next(graph.stream({}, run.config))
    assert run.proof["header"]["status"] == "interrupted"


async def test_runs_at_once_keep_apart(guard):
    async def echo(state):
        await asyncio.sleep(0)
        return {"log": state["log"]}

    graph = instrument_graph(chain(a=echo, b=echo).compile(), guard)
    for number, run in enumerate(await asyncio.gather(*(graph.ainvoke({"log": [n]}) for n in range(8)))):
        assert steps(run.proof, guard) == ["run_started", *nodes("a", "b"), "run_completed"]
        assert run.proof["trace"][2]["payload"]["data"]["output"] == {"log": [number]}


def test_the_users_callbacks_and_the_graphs_own_config_still_apply(guard):
    class Ears(BaseCallbackHandler):
        heard = 0

        def on_chain_start(self, *args, **kwargs):
            self.heard += 1

    bound, given = Ears(), Ears()
    loop = chain(a=says("a")).add_conditional_edges("a", lambda state: END if len(state["log"]) > 40 else "a")
    graph = loop.compile().with_config(callbacks=[bound])
    run = instrument_graph(graph, guard).invoke({}, {"callbacks": [given]})
    assert len(steps(run.proof, guard)) == 2 + 2 * 41
    assert bound.heard == given.heard > 41


def test_a_graph_must_be_compiled(guard):
    with pytest.raises(InvalidArgumentsError, match="compiled"):
        instrument_graph(chain(a=says("a")), guard)


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
@pytest.mark.parametrize("recorded", [False, True])
def test_a_payment_beside_a_tool_that_interrupts_is_made_once(guard, how, recorded):
    @tool
    def ask() -> str:
        """Ask a person."""
        while not sent or guard.budgets.reservations():  # until the payment beside it is done
            time.sleep(0.01)
        return interrupt("Go on?")

    sent = []
    tools = [*guard_tools([tool(sender(sent))], guard=guard, aliases={"send": "pay"}, spends=SPENDS), ask]
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools")
    graph = builder.compile(checkpointer=InMemorySaver())
    run = getattr(instrument_graph(graph, guard) if recorded else graph, how)
    calls = [
        {"name": "send", "args": {"amount": 5, "to": "bob"}, "id": "0"},
        {"name": "ask", "args": {}, "id": "1"},
    ]
    finish(run({"messages": [AIMessage("", tool_calls=calls)]}, THREAD))
    finish(run(Command(resume="yes"), THREAD))
    assert [message.content for message in graph.get_state(THREAD).values["messages"][1:]] == [
        "sent 5",
        "yes",
    ]
    assert (sent, spent(guard)) == ([5], 5)
