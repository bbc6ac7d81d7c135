"""An MCP server on stdio whose one tool sends its argument back, in a time that hardly varies."""

import sys

import orjson

TOOL = {"name": "echo", "inputSchema": {"type": "object", "properties": {"message": {"type": "string"}}}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
        return {"result": {"protocolVersion": "2025-11-25", **about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": f"Echo: {params['arguments']['message']}"}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


bytes(16 << 20)  # glibc then keeps the memory of long messages
for line in open(0, "rb", buffering=1 << 20):  # noqa: SIM115
    if "id" in (request := orjson.loads(line)):
        response = answer(request["method"], request.get("params")) | {"jsonrpc": "2.0", "id": request["id"]}
        sys.stdout.buffer.write(orjson.dumps(response, option=orjson.OPT_APPEND_NEWLINE))
        sys.stdout.flush()
