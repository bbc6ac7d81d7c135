"""The folders that a person has let a model send files from."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from automorph_sdk.common.home import home_directory
from automorph_sdk.errors import InvalidArgumentsError

Folder = str | os.PathLike[str]


class Folders:
    def __init__(self, named: Iterable[Folder] | Folder) -> None:
        named = [named] if isinstance(named, str | os.PathLike) else named
        self.paths = [Path(folder).expanduser().resolve() for folder in named]
        for folder in self.paths:
            if not folder.is_dir():
                raise InvalidArgumentsError(f"{folder} is not a folder")

    def find(self, name: str) -> Path:
        """Return the file that a model names, with links followed. It blocks."""
        found: set[Path] = set()
        for folder in self.paths:
            with suppress(OSError, RuntimeError, ValueError):
                path = (folder / Path(name).expanduser()).resolve()
                if self._is_open(path) and path.is_file():
                    found.add(path)
        if len(found) == 1:
            return found.pop()
        # The same words for a file that is missing, so that they tell nothing of other folders.
        raise InvalidArgumentsError(
            f"{name!r:.200} is {'in several of the folders' if found else 'not a file that may be sent'}",
            code="file_not_allowed",
            hint=f"Give the full path of a visible file in {', '.join(map(str, self.paths))}.",
        )

    def _is_open(self, path: Path) -> bool:
        inside = (path.relative_to(folder) for folder in self.paths if path.is_relative_to(folder))
        is_visible = any(not any(part.startswith(".") for part in each.parts) for each in inside)
        return is_visible and not path.is_relative_to(home_directory().resolve())
