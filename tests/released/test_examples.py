"""The released docs' examples run on today's code, once the changelog's upgrade steps are applied."""

from itertools import product

import pytest

from tests import test_docs as docs

EXAMPLES = [
    *((page, "python") for page in ("README", "docs/client", "docs/dashboard", "docs/escrow", "docs/events")),
    *((page, "bash") for page in ("README", "docs/cli")),
    *product(("docs/gateway", "docs/guard", "docs/jobs", "docs/journal", "docs/sandbox"), ("python", "bash")),
]

#: For each page: the released text, what it becomes, and words of the changelog's step that say so.
UPGRADES = {}


@pytest.mark.parametrize(("name", "language"), EXAMPLES)
def test_released_examples_run(released, name, language, tmp_path):
    text = (released / f"{name}.md").read_text("utf-8")
    for old, new, step in UPGRADES.get(name, []):
        assert old in text
        assert step in (docs.ROOT / "CHANGELOG.md").read_text("utf-8")
        text = text.replace(old, new)
    (page := tmp_path / "page.md").write_text(text, "utf-8")
    assert docs.script_of(page, language)
    docs.test_examples_run(page, language, tmp_path)
