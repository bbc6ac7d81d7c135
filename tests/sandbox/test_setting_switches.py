"""Setting switches from a test suite and from the command line."""

import re
import subprocess
import sys
from pathlib import Path

from automorph_sdk.sandbox import SWITCHES, Sandbox
from tests.support.cli import automorph, automorph_json

SUITE = """
import pytest

pytestmark = pytest.mark.automorph_sandbox("lost_events", "rate_limit", time_scale=0.5)

@pytest.mark.automorph_sandbox("lost_events=off", switches={"rate_limit": 7}, registration_fee=9)
def test_it(automorph_sandbox):
    status = automorph_sandbox.status()
    assert status["switches"] == {"rate_limit": 7, "bare_events": True}
    assert (status["time_scale"], status["registration_fee"]) == (0.5, 9)
"""


def test_markers_and_the_option_add_up(tmp_path):
    (tmp_path / "test_mine.py").write_text(SUITE)
    words = [sys.executable, "-m", "pytest", "--strict-markers", "--automorph-switch=bare_events"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_command_line(home):
    assert "did you mean outage" in automorph("sandbox", "start", "--switch", "outtage", code=2).stderr
    assert automorph_json("sandbox", "switch") == SWITCHES and not (home / "sandbox").exists()
    with Sandbox(home / "sandbox") as sandbox:
        automorph(
            "sandbox", "start", "--switch", "outage=5", "--switch", "lost-events", "--time-scale", "0.1"
        )
        assert automorph_json("sandbox", "switch", "lost_events=off") == {"switches": {"outage": 5}}
        assert sandbox.status()["time_scale"] == 0.1


def test_the_manual_lists_every_switch():
    manual = (Path(__file__).parents[2] / "docs/switches.md").read_text("utf-8")
    tables = manual.partition("## Details")[0]
    assert re.findall(r"^\| `(\w+)", tables, re.MULTILINE) == list(SWITCHES)
