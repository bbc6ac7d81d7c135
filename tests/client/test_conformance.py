"""The client scenarios of the official MCP conformance suite."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.js_server import FOLDER
from tests.support.programs import missing, require

SUITE = FOLDER / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
CLIENT = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])


@pytest.fixture(scope="module")
def node22():
    if not SUITE.exists():
        missing("`npm ci` in tests/js")
    node = require("node")
    if int(subprocess.check_output([node, "--print", "parseInt(process.versions.node)"])) >= 22:
        return node
    return os.environ.get("NODE22") or missing("Node 22, as `node` or named by NODE22")


def run(node, scenario, folder):
    """Return the checks that did not pass, how many did, and what the client printed."""
    command = [node, SUITE, "client", "--command", CLIENT, "--scenario", scenario, "--output-dir", folder]
    subprocess.run(command, capture_output=True, check=False)
    (results,) = folder.iterdir()
    checks = json.loads((results / "checks.json").read_text())
    assert (results / "stderr.txt").read_text() == ""
    faults = [
        check.get("errorMessage", check["id"])
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    return faults, sum(check["status"] == "SUCCESS" for check in checks), (results / "stdout.txt").read_text()


@pytest.mark.parametrize(
    ("scenario", "checks", "printed"),
    [
        ("initialize", 1, ""),
        ("tools_call", 1, "The sum of 2 and 2 is 4\n"),
        ("sse-retry", 3, "Reconnection test completed successfully\n"),
    ],
)
def test_scenario(node22, tmp_path, scenario, checks, printed):
    # The suite allows a reconnection 200 ms, which a loaded machine can miss.
    for attempt in range(3):
        outcome = run(node22, scenario, tmp_path / str(attempt))
        if not any("late" in fault for fault in outcome[0]):
            break
    assert outcome == ([], checks, printed)
