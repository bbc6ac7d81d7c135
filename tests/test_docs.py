"""Runs the examples in the README and the docs.

A page's python blocks run in order as one script, and its bash blocks as another. A block whose first line
is `# name.ext` is saved under that name instead. Console and text blocks are not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
RUN_PYTHON = """
import ast, asyncio, sys
code = compile(open(sys.argv[1]).read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if pending := eval(code):
    asyncio.run(pending)
"""
RUNNERS = {"python": [sys.executable, "-c", RUN_PYTHON], "bash": ["bash", "-euo", "pipefail"]}


def script_of(page, language):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return "\n".join(text for kind, text in blocks if kind == language and not FILE_NAME.match(text))


# tests/frameworks runs that page, where the packages that it needs are installed.
RUNNABLE = [page for page in PAGES if page.name != "frameworks.md"]
EXAMPLES = [(page, language) for page in RUNNABLE for language in RUNNERS if script_of(page, language)]


@pytest.mark.parametrize(("page", "language"), EXAMPLES, ids=lambda value: getattr(value, "name", value))
def test_examples_run(page, language, tmp_path):
    for _, text in BLOCK.findall(page.read_text("utf-8")):
        if named := FILE_NAME.match(text):
            (tmp_path / named[1]).write_text(text, "utf-8")
    for folder in ("bash", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "example").write_text(script_of(page, language), "utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run = subprocess.run(
        [*RUNNERS[language], "example"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
