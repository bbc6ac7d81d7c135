"""Tools for Pydantic AI."""

from collections.abc import Iterable
from copy import copy
from dataclasses import fields
from typing import Any, Unpack

from pydantic_ai import RunContext, Tool
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.exceptions import ToolFailed

from automorph_sdk.guard import context
from automorph_sdk.integrations.call_keys import called_as
from automorph_sdk.integrations.gate import Function, Gate, GuardOptions, gates, require_kind, without
from automorph_sdk.integrations.offer import Client, MarketOptions, offers
from automorph_sdk.integrations.toolset import Reply


def marketplace_tools(client: Client, **options: Unpack[MarketOptions]) -> list[Tool[Any]]:
    """The marketplace as Pydantic AI tools."""
    tools: list[Tool[Any]] = [
        Tool.from_schema(offer.functions(_answer)[1], offer.name, offer.description, offer.parameters)
        for offer in offers(client, **options)
    ]
    return [_with_call_ids(tool, tool.function_schema.function) for tool in tools]


def guard_tools(tools: Iterable[Tool[Any] | Function], **options: Unpack[GuardOptions]) -> list[Tool[Any]]:
    """Guarded copies of `tools`, which are `Tool`s or functions."""
    checked = [Tool(tool) if callable(tool) else require_kind(tool, Tool) for tool in tools]
    return [_guarded(*pair) for pair in gates(checked, lambda tool: tool.name, _refuse, **options)]


def _answer(reply: Reply) -> str:
    return _refuse(reply) if reply.is_error else reply.text


def _refuse(reply: Reply) -> str:
    raise ToolFailed(reply.text)


def _guarded(tool: Tool[Any], gate: Gate) -> Tool[Any]:
    schema = tool.function_schema
    return _with_call_ids(tool, gate.wrap(schema.function, without(RunContext), awaits=schema.is_async))


def _with_call_ids(tool: Tool[Any], function: Function) -> Tool[Any]:
    """Return a copy of `tool` that runs `function`."""
    schema, changed = tool.function_schema, copy(tool)
    parts = {field.name: getattr(schema, field.name) for field in fields(schema) if field.init}
    changed.function = parts["function"] = function
    changed.function_schema = _KeyedSchema(**parts)
    return changed


class _KeyedSchema(FunctionSchema):
    async def call(self, args_dict: dict[str, Any], ctx: RunContext[Any]) -> Any:
        # A program that calls a tool itself may give no context.
        run = context.current.get().run or getattr(ctx, "run_id", None)
        with called_as(getattr(ctx, "tool_call_id", None), run):
            return await super().call(args_dict, ctx)
