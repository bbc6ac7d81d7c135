"""What the gateway adds to a call: the official MCP client through it, less the same client without it.

Without the gateway, the client signs and verifies by hand. With it, the guard and the journal run too.
"""

import os
import subprocess
import sys
import tempfile

from bench_calls import AUTOMORPH, call_of
from harness import ROOT, Case, main, ours


def connect(target, mode, token=None):
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    if isinstance(target, str):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        transport = streamable_http_client(target, http_client=httpx2.AsyncClient(headers=headers))
    else:
        transport = StdioServerParameters(command=target[0], args=target[1:], env=dict(os.environ))
    return Client(transport, mode=mode, validate_tool_results=False)


def call_named(work):
    return ("search_requests", {}) if work == "rows" else call_of(work)


async def through_gateway(target, mode, work):
    tool, arguments = call_named(work)

    async def call():
        assert not (await client.call_tool(tool, arguments)).is_error

    async with connect(target, mode, os.environ["AUTOMORPH_GATEWAY_TOKEN"]) as client:
        yield call


async def direct(target, work):
    from automorph_sdk import create_signed_input, derive_shared_secret, is_signed_input, verify_blob
    from automorph_sdk.client import Profile
    from automorph_sdk.tools import TOOLS

    tool, arguments = call_named(work)
    agent = Profile().load().identity
    secret = derive_shared_secret(agent.private_key, agent.server_public_key)
    plain = {name: value for name, value in arguments.items() if name in TOOLS[tool].plain_fields}
    signed = {name: value for name, value in arguments.items() if name in TOOLS[tool].signed_fields}

    async def call():
        given = arguments
        if is_signed_input(tool):
            blob = create_signed_input(agent.agent_id, signed, secret)
            given = {"agent": agent.agent_id, "signed_blob": blob, **plain}
        answer = await client.call_tool(tool, given)
        assert not answer.is_error
        if blob := answer.structured_content.get("signed_blob"):
            verify_blob(blob, agent.agent_id, secret)

    async with connect(target, "legacy") as client:
        yield call


def cases():
    sys.path.append(str(ROOT))
    from tests.integrations.helpers import http_gateway
    from tests.support.js_server import JsServer

    def automorph(*words):
        return subprocess.run([AUTOMORPH, *words], check=True, capture_output=True, text=True).stdout.strip()

    with JsServer() as server, tempfile.TemporaryDirectory() as home:
        server.configure(record=False)
        row = {"id": "3f1c2a34-9d1e-4c57-8a0b-5b6c7d8e9f00", "description": "Summarise a report. " * 10}
        row |= {"tags": ["text"], "maxBudget": 5000, "type": "auction", "createdAt": "2026-01-01T00:00:00Z"}
        server.fault("answer", "search_requests", times=-1, plain={"count": 50, "requests": [row] * 50})
        os.environ["AUTOMORPH_HOME"] = home
        automorph("register", "bench", "--server", server.url)
        os.environ["AUTOMORPH_GATEWAY_TOKEN"] = automorph("token", "issue", "bench", "--scope", "*")
        with http_gateway("--tools", "*") as url:
            fronts = (
                ("HTTP", url, "auto"),
                ("HTTP, 2025 protocol", url, "legacy"),
                ("stdio", [AUTOMORPH, "gateway", "--tools", "*"], "auto"),
            )
            for name, work in (("signed write", 0), ("list of 50 rows", "rows"), ("write of 100 kB", 10**5)):
                for front, target, mode in fronts:
                    yield Case(
                        f"gateway adds to a {name}, {front}",
                        ours(through_gateway, target, mode, work),
                        clock="wall",
                        added_to=ours(direct, server.stdio if front == "stdio" else server.url, work),
                        turns=9,
                    )


if __name__ == "__main__":
    main(cases)
