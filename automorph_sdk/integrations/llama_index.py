"""Tools for LlamaIndex."""

from collections.abc import Iterable
from typing import Unpack

from llama_index.core.tools import AsyncBaseTool, BaseTool, FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.workflow import Context

from automorph_sdk.integrations.gate import (
    Function,
    Gate,
    GuardOptions,
    RefusedError,
    gates,
    require_kind,
    without,
)
from automorph_sdk.integrations.offer import Client, MarketOptions, offers
from automorph_sdk.integrations.toolset import Reply


def marketplace_tools(client: Client, **options: Unpack[MarketOptions]) -> list[FunctionTool]:
    """The marketplace as LlamaIndex tools."""
    tools = []
    for offer in offers(client, **options):
        blocking, awaiting = offer.functions()
        metadata = ToolMetadata(offer.description, offer.name, offer.arguments_model())
        tools.append(FunctionTool(blocking, metadata, awaiting))
    return tools


def guard_tools(tools: Iterable[BaseTool | Function], **options: Unpack[GuardOptions]) -> list[FunctionTool]:
    """Guarded stand-ins for `tools`, which are LlamaIndex tools of any kind, or functions."""
    checked = [
        FunctionTool.from_defaults(tool)
        if callable(tool) and not isinstance(tool, BaseTool)
        else require_kind(tool, BaseTool)  # type: ignore[type-abstract]
        for tool in tools
    ]
    return [
        _guarded(*pair) for pair in gates(checked, lambda tool: tool.metadata.get_name(), _refuse, **options)
    ]


def _refuse(reply: Reply) -> None:
    raise RefusedError(reply.text)


def _guarded(tool: BaseTool, gate: Gate) -> FunctionTool:
    sieve = without(Context)
    if type(tool) is FunctionTool:
        return FunctionTool(
            gate.wrap(tool.fn, sieve, like=_written(tool.fn, tool)),
            tool.metadata,
            gate.wrap(tool.async_fn, sieve, like=_written(tool.async_fn, tool), awaits=True),
            tool._callback,
            tool._async_callback,
            tool.partial_params,
        )
    like: Function = tool.call if isinstance(tool, AsyncBaseTool) else tool.__call__
    fixed = None
    if isinstance(tool, FunctionTool):
        like, fixed = tool.real_fn, tool.partial_params
    return FunctionTool(
        gate.wrap(tool, sieve, like=like),
        tool.metadata,
        gate.wrap(tool.acall, sieve, like=like, awaits=True) if isinstance(tool, AsyncBaseTool) else None,
        callback=_unchanged,
        partial_params=fixed,
    )


def _written(function: Function, tool: FunctionTool) -> Function:
    """The user's function behind this one. LlamaIndex's sync and async adapters have no signature."""
    return tool.real_fn if getattr(function, "__module__", None) == FunctionTool.__module__ else function


def _unchanged(output: ToolOutput) -> ToolOutput:
    """What a callback returns is the tool's output, so the inner tool's is not wrapped again."""
    return output
