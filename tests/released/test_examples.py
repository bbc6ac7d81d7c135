"""The released docs' examples run on today's code, once the changelog's upgrade steps are applied."""

import pytest

from tests import test_docs as docs

PAGES = ["README.md", *(f"docs/{name}.md" for name in (
    "bash", "cli", "client", "dashboard", "escrow", "events", "gateway", "guard", "jobs", "journal", "sandbox", "trust"
))]  # fmt: skip

#: For each page: the released text, what it becomes, and words of the changelog's step that say so.
UPGRADES = {}


@pytest.mark.parametrize("language", docs.RUNNERS)
@pytest.mark.parametrize("name", PAGES)
def test_released_examples_run(released, name, language, tmp_path):
    text = (released / name).read_text("utf-8")
    for old, new, step in UPGRADES.get(name, []):
        assert old in text
        assert step in (docs.ROOT / "CHANGELOG.md").read_text("utf-8")
        text = text.replace(old, new)
    (page := tmp_path / "page.md").write_text(text, "utf-8")
    docs.test_examples_run(page, language, tmp_path)
