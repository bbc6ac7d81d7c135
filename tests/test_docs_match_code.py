"""Holds the pages that list things to the code that defines them."""

import re
from pathlib import Path

import click

from automorph_sdk.cli.app import automorph
from automorph_sdk.client.saved.settings import SETTINGS
from automorph_sdk.jobs.states import TRANSITIONS

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "automorph_sdk"
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text("utf-8")
CLI = (ROOT / "docs/cli.md").read_text("utf-8")
VARIABLE = re.compile(r"AUTOMORPH_[A-Z_]*[A-Z]")


def section(page, heading):
    return page.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def commands_of(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        yield name
        if isinstance(command := group.get_command(context, name), click.Group):
            yield from (f"{name} {inner}" for inner in commands_of(command))


def test_the_diagrams_draw_every_transition_and_no_other():
    diagrams = re.findall(r"```mermaid\n(.*?)```", section(ARCHITECTURE, "Job states"), re.DOTALL)
    drawn = [set(re.findall(r"(\w+) --> (\w+)", diagram)) for diagram in diagrams]
    tables = [TRANSITIONS["buyer"], TRANSITIONS["seller"]]
    assert drawn == [{(before, after) for before in table for after in table[before]} for table in tables]


def test_the_architecture_names_files_that_exist():
    body = ARCHITECTURE.split("\n## Layers\n")[1].split("\n## Adding a tool\n")[0]
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", body)
    assert paths
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_the_command_line_page_lists_every_command_and_no_other():
    first_cells = re.findall(r"^\| (`.*?) \|", section(CLI, "Commands"), re.MULTILINE)
    listed = {name for cell in first_cells for name in re.findall(r"`([a-z]+(?: [a-z][a-z-]*)?)", cell)}
    assert listed | {name.split()[0] for name in listed} == set(commands_of(automorph))


def test_the_command_line_page_lists_every_variable_and_no_other():
    used = {name for path in PACKAGE.rglob("*.py") for name in VARIABLE.findall(path.read_text("utf-8"))}
    used |= {f"AUTOMORPH_{name.upper()}" for name in SETTINGS}
    assert set(VARIABLE.findall(section(CLI, "Variables"))) == used


def test_the_readme_and_the_index_link_to_every_page():
    pages = {path.name for path in ROOT.glob("docs/*.md")} - {"index.md"}
    for name in ("README.md", "docs/index.md"):
        linked = re.findall(r"\]\((?:docs/)?([\w-]+\.md)", (ROOT / name).read_text("utf-8"))
        assert pages - set(linked) == set(), name
