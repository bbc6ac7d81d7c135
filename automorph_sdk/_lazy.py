"""Lazy package exports, so that a program pays only for the names it uses."""

import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module


def lazy_exports(package: str, names_by_module: Mapping[str, Iterable[str]]) -> Callable[[str], object]:
    """Return a module `__getattr__` that imports each name from its module, a relative one, on first use."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f".{homes[name]}", package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
