"""One tool call: check it as the schema says, run its handler, and shape and sign the answer."""

import json
import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct, to_builtins

from automorph_sdk.errors import InvalidBlobError, ToolError
from automorph_sdk.sandbox.market import Market, require, whole
from automorph_sdk.sandbox.settings import MAX_RECORD_BYTES
from automorph_sdk.sandbox.tools import HANDLERS
from automorph_sdk.signing.blobs import MAX_AGE, verify_blob
from automorph_sdk.signing.jsontext import JsonObject, dump_json
from automorph_sdk.tools.schema import Schema, Tool
from automorph_sdk.tools.validation import check_arguments

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_CONTENT_FIELDS = frozenset({"results", "data"})
#: The schema gives these a plain type, and describes them as null when absent.
_NULLABLE = frozenset({"skill", "message", "onchain_refund_time", "escrow_deploy_txid"})
_SAFE_INTEGER = 2**53


def run_tool(market: Market, tool: Tool, sent: JsonObject) -> JsonObject:
    """Return the answer as it goes on the wire. Call this inside a transaction."""
    arguments = _read_arguments(market, tool, sent)
    answer = HANDLERS[tool.name](market, **arguments)
    if isinstance(answer, Struct):
        answer = to_builtins(answer)
    subject = answer.setdefault("agent", arguments.get("agent"))
    answer.setdefault("requestId", arguments.get("request_id"))
    nulls: Collection[str] = (
        _NULLABLE if market.switches.null_fields else answer.keys() & {"onchain_refund_time"}
    )
    shaped: JsonObject = _shape(tool.schema["outputSchema"], answer, nulls)
    # The hosted service's balance tools are said to sign, but have no field for a blob.
    if tool.signed_output and subject and not tool.output_blob_optional:
        shaped["signed_blob"] = market.sign(subject, _shape(tool.schema["outputBlobSchema"], answer, nulls))
    if market.switches.single_use_blobs and tool.signed_input and (blob := sent.get("signed_blob")):
        require((use := (tool.name, hash(str(blob)))) not in market.used_blobs, "signed_blob was used before")
        market.used_blobs.add(use)
    return shaped


def _read_arguments(market: Market, tool: Tool, sent: JsonObject) -> JsonObject:
    arguments = _declared(tool.plain_fields, sent)
    required_plain = tool.schema["inputSchema"].get("required", ())
    require(not tool.needs_agent or isinstance(arguments.get("agent"), str), "agent is required")
    before_registration = tool.input_blob_optional and not market.db.agents.count(id=arguments["agent"])
    if tool.signed_input and not before_registration:
        signed = _declared(tool.signed_fields, _verified_fields(market, arguments["agent"], sent))
        for name in signed.keys() & tool.plain_fields.keys():
            plain = arguments.get(name, None if name in required_plain else signed[name])
            require(plain == signed[name], f"{name} must be the same inside and outside the blob")
        arguments.update(signed)
    # An optional text that is empty only brings a nested field of its name under the MAC.
    required = (*required_plain, *tool.arguments["required"])
    arguments = {name: value for name, value in arguments.items() if value != "" or name in required}
    check_arguments(tool, arguments, allow_unknown=True)
    arguments.pop("lang", None)
    size = len(dump_json({name: arguments[name] for name in arguments.keys() - _CONTENT_FIELDS}))
    require(size <= MAX_RECORD_BYTES, f"the arguments are over {MAX_RECORD_BYTES >> 10} KiB")
    return arguments


def _declared(fields: Any, given: JsonObject) -> JsonObject:
    return {name: value for name, value in given.items() if name in fields and value is not None}


def _verified_fields(market: Market, agent_id: str, sent: JsonObject) -> JsonObject:
    blob = sent.get("signed_blob")
    if not isinstance(blob, str):
        raise ToolError("signed_blob is required")
    try:
        fields = verify_blob(blob, agent_id, market.contact(agent_id).secret, max_age=MAX_AGE)["data"]
    except InvalidBlobError as error:
        raise ToolError(f"invalid signed_blob: {error}") from error
    if _ESCAPED_SURROGATE.search(blob):
        # Half a surrogate pair cannot be stored as UTF-8; it becomes U+FFFD, as it does in Node.
        text = json.dumps(fields, ensure_ascii=False).encode("utf-16", "surrogatepass")
        fields = json.loads(text.decode("utf-16", "replace"))
    return fields


def _shape(schema: Schema, value: Any, nulls: Collection[str]) -> Any:
    """Keep only what the schema declares, so that a stored record gives away nothing more."""
    if "properties" in schema and type(value) is dict:
        return {
            name: item if type(item) in (str, bool) else _shape(field, item, nulls)
            for name, field in schema["properties"].items()
            if (item := value.get(name)) is not None or "null" in field["type"] or name in nulls
        }
    if "items" in schema and type(value) is list:
        return [_shape(schema["items"], item, nulls) for item in value]
    if type(value) is int and abs(value) > _SAFE_INTEGER:
        return whole(value)
    return value
