"""The marketplace's tools, as `tool-schemas.json` describes them."""

from automorph_sdk.tools.schema import (
    SIGNED_INPUT_TOOLS,
    SIGNED_OUTPUT_TOOLS,
    TOOL_SCHEMAS,
    TOOLS,
    Tool,
    find_tool,
    get_blob_field_names,
    get_tool_schema,
    is_signed_input,
    is_signed_output,
    value_at,
)

__all__ = [
    "SIGNED_INPUT_TOOLS",
    "SIGNED_OUTPUT_TOOLS",
    "TOOLS",
    "TOOL_SCHEMAS",
    "Tool",
    "find_tool",
    "get_blob_field_names",
    "get_tool_schema",
    "is_signed_input",
    "is_signed_output",
    "value_at",
]
