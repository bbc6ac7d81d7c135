import ast

import pytest

from tests.released.conftest import released  # noqa: F401
from tests.test_docs import BLOCK, FILE_NAME, ROOT, script_of


@pytest.mark.parametrize("is_released", [False, True])
async def test_the_examples_run(is_released, request, tmp_path, monkeypatch, capsys):
    """In this process, since importing every framework again would take longer than all the other tests."""
    page = (request.getfixturevalue("released") if is_released else ROOT) / "docs/frameworks.md"
    monkeypatch.chdir(tmp_path)
    for _, text in BLOCK.findall(page.read_text("utf-8")):
        if named := FILE_NAME.match(text):
            (tmp_path / named[1]).write_text(text, "utf-8")
    names = {"__name__": "example"}
    await eval(compile(script_of(page, "python"), page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    names["guard"].close()
    printed = capsys.readouterr().out
    assert printed.count('"error"') == printed.count("over_budget") == 1
    assert printed.count("sent 100 to") == 5
