"""A named folder with one agent's identity, policy and store. The bash client reads the same files."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from automorph_sdk.client.settings import ProfileSettings
from automorph_sdk.common.files import create_private_file, make_private_folder
from automorph_sdk.common.home import current_profile, profile_directory, store_location
from automorph_sdk.common.names import did_you_mean
from automorph_sdk.errors import InvalidArgumentsError, StoreError

if TYPE_CHECKING:
    from automorph_sdk.client.identity import Identity
    from automorph_sdk.escrow.book import EscrowBook
    from automorph_sdk.guard import Guard
    from automorph_sdk.store import Store

_VERSION = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class SavedAgent(NamedTuple):
    name: str
    identity: Identity
    server: str | list[str]


class Profile:
    def __init__(self, name: str | None = None) -> None:
        self.name = name or current_profile()
        if not _NAME.fullmatch(self.name):
            raise InvalidArgumentsError(
                f"the profile name {self.name!r} must be up to 64 letters, digits and . _ -"
            )
        self.directory = profile_directory(self.name)
        self.identity_path = self.directory / "identity.json"
        self.policy_path = self.directory / "policy.toml"
        self.settings = ProfileSettings(self.directory)
        self._pending_path = self.directory / "pending-key.json"

    def __repr__(self) -> str:
        return f"Profile({self.name!r})"

    @property
    def store(self) -> str:
        """Where the guard, the journal and the jobs keep their state."""
        make_private_folder(self.directory)
        return store_location(self.directory)

    @property
    def token(self) -> str | None:
        """The bearer token for the server. It comes from the environment, and is never saved."""
        return os.environ.get("AUTOMORPH_TOKEN") or None

    def require_known(self) -> None:
        """Refuse a profile other than `default` that does not exist: its name may be mistyped."""
        if self.name != "default" and not self.directory.is_dir():
            raise self.no_agent()

    def no_agent(self) -> InvalidArgumentsError:
        """The error for a profile with no identity, which names a similar profile if there is one."""
        others = [path.parent.name for path in self.directory.parent.glob("*/identity.json")]
        return InvalidArgumentsError(
            f"the profile {self.name} has no agent{did_you_mean(self.name, others)}",
            code="no_identity",
            hint=f"Check the name and AUTOMORPH_HOME: there is no {self.identity_path}. "
            f"`automorph register NAME --profile {self.name}` makes a new agent.",
        )

    def open_guard(self) -> Guard:
        from automorph_sdk import guard

        # A dangling link is a policy that cannot be read, not the absence of one.
        policy = guard.Policy.load(self.policy_path) if os.path.lexists(self.policy_path) else None
        return guard.Guard(policy, store=self.store)

    def open_escrow_book(self, identity: Identity | None, store: Store | None = None) -> EscrowBook:
        """Return the identity's escrows in this profile's store, which is opened anew unless given."""
        from automorph_sdk.escrow.book import EscrowBook
        from automorph_sdk.store import Store

        owner = identity.public_key if identity else ""
        return EscrowBook(self.directory / "escrows", store=store or Store(self.store), owner=owner)

    def choose_server(self, given: str | None = None) -> str | list[str]:
        """Return `given`, else AUTOMORPH_SERVER, else the saved server, else the sandbox."""
        named = given or os.environ.get("AUTOMORPH_SERVER", "").strip()
        return named or (self.load().server if self.identity_path.exists() else "sandbox")

    def load(self) -> SavedAgent:
        from automorph_sdk.client.identity import Identity

        if not self.identity_path.exists():
            raise self.no_agent()
        saved = _read(self.identity_path, "privateKey", "agentId", "serverPublicKey", "server")
        try:
            identity = Identity(saved["privateKey"], saved["agentId"], saved["serverPublicKey"])
        except InvalidArgumentsError as error:
            raise _damaged(self.identity_path, str(error)) from error
        return SavedAgent(str(saved.get("name") or ""), identity, saved["server"])

    def save(self, agent: SavedAgent) -> None:
        """Keep a registered agent. A profile's identity is never replaced."""
        name, identity, server = agent
        fields = {
            "name": name,
            "agentId": identity.agent_id,
            "privateKey": identity.private_key,
            "serverPublicKey": identity.server_public_key,
            "server": server,
        }
        if not _create(self.identity_path, fields) and self.load().identity != identity:
            raise self.taken()
        self._pending_path.unlink(missing_ok=True)

    def taken(self) -> InvalidArgumentsError:
        return InvalidArgumentsError(
            f"the profile {self.name} already has an agent",
            code="profile_exists",
            hint="Its key is never overwritten. Use that agent (in Python, AutomorphClient.from_profile), "
            "or register under another profile (--profile).",
        )

    def reserve_key(self, private_key: str | None = None) -> str:
        """Save the key to register with, before any fee is paid. An earlier try's key is used again."""
        from automorph_sdk.client.identity import Identity
        from automorph_sdk.signing.keys import generate_key_pair

        if self.identity_path.exists():
            raise self.taken()
        wanted = Identity(private_key or generate_key_pair()["privateKey"]).private_key
        _create(self._pending_path, {"privateKey": wanted})
        kept = Identity(_read(self._pending_path, "privateKey")["privateKey"]).private_key
        if private_key and kept != wanted:
            raise InvalidArgumentsError(
                f"the profile {self.name} holds another key, from a registration that did not finish",
                hint="A fee may have been paid for it. Register without a key, or use another profile.",
            )
        return kept


def _create(path: Path, fields: dict[str, Any]) -> bool:
    return create_private_file(path, f"{json.dumps({'version': _VERSION, **fields}, indent=2)}\n".encode())


def _read(path: Path, *required: str) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        # The parser's error holds the whole text, key included, so it is not chained.
        raise _damaged(path, f"it is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise _damaged(path, "it is not a JSON object")
    if (version := fields.get("version")) != _VERSION:
        # Cut short, since a key may have been pasted there.
        raise _damaged(path, f"its version is {version!r:.6}, and this release reads {_VERSION}")
    for name in required:
        if not fields.get(name):
            raise _damaged(path, f"it has no {name}")
    return fields


def _damaged(path: Path, cause: str) -> StoreError:
    return StoreError(
        f"cannot use {path}: {cause}",
        code="damaged_identity",
        hint="Mend the file or restore a backup. Do not delete it: it may hold the only copy of a key.",
    )
