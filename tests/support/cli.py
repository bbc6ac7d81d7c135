"""Runs the real `automorph` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

AUTOMORPH = str(Path(sys.executable).with_name("automorph"))


def automorph(*words, code=0, stdin="", **environment):
    run = subprocess.run(
        [AUTOMORPH, *map(str, words)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert "Traceback" not in run.stderr, run.stderr
    assert run.returncode == code, run.stdout + run.stderr
    return run


def automorph_json(*words, **keywords):
    return json.loads(automorph(*words, "--json", **keywords).stdout)
