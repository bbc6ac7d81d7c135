"""Whole commands of the bash client, beside `automorph`, against a sandbox on loopback."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
from harness import Case, command, ours

BASH = str(harness.ROOT / "bash/automorph-sdk.sh")
PYTHON = str(Path(sys.executable).with_name("automorph"))


def both(name, *words, under=None):
    rival = ours(command, PYTHON, *words, "--json", name="automorph call")
    return Case(name, ours(command, BASH, *words), [(rival, 1)], clock="wall", under=under, turns=9)


def cases():
    from automorph_sdk.sandbox import Sandbox

    with tempfile.TemporaryDirectory() as home, Sandbox() as sandbox:
        os.environ.update(AUTOMORPH_HOME=home, AUTOMORPH_SERVER=sandbox.url, AUTOMORPH_PROFILE="default")
        subprocess.run([BASH, "register", "bench"], check=True, capture_output=True)
        request = {
            "description": "Work",
            "type": "auction",
            "max_budget": {"amount": 5000, "chain": "bitcoin"},
        }
        yield both("bash: a signed call", "call", "create_request", json.dumps(request), under=0.3)
        yield both("bash: an unsigned read", "call", "list_tags")
        large = Path(home, "large.json")
        large.write_text(json.dumps({"rows": [{"id": row, "text": "x" * 80} for row in range(10_000)]}))
        yield Case("bash: sign 1 MB", ours(command, BASH, "sign", f"@{large}"), clock="wall")


if __name__ == "__main__":
    harness.main(cases)
