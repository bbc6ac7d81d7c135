"""Tools for CrewAI."""

from collections.abc import Iterable
from typing import Any, Unpack

from crewai.tools.base_tool import BaseTool, Tool

from automorph_sdk.integrations.gate import Gate, GuardOptions, gates, require_inherited, require_kind
from automorph_sdk.integrations.offer import Client, MarketOptions, offers
from automorph_sdk.integrations.toolset import Reply
from automorph_sdk.tools.schema import Schema

_WAYS_IN = ("run", "arun", "to_structured_tool")


def marketplace_tools(client: Client, **options: Unpack[MarketOptions]) -> list[BaseTool]:
    """The marketplace as CrewAI tools."""
    return [
        Tool(
            name=offer.name,
            description=offer.description,
            args_schema=offer.arguments_model(_nullable(offer.parameters)),
            func=offer.functions()[0],
            cache_function=_never,
        )
        for offer in offers(client, **options)
    ]


def guard_tools(tools: Iterable[BaseTool], **options: Unpack[GuardOptions]) -> list[BaseTool]:
    """Guarded copies of CrewAI tools."""
    checked = [require_kind(tool, BaseTool) for tool in tools]  # type: ignore[type-abstract]
    return [_guarded(*pair) for pair in gates(checked, lambda tool: tool.name, **options)]


def _guarded(tool: BaseTool, gate: Gate) -> BaseTool:
    if gate.spends:
        gate.on_error = _tell_model
    if isinstance(tool, Tool):
        require_inherited(tool, Tool, (*_WAYS_IN, "_run", "_arun"))
        guarded: BaseTool = tool.model_copy(update={"func": gate.wrap(tool.func)})
    else:
        require_inherited(tool, BaseTool, _WAYS_IN)
        has_async = getattr(type(tool), "_arun", None) is not getattr(BaseTool, "_arun", None)
        guarded = gate.wrap_methods(tool, ["_run", "_arun"] if has_async else ["_run"])
    guarded.cache_function = _never
    return guarded


def _tell_model(error: Exception) -> str:
    """CrewAI calls a tool again, by itself, when it raises. One that spends may have paid already."""
    fields = {
        "code": "outcome_unknown",
        "message": f"the tool raised {type(error).__name__}: {error}",
        "hint": "It may have paid first. Find out before you call it again.",
    }
    return Reply({"error": fields}, is_error=True).text


def _never(arguments: Any = None, result: Any = None) -> bool:
    """A cached answer would repeat a stale status, or a refusal that a person has since approved."""
    return False


def _nullable(schema: Schema) -> Schema:
    """CrewAI makes a model send every argument, so an optional one must be able to be null."""
    if "items" in schema:
        return {**schema, "items": _nullable(schema["items"])}
    if "properties" not in schema:
        return schema
    properties = {name: _nullable(field) for name, field in schema["properties"].items()}
    for name in properties.keys() - set(schema.get("required", ())):
        field = dict(properties[name])
        about = {"description": field.pop("description")} if "description" in field else {}
        properties[name] = {"anyOf": [field, {"type": "null"}], **about}
    return {**schema, "properties": properties}
