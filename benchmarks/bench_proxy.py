"""What `automorph proxy` adds to a call, beside FastMCP's proxy: each less the same call with no proxy.

The server, `echo_server.py`, sends the argument back. It is bare, since the time of one on the official SDK
varies between processes by as much as a proxy adds. Ours runs under a policy, with a key to watch for, and
journals each call. FastMCP's runs as its docs show, and also with one session held.
"""

import json
import os
import subprocess
import sys
import tempfile
from base64 import b64encode
from itertools import count
from random import Random

from bench_calls import AUTOMORPH
from harness import ROOT, Case, main, ours

SERVER = [sys.executable, str(ROOT / "benchmarks/echo_server.py")]
#: FastMCP needs a newer `mcp` than the other peers allow.
FASTMCP_PYTHON = ROOT / ".envs/fastmcp/bin/python"
FASTMCP_PROXY = """
import asyncio, sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp import Client

async def serve(how, command, *words):
    transport = StdioTransport(command, list(words))
    if how == "documented":
        return await create_proxy(transport).run_async(show_banner=False)
    async with Client(transport, mode="legacy") as client:
        await create_proxy(client).run_async(show_banner=False)

asyncio.run(serve(*sys.argv[1:]))
"""


def text_of(kind, size):
    if kind == "base64":
        return b64encode(Random(0).randbytes(size)).decode()[:size]
    # The licence is ASCII. The manual is not, which makes each conversion to or from UTF-8 slower.
    files = [ROOT / "LICENSE"] if kind == "licence" else sorted(ROOT.glob("docs/*.md"))
    prose = "".join(file.read_text() for file in files)
    return (prose * (size // len(prose) + 1))[:size]


def echo(command, kind, size):
    """A bare client, whose own small cost does not blur the difference."""
    bytes(16 << 20)  # glibc then keeps the memory of long messages
    ids, pipes = count(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}

    def request(method, params):
        server.stdin.write(
            b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}\n' % (next(ids), method, params)
        )
        server.stdin.flush()
        while b'"method"' in (line := server.stdout.readline())[:40]:
            pass
        return line

    def call():
        answer = request(b"tools/call", params)
        assert b"Echo: " in answer[:200] and len(answer) > size, answer[:500]

    params = json.dumps(
        {"name": "echo", "arguments": {"message": text_of(kind, size)}}, ensure_ascii=False
    ).encode()
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    with subprocess.Popen(command, bufsize=1 << 20, **pipes) as server:
        request(b"initialize", json.dumps(hello).encode())
        server.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        request(b"tools/list", b"{}")
        yield call


def cases():
    from automorph_sdk.client import Profile

    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOMORPH_HOME"] = home
        Profile().reserve_key()
        Profile().policy_path.write_text('allow = ["echo"]\nrule = [{kind = "no_deletes"}]')
        for name, *work in (
            ("a small call", "licence", 100),
            ("1 MB of ASCII prose each way", "licence", 10**6),
            ("1 MB of this manual each way", "manual", 10**6),
            ("1 MB of base64 each way", "base64", 10**6),
        ):
            rivals = [
                ours(
                    echo,
                    [str(FASTMCP_PYTHON), "-c", FASTMCP_PROXY, how, *SERVER],
                    *work,
                    name=f"FastMCP 4.2.12, {how}",
                )
                for how in ("documented", "one session")
            ]
            yield Case(
                f"proxy adds to {name}",
                ours(echo, [AUTOMORPH, "proxy", "--", *SERVER], *work),
                [(rival, 2) for rival in rivals],
                clock="wall",
                added_to=ours(echo, SERVER, *work),
                turns=15,
            )


if __name__ == "__main__":
    main(cases)
