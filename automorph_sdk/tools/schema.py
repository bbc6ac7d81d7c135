"""Reads the schema file. Code asks a `Tool` what to do, and never branches on a tool's name."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from automorph_sdk.common.names import did_you_mean
from automorph_sdk.errors import InvalidArgumentsError

Schema = dict[str, Any]

_FILE = Path(__file__).with_name("tool-schemas.json")
TOOL_SCHEMAS: dict[str, Schema] = json.loads(_FILE.read_bytes())["tools"]
SIGNED_INPUT_TOOLS = frozenset(name for name, schema in TOOL_SCHEMAS.items() if schema["signedInput"])
SIGNED_OUTPUT_TOOLS = frozenset(name for name, schema in TOOL_SCHEMAS.items() if schema["signedOutput"])


class Tool:
    """One entry of the schema file; docs/architecture.md explains each key."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.name: str = schema["name"]
        self.description: str = schema.get("description", "")
        self.writes: bool = schema.get("writes", True)
        self.destructive: bool = self.writes and not schema.get("onlyAdds", False)
        self.moves_money: bool = schema.get("movesMoney", False)
        self.spend: Mapping[str, str] = schema.get("spend", {})
        self.refunds: bool = schema.get("refunds", False)
        self.spends = bool(self.spend) and not self.refunds
        self.escrow: Literal["opens", "funds", "describes"] | None = schema.get("escrow")
        self.stored_keys: bool = schema.get("storedKeys", False)
        self.secret_fields = frozenset[str](schema.get("secretFields", ()))
        self.signed_input: bool = schema["signedInput"]
        self.signed_output: bool = schema["signedOutput"]
        self.input_blob_optional: bool = schema.get("inputBlobOptional", False)
        self.output_blob_optional: bool = schema.get("outputBlobOptional", False)
        self.signed_for: Literal["caller", "agent", "newAgent"] = schema.get("signedFor", "caller")
        self.signs_message: Mapping[str, str] | None = schema.get("signsMessage")
        #: Each argument that is an address, and how its chain is found: `chain`, `chainIn` or `escrowOf`.
        self.addresses: Mapping[str, Mapping[str, str]] = schema.get("addresses", {})
        self.cover_from: str | None = schema.get("coverFrom")
        self.server_key_field: str | None = schema.get("serverKeyField")
        self.echoes: Mapping[str, str] = schema.get("echoes", {})
        self.statuses: list[str] = schema.get("statuses", [])
        self.creates: str | None = schema.get("creates")
        self.plain_fields: Mapping[str, Schema] = self._part("inputSchema", "properties", {})
        self.signed_fields: Mapping[str, Schema] = self._part("inputBlobSchema", "properties", {})
        self.required_in_blob: list[str] = self._part("outputBlobSchema", "required", [])
        #: Whether `agent` is filled in with the caller's own id.
        self.needs_agent = "agent" in self._part("inputSchema", "required", [])

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def _part(self, side: str, key: str, default: object) -> Any:
        return self.schema.get(side, {}).get(key, default)

    def _joined(self, *sides: str) -> Schema:
        properties = {
            name: field for side in sides for name, field in self._part(side, "properties", {}).items()
        }
        required = {name: None for side in sides for name in self._part(side, "required", [])}
        return {"type": "object", "properties": properties, "required": list(required)}

    @cached_property
    def arguments(self) -> Schema:
        """The JSON Schema of what a caller passes: plain and signed fields as one object."""
        joined = self._joined("inputBlobSchema", "inputSchema")
        return {**joined, "required": [name for name in joined["required"] if name != "agent"]}

    @cached_property
    def answer(self) -> Schema:
        """The JSON Schema of what a caller gets. Only the ids and echoes in `required` are never null."""
        joined = self._joined("outputSchema", "outputBlobSchema")
        stated = self.required_in_blob if self.signed_output else joined["required"]
        identifying = {"id", self.creates, *self.echoes}
        return {**joined, "required": [name for name in stated if name in identifying]}

    @cached_property
    def answer_mirrors_call(self) -> bool:
        """Whether an honest answer's blob can hold exactly the fields of the call's blob."""
        return self.signed_output and self.signed_fields.keys() >= set(self.required_in_blob)

    @property
    def summary(self) -> str:
        """What the tool does and what is signed, in a few words."""
        effect = "spends" if self.spends else "writes" if self.writes else "reads"
        sides = [side for side, on in (("call", self.signed_input), ("answer", self.signed_output)) if on]
        return f"{effect}; {' and '.join(sides) + ' signed' if sides else 'unsigned'}"

    @property
    def argument_rows(self) -> list[tuple[str, str, str, str]]:
        """Each argument's name, type, whether it is required, and meaning, for people."""
        required = self.arguments["required"]
        rows = [
            (name, _type_wording(field), "yes" if name in required else "", field.get("description", ""))
            for name, field in self.arguments["properties"].items()
        ]
        return sorted(rows, key=lambda row: not row[2])


def _type_wording(schema: Schema) -> str:
    if "properties" in schema:
        return f"{{{', '.join(schema['properties'])}}}"
    if "items" in schema:
        return f"list of {_type_wording(schema['items'])}"
    return " / ".join(schema.get("enum", [schema["type"]]))


TOOLS: Mapping[str, Tool] = {name: Tool(schema) for name, schema in TOOL_SCHEMAS.items()}
#: The tool whose answer shows the server's key.
KEY_TOOL = next(tool for tool in TOOLS.values() if tool.server_key_field)


def find_tool(name: str) -> Tool:
    """Return the tool of that name, or raise `InvalidArgumentsError`."""
    if isinstance(name, str) and name in TOOLS:
        return TOOLS[name]
    raise InvalidArgumentsError(
        f"there is no tool called {name!r}{did_you_mean(name, TOOLS)}",
        code="unknown_tool",
        hint="`automorph tools` lists them. For a newer tool, use call_raw or `automorph call --raw`.",
    )


def value_at(fields: Mapping[str, Any], path: str) -> Any:
    """Return the value at a dotted path such as `max_budget.amount`, or None."""
    if "." not in path:
        return fields.get(path)
    value: Any = fields
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def get_tool_schema(name: str) -> Schema | None:
    """Return a tool's entry in the schema file, or None for an unknown name."""
    return TOOL_SCHEMAS.get(name)


def is_signed_input(name: str) -> bool:
    """Tell whether a call of this tool carries a signed blob. False for an unknown name."""
    return name in SIGNED_INPUT_TOOLS


def is_signed_output(name: str) -> bool:
    """Tell whether this tool's answer carries a signed blob. False for an unknown name."""
    return name in SIGNED_OUTPUT_TOOLS


def get_blob_field_names(
    schema: Mapping[str, Any] | None, direction: Literal["input", "output"]
) -> dict[str, list[str]]:
    """List a blob's own fields, without `agent_id`, `ts` and `hmac`."""
    if direction not in ("input", "output"):
        raise InvalidArgumentsError(f'the direction is "input" or "output", not {direction!r}')
    if not isinstance(schema, Mapping):
        raise InvalidArgumentsError(
            f"expected a known tool's schema, from get_tool_schema, not {schema!r:.60}"
        )
    blob = schema.get(f"{direction}BlobSchema", {})
    required = list(blob.get("required", []))
    return {
        "required": required,
        "optional": [name for name in blob.get("properties", {}) if name not in required],
    }
