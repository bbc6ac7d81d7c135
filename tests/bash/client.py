"""Runs the bash client."""

import subprocess
from pathlib import Path

from tests.support.programs import require

FOLDER = Path(__file__).parents[2] / "bash"


def require_client():
    for name in ("bash", "curl", "jq", "node", "npm"):
        require(name)


def try_client(*words, stdin=b""):
    require_client()
    return subprocess.run([FOLDER / "automorph-sdk.sh", *words], input=stdin, capture_output=True)


def run_client(*words, stdin=b""):
    """Return the stdout of a command that must succeed."""
    done = try_client(*words, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout
