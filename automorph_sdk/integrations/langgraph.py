"""A LangGraph run in the journal, node by node, and its RunProof."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import Guard
from automorph_sdk.integrations.gate import require_guard

Graph = Pregel[Any, Any, Any, Any]


class GraphRun:
    """One run of a graph, which reports here when it is given `config`."""

    def __init__(
        self, guard: Guard, run_id: str, config: RunnableConfig | None, redact: tuple[str, ...]
    ) -> None:
        self.id = run_id
        self.output: Any = None
        self._journal = guard.journal
        self._redact = redact
        self._watcher = _Watcher(self)
        # Only the callbacks are merged: the rest of a filled-in config would override the graph's own.
        inherited = ensure_config(config).get("callbacks")
        callbacks = merge_configs({"callbacks": inherited}, {"callbacks": [self._watcher]})["callbacks"]
        self.config: RunnableConfig = {**(config or {}), "callbacks": callbacks}

    @property
    def proof(self) -> dict[str, Any]:
        """The signed RunProof. It is made on request, so that a store that fails cannot cost the output."""
        return self._journal.export_run(self.id)

    def _note(self, kind: str, data: dict[str, Any]) -> None:
        self._journal.defer(kind, data, run=self.id, redact=self._redact)


class InstrumentedGraph:
    def __init__(self, graph: Graph, guard: Guard, agent_id: str) -> None:
        self.graph = graph
        self._guard = guard
        self._agent_id = agent_id

    def invoke(
        self, state: Any, config: RunnableConfig | None = None, *, run_id: str | None = None, **options: Any
    ) -> GraphRun:
        with self.record(state, config, run_id=run_id) as run:
            run.output = self.graph.invoke(state, run.config, **options)
        return run

    async def ainvoke(
        self, state: Any, config: RunnableConfig | None = None, *, run_id: str | None = None, **options: Any
    ) -> GraphRun:
        with self.record(state, config, run_id=run_id) as run:
            run.output = await self.graph.ainvoke(state, run.config, **options)
        return run

    @contextmanager
    def record(
        self, state: Any, config: RunnableConfig | None = None, *, run_id: str | None = None
    ) -> Iterator[GraphRun]:
        """Record whatever the block does with the graph and `run.config`, such as streaming it."""
        # Read first, so that a policy published a moment ago covers the input too.
        redact = tuple(policy.redact) if (policy := self._guard.policy) else ()
        with suppress(Interrupted), self._guard.run(run_id, agent_id=self._agent_id, input=state) as recorded:
            run = GraphRun(self._guard, recorded.id, config, redact)
            try:
                yield run
            except Exception as error:
                error.add_note(f"The journal has this as run {run.id}.")
                raise
            if not run._watcher.has_finished:
                raise Interrupted
            recorded.result = run.output


def instrument_graph(graph: Graph, guard: Guard, *, agent_id: str | None = None) -> InstrumentedGraph:
    """Return a front for a compiled graph that makes each call of it a run of `guard`."""
    if not isinstance(graph, Pregel):
        raise InvalidArgumentsError(
            f"expected a compiled graph, not a {type(graph).__name__}", hint="Call .compile() on it first."
        )
    return InstrumentedGraph(graph, require_guard(guard), agent_id or graph.get_name())


class Interrupted(BaseException):
    """Ends the record of a graph that paused, or was left part-way, as cancelled and not as failed."""


class _Watcher(GraphCallbackHandler):
    run_inline = True  # On an executor, a node's entry could come after those of its tools.

    def __init__(self, run: GraphRun) -> None:
        self.has_finished = False
        self._run = run
        self._root: UUID | None = None
        self._is_paused = False
        self._namespaces: dict[UUID | None, str | None] = {}
        self._nodes: dict[UUID, dict[str, Any]] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **details: Any) -> None:
        # Each task has a namespace of its own, which whatever runs inside it inherits.
        metadata = details.get("metadata") or {}
        self._namespaces[run_id] = namespace = metadata.get("langgraph_checkpoint_ns")
        if self._root is None:
            self._root = run_id
        elif namespace and namespace != self._namespaces.get(details.get("parent_run_id"), namespace):
            tasks = [task.rpartition(":") for task in namespace.split("|")]
            self._nodes[run_id] = node = {
                "node": "/".join(name for name, _, _ in tasks if name),
                "step": metadata.get("langgraph_step"),
                "task": tasks[-1][2],
            }
            self._run._note("node_started", node)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        if run_id == self._root:
            self._run.output, self.has_finished = outputs, not self._is_paused
        self._end(run_id, "node_completed", output=outputs)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if isinstance(error, ParentCommand):
            self._end(run_id, "node_completed", output=error.args[0])
        elif isinstance(error, GraphInterrupt):
            self._end(run_id, "node_interrupted")
        else:
            self._end(run_id, "node_failed", error=type(error).__name__)

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        self._is_paused = True

    def _end(self, run_id: UUID, kind: str, **facts: Any) -> None:
        if node := self._nodes.pop(run_id, None):
            self._run._note(kind, node | facts)
