"""A lazy package lists its names twice: for Python, and for type checkers."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import automorph_sdk

ROOT = Path(automorph_sdk.__file__).parent
LAZY_PACKAGES = [
    ".".join(file.parent.relative_to(ROOT.parent).parts)
    for file in sorted(ROOT.rglob("__init__.py"))
    if "lazy_exports" in file.read_text()
]


@pytest.mark.parametrize("name", LAZY_PACKAGES)
def test_type_checkers_see_what_python_loads(name):
    package = import_module(name)
    [typed] = [
        node for node in ast.parse(Path(package.__file__).read_text()).body if isinstance(node, ast.If)
    ]
    declared = {
        alias.name: getattr(import_module(line.module), alias.name)
        for line in typed.body
        for alias in line.names
    }
    assert declared == {export: getattr(package, export) for export in package.__all__}
