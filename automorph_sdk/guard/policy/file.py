"""Reloads a policy file when it changes, so that running programs follow it."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from automorph_sdk.common.files import make_private_folder, replacing
from automorph_sdk.guard.policy.source import bad_policy, read_policy_file

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Policy

_NEW_FILE = b'# `automorph policy init --print` shows what else a policy can say.\nunknown = "allow"\n'
_ENDINGS = r"(?:\.(?:toml|tml|tmol|txt|rtf|ya?ml|json|ini|conf))*"


class PolicyFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._misnamed = re.compile(rf"\s*{re.escape(self._path.stem)}{_ENDINGS}\s*", re.IGNORECASE)
        self._content: bytes | None = None
        self._policy: Policy | None = None
        #: The folder's time of change when it was last found to hold no misnamed policy.
        self._clean_at: float | None = None

    def current(self) -> "Policy | None":
        """Return the same object until the file changes, and None until there is a file.

        One that disappears stays in force, since some editors move a file away while they save it.
        """
        # A dangling link is a policy that cannot be read, not the absence of one.
        if not os.path.lexists(self._path):
            if self._policy is None:
                self._refuse_misnamed()
        elif (content := read_policy_file(self._path)) != self._content:
            from automorph_sdk.guard.policy.policy import Policy

            self._policy, self._content = Policy.from_bytes(content, source=str(self._path)), content
        return self._policy

    def _refuse_misnamed(self) -> None:
        with suppress(OSError):
            if (changed_at := self._path.parent.stat().st_mtime) == self._clean_at:
                return
            for name in os.listdir(self._path.parent):  # noqa: PTH208
                if name != self._path.name and self._misnamed.fullmatch(name):
                    raise bad_policy(
                        f"{self._path.parent / name} is never read; rename it to {self._path.name}",
                        hint="Nothing is allowed to run until it is renamed, or moved out of that folder.",
                    )
            # File times are coarse, so a second change may get the same time as a recent one.
            self._clean_at = changed_at if time.time() > changed_at + 2 else None


def add_budget(path: Path, unit: str, **limits: int) -> bool:
    """Add a budget to a policy file, unless `unit` has one. A new file allows all else, as no policy does."""
    from automorph_sdk.guard.policy.policy import Policy

    policy = PolicyFile(path).current()
    if policy and any(budget.unit == unit and not budget.actions for budget in policy.budget):
        return False
    lines = ["", "[[budget]]", f'unit = "{unit}"', *(f"{name} = {limit:_}" for name, limit in limits.items())]
    content = (read_policy_file(path) if policy else _NEW_FILE) + "\n".join([*lines, ""]).encode()
    Policy.from_bytes(content, source=f"{path}, with a [[budget]] added,")
    make_private_folder(path.parent)
    with replacing(path) as file:
        file.write(content)
    return True
