"""What a model gets back."""

import json
import re
import shlex
from typing import Any, NamedTuple

from automorph_sdk.client.profile import Profile
from automorph_sdk.common.home import STORE_FILE
from automorph_sdk.errors import AutomorphError, GuardError, InvalidArgumentsError, InvalidBlobError
from automorph_sdk.integrations.toolset.untrusted import marked, untrusted
from automorph_sdk.store import Store

# A model reads these, but the person who watches it cannot see them.
_INVISIBLE = re.compile("[\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\U000e0000-\U000e01ef]")


class Reply(NamedTuple):
    data: dict[str, Any]
    is_error: bool = False

    @property
    def text(self) -> str:
        """`data` as JSON, with invisible characters spelt out."""
        text = json.dumps(self.data, ensure_ascii=False)
        return text if text.isascii() else _INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def failure(error: AutomorphError) -> Reply:
    """Only the guard's and the argument checks' words are surely ours: any other may quote an agent."""
    message = str(error) if isinstance(error, GuardError | InvalidArgumentsError) else untrusted(str(error))
    fields = error.as_json() | {"message": message}
    if isinstance(error, InvalidBlobError) and error.unverified and "id" in error.unverified:
        fields["unverified_id"] = marked(error.unverified["id"])
    return Reply({"error": fields}, is_error=True)


def pending(
    approval_id: str,
    store: Store,
    profile: Profile | None = None,
    then: str = "make this call again, with the same arguments",
) -> dict[str, Any]:
    """The commands name the store or the profile where it is not the default."""
    profile, start, end = profile or Profile(), "automorph approvals", approval_id
    if not store.in_memory and store.path != (profile.directory / STORE_FILE).resolve():
        start = f"AUTOMORPH_STORE={shlex.quote(store.name)} {start}"
    elif profile.name != "default":
        end += f" --profile {profile.name}"
    return {
        "status": "approval_pending",
        "approval_id": approval_id,
        "command": f"{start} approve {end}",
        "show_command": f"{start} show {end}",
        "next": "This waits for a person's approval, which you cannot give. Tell them what you want to do, "
        "and that `show_command` shows the details and `command` approves it, as does the dashboard. "
        f"Once they have, {then}.",
    }
