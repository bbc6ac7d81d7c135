"""LangChain tools, which LangGraph takes too."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Unpack

from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException, tool as make_tool
from langchain_core.tools.base import _get_runnable_config_param, _handle_tool_error

from automorph_sdk.integrations.call_keys import called_as
from automorph_sdk.integrations.gate import (
    Function,
    Gate,
    GuardOptions,
    RefusedError,
    Sieve,
    gates,
    require_inherited,
    require_kind,
    with_methods,
)
from automorph_sdk.integrations.offer import Client, MarketOptions, offers
from automorph_sdk.integrations.toolset import Reply

_BLOCKING = ("invoke", "run", "batch", "batch_as_completed", "stream", "transform")
_WAYS_IN = (*_BLOCKING, *(f"a{name}" for name in _BLOCKING))


class _Refusal(RefusedError, ToolException):
    """LangChain passes only a `ToolException` to a tool's error handler."""


def marketplace_tools(client: Client, **options: Unpack[MarketOptions]) -> list[BaseTool]:
    """The marketplace as LangChain tools."""
    tools: list[BaseTool] = []
    for offer in offers(client, **options):
        blocking, awaiting = offer.functions(_answer)
        tools.append(
            StructuredTool(
                name=offer.name,
                description=offer.description,
                args_schema=offer.parameters,
                func=blocking,
                coroutine=awaiting,
                handle_tool_error=True,
            )
        )
    return list(map(_with_call_ids, tools))


def guard_tools(tools: Iterable[BaseTool | Function], **options: Unpack[GuardOptions]) -> list[BaseTool]:
    """Guarded copies of `tools`, which are LangChain tools or functions."""
    made = [make_tool(tool) if callable(tool) and not isinstance(tool, BaseTool) else tool for tool in tools]
    checked = [require_kind(tool, BaseTool) for tool in made]  # type: ignore[type-abstract]
    return [_guarded(*pair) for pair in gates(checked, lambda tool: tool.name, _refuse, **options)]


def _answer(reply: Reply) -> str:
    if reply.is_error:
        raise ToolException(reply.text)
    return reply.text


def _refuse(reply: Reply) -> NoReturn:
    raise _Refusal(reply.text)


def _guarded(tool: BaseTool, gate: Gate) -> BaseTool:
    if isinstance(tool, StructuredTool | Tool):
        base = Tool if isinstance(tool, Tool) else StructuredTool
        require_inherited(tool, base, (*_WAYS_IN, "_run", "_arun"))
        guarded: BaseTool = tool.model_copy(
            update={
                field: gate.wrap(function, _sieve(tool, function), awaits=field == "coroutine")
                for field in ("func", "coroutine")
                if (function := getattr(tool, field))
            }
        )
    else:
        require_inherited(tool, BaseTool, _WAYS_IN)
        # The inherited `_arun` calls `_run`.
        methods = ["_run"] if type(tool)._arun is BaseTool._arun else ["_run", "_arun"]
        guarded = gate.wrap_methods(tool, methods, _sieve(tool, tool._run, tool._arun))
    guarded.handle_tool_error = _handler(tool)
    return _with_call_ids(guarded)


def _with_call_ids(tool: BaseTool) -> BaseTool:
    return with_methods(tool, {"run": _run, "arun": _arun})


def _run(self: BaseTool, /, *args: Any, **options: Any) -> Any:
    with _called_with(options):
        return BaseTool.run(self, *args, **options)


async def _arun(self: BaseTool, /, *args: Any, **options: Any) -> Any:
    with _called_with(options):
        return await BaseTool.arun(self, *args, **options)


def _called_with(options: dict[str, Any]) -> AbstractContextManager[None]:
    """A graph that is resumed is in the same thread, and takes the interrupted task again."""
    graph = ensure_config(options.get("config")).get("configurable", {})
    thread = graph.get("thread_id")
    call_id = options.get("tool_call_id") or graph.get("checkpoint_ns")
    return called_as(call_id, None if thread is None else f"thread {thread}")


def _sieve(tool: BaseTool, *functions: Function) -> Sieve:
    """Graph state, call ids and the like are not the model's, and would make no two calls the same."""
    configs = set(map(_get_runnable_config_param, functions))
    return lambda given: tool._filter_injected_args({key: given[key] for key in given if key not in configs})


def _handler(tool: BaseTool) -> Callable[[ToolException], Any]:
    """Show refusals to the model, and treat the tool's own errors as before."""

    def handle(error: ToolException) -> Any:
        if isinstance(error, _Refusal):
            return str(error)
        if not tool.handle_tool_error:
            raise error
        return _handle_tool_error(error, flag=tool.handle_tool_error)

    return handle
