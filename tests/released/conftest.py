"""The released commit, built from this repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.programs import missing, require

RELEASED = "8c97f90"
ROOT = Path(__file__).parent.parent.parent


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with the released tree. On PYTHONPATH, it is imported in place of today's package."""
    archive = subprocess.run([require("git"), "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"commit {RELEASED} in the git history")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tree:
        tree.extractall(folder, filter="data")
    return folder
