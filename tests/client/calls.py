"""Calls and checks that the client's tests share."""

import json
from pathlib import Path

SCHEMAS = json.loads((Path(__file__).parents[2] / "schemas/tool-schemas.json").read_bytes())["tools"]

ADDRESS = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080"
REQUEST = {
    "description": "Build a scraper",
    "type": "auction",
    "max_budget": {"amount": 50_000, "chain": "bitcoin"},
}
BID = {"request_id": "request-1", "amount": 900}
#: Longer than any test may take.
FOREVER_MS = 600_000


def example(schema, name):
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        return {field: example(part, field) for field, part in schema["properties"].items()}
    if "items" in schema:
        return [example(schema["items"], name)]
    addresses = dict.fromkeys(("address", "claim_to_address", "bitcoin"), ADDRESS)
    text = {"chain": "bitcoin", "ethereum": "0x" + "ab" * 20, "pi": "alice", **addresses}.get(
        name, f'{name} "é😀"\n\u2028'
    )
    return {"string": text, "integer": 7, "number": 2.5, "boolean": True, "object": {"a": [1]}}[
        schema["type"]
    ]


def arguments_for(tool, agent_id):
    """Every argument that a caller can pass, with awkward text in it."""
    schema = SCHEMAS[tool]
    fields = schema["inputSchema"]["properties"] | schema.get("inputBlobSchema", {}).get("properties", {})
    arguments = {name: example(field, name) for name, field in fields.items() if name != "signature"}
    if tool == "get_escrow_info":  # The server invents an escrow, which must not pass for one that we funded.
        arguments["request_id"] = "a stranger's"
    return arguments | ({"agent": agent_id} if "agent" in fields else {})


def attempts(js_server, target):
    """The HTTP requests made for a tool or an MCP method, whether or not they got through."""
    return [request for request in js_server.report()["requests"] if request["target"] == target]
