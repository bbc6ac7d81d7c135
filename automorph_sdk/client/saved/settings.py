"""A profile's settings: `settings.json` in its folder, each overridden by AUTOMORPH_<NAME>."""

import json
import os
from pathlib import Path
from typing import Any

from automorph_sdk.common.files import make_private_folder, replacing
from automorph_sdk.common.names import did_you_mean
from automorph_sdk.errors import InvalidArgumentsError, StoreError

#: Every setting, with what it is for.
SETTINGS = {
    "storage": "Where files that are too large for a message are kept, such as s3://bucket/prefix.",
    "notify_url": "Where notifications go: Apprise URLs such as slack://..., or webhooks, between spaces.",
}
#: These can hold tokens, so they are shown only when asked for by name.
SECRET_SETTINGS = frozenset({"notify_url"})
_VERSION = 1


class ProfileSettings:
    """Named text values that apply to every program using the profile."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "settings.json"

    def get(self, name: str) -> str | None:
        """Return the variable AUTOMORPH_<NAME>, else the saved value, else None."""
        _check_name(name)
        value = os.environ.get(f"AUTOMORPH_{name.upper()}", "").strip() or self._read().get(name)
        return None if value is None else str(value)

    def set(self, name: str, value: str | None) -> None:
        """Save a value. None removes it."""
        _check_name(name)
        saved = {key: kept for key, kept in (self._read() | {name: value}).items() if kept is not None}
        make_private_folder(self.path.parent)
        with replacing(self.path) as file:
            file.write(f"{json.dumps({'version': _VERSION} | saved, indent=2)}\n".encode())

    def _read(self) -> dict[str, Any]:
        hint = "Mend the file, or delete it and use `automorph config`."
        try:
            saved = json.loads(self.path.read_bytes())
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, RecursionError) as error:
            raise StoreError(f"cannot read {self.path}: {error}", hint=hint) from error
        if not isinstance(saved, dict) or saved.get("version", _VERSION) != _VERSION:
            raise StoreError(f"cannot use {self.path}: it is not an object of version {_VERSION}", hint=hint)
        return saved


def _check_name(name: str) -> None:
    if name not in SETTINGS:
        raise InvalidArgumentsError(f"{name!r:.40} is not a setting{did_you_mean(name, SETTINGS)}")
