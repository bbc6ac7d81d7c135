"""Runs the bash client."""

import subprocess
from pathlib import Path

from tests.support.programs import require

FOLDER = Path(__file__).parents[2] / "bash"


def require_client():
    for name in ("bash", "curl", "jq", "node", "npm"):
        require(name)


def run_client(*words, stdin=b""):
    """Return the stdout of a command that must succeed."""
    require_client()
    done = subprocess.run([FOLDER / "automorph-sdk.sh", *words], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
