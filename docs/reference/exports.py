"""Tells the API reference which names a package exports, where its `__all__` is computed at run time."""

import griffe


class LazyExports(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: object) -> None:
        # Such a package imports its public names, and nothing else, under TYPE_CHECKING.
        if "_EXPORTS" in mod.members:
            mod.exports = [name for name, member in mod.members.items() if not member.runtime]
