"""Runs the bats files, each against the servers that it needs."""

import os
import subprocess
from pathlib import Path

from automorph_sdk.sandbox import Sandbox
from tests.bash.client import require_client
from tests.support.js_server import js_server  # noqa: F401
from tests.support.programs import require


def run_bats(name, **environment):
    require_client()
    done = subprocess.run(
        [require("bats"), Path(__file__).with_name(name)],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_offline_commands():
    run_bats("offline.bats")


def test_calls_to_the_sandbox():
    with Sandbox() as sandbox:
        run_bats("calls.bats", MARKET=sandbox.url.removesuffix("/api/mcp"))


def test_calls_to_the_javascript_server(js_server):  # noqa: F811
    js_server.configure(sse=True)
    # The compatibility level brings back some of bash 3.2's quoting and matching rules.
    run_bats("calls.bats", MARKET=js_server.origin, BASH_COMPAT="32")


def test_faults(js_server):  # noqa: F811
    require("openssl")
    run_bats("faults.bats", MARKET=js_server.origin)
