"""Commands that we print for a person to run. They name the profile or store, so they work as printed."""

import os
import re
import shlex
from pathlib import Path

from automorph_sdk.common.home import STORE_FILE, current_profile, home_directory, profile_directory

_USER_PASSWORD = re.compile(r"(://[^:/@]*):[^/]*@")
_QUERY_PASSWORD = re.compile(r"(?<=[?&])(?:ssl)?password=[^&]*&?")
_QUOTED_COMMAND = re.compile(r"`automorph (?![^`]*--profile)")


def command_line(*words: object, profile: str | None = None, store: str | None = None) -> str:
    """Return `automorph WORDS`, quoted for a shell, for a profile and the store whose `name` is `store`.

    Both default to what the environment chooses. A store's password is never shown.
    """
    return f"{command_prefix(profile=profile, store=store)} {shlex.join(map(str, words))}"


def command_prefix(*, profile: str | None = None, store: str | None = None) -> str:
    """Return what comes before a command's name, such as `automorph --profile buyer`."""
    exported = os.environ.get("AUTOMORPH_STORE", "").strip()
    location, variable = store or exported, ""
    if owner := location and profile_of_store(location):
        profile = profile or owner
    is_own = not exported and owner == (profile or current_profile())
    if location not in ("", ":memory:") and not is_own:
        variable = f"AUTOMORPH_STORE={_store_value(location, exported)} "
    if profile in (None, "default") and current_profile() == "default":
        return f"{variable}automorph"
    return f"{variable}automorph --profile {shlex.quote(profile or current_profile())}"


def home_prefix() -> str:
    """Return what must come first in a command that is read away from our shell, as on a page."""
    is_chosen = os.environ.get("AUTOMORPH_HOME", "").strip()
    return f"AUTOMORPH_HOME={shlex.quote(str(home_directory().resolve()))} " if is_chosen else ""


def with_prefixes(text: str, *, profile: str | None = None, store: str | None = None) -> str:
    """Complete each `automorph ...` that `text` holds in backquotes."""
    return _QUOTED_COMMAND.sub(lambda _: f"`{command_prefix(profile=profile, store=store)} ", text)


def profile_of_store(location: str) -> str | None:
    """Return the name of the profile whose own store is at `location`, if there is one."""
    name = Path(location).parent.name
    return name if str((profile_directory(name) / STORE_FILE).resolve()) == location else None


def _store_value(location: str, exported: str) -> str:
    if "://" not in location:
        return shlex.quote(str(Path(location).expanduser().resolve()))
    shown = shlex.quote(_without_password(location))
    # A shell that has the variable keeps it, since only there is the password.
    return shown if _without_password(exported) == exported else f"${{AUTOMORPH_STORE:-{shown}}}"


def _without_password(url: str) -> str:
    return _QUERY_PASSWORD.sub("", _USER_PASSWORD.sub(r"\1@", url)).rstrip("?&")
