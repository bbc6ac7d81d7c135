"""Tools for CrewAI."""

import json
from collections.abc import Iterable
from typing import Any, Unpack

from crewai.tools.base_tool import BaseTool, Tool
from crewai.tools.structured_tool import CrewStructuredTool

from automorph_sdk.integrations.gate import (
    Gate,
    GuardOptions,
    gates,
    require_inherited,
    require_kind,
    with_methods,
)
from automorph_sdk.integrations.offer import Client, MarketOptions, OfferedTool, offers
from automorph_sdk.integrations.toolset import Reply
from automorph_sdk.tools.schema import Schema

_WAYS_IN = ("run", "arun", "to_structured_tool")


class MarketplaceTool(BaseTool):
    _offer: OfferedTool

    def __init__(self, offer: OfferedTool) -> None:
        model = offer.arguments_model(_nullable(offer.parameters))
        super().__init__(
            name=offer.name, description=offer.description, args_schema=model, cache_function=_never
        )
        self._offer = offer
        if self.description != offer.description:  # CrewAI 1.6 lists the arguments here, but not their shape.
            self.description += f"\nSchema of the arguments: {json.dumps(offer.parameters)}"

    def to_structured_tool(self) -> CrewStructuredTool:
        return _uncached(self)

    # CrewAI 1.6 adds `security_context` to what the model sent.
    def _run(self, /, *, security_context: object = None, **arguments: Any) -> str:
        return self._offer.call_sync(arguments).text

    async def _arun(self, /, *, security_context: object = None, **arguments: Any) -> str:
        return (await self._offer.call(arguments)).text


def marketplace_tools(client: Client, **options: Unpack[MarketOptions]) -> list[BaseTool]:
    """The marketplace as CrewAI tools."""
    return [MarketplaceTool(offer) for offer in offers(client, **options)]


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
    return with_methods(guarded, {"to_structured_tool": _uncached})


def _uncached(tool: BaseTool) -> CrewStructuredTool:
    """Agents call this form of a tool, to which CrewAI 1.6 does not pass on `cache_function`."""
    structured = BaseTool.to_structured_tool(tool)
    vars(structured)["cache_function"] = _never
    return structured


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
