"""Actions that run at most once for each key, over restarts."""

import json
import re
import time
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from automorph_sdk.errors import ErrorCode, GuardError, InvalidArgumentsError, PolicyBlockError
from automorph_sdk.guard.call import Call
from automorph_sdk.guard.policy.values import exact_text
from automorph_sdk.store import Store, Transaction

MAX_RESULT_BYTES = 1 << 20
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


class RepeatedCallError(GuardError):
    """An action was called with a key that it has had before, so it was not run."""

    code: ErrorCode = "already_ran"
    hint = "It ran before, and was not run again. Use a new key for a new call."
    exit_code = PolicyBlockError.exit_code
    #: Whether `result` is what the first call returned. Only a JSON value is saved.
    has_result = False
    result: Any = None

    def first_result(self) -> Any:
        """Return what the first call returned, or raise this error."""
        if not self.has_result:
            raise self
        return self.result


class CallInDoubt(NamedTuple):
    """A call with a key that is under way, or whose outcome is not known."""

    id: str
    action: str
    at: float


def key_digest(action: str, key: object) -> str:
    text = exact_text(key)
    if key in (None, "") or _ADDRESS.search(text):
        raise InvalidArgumentsError(
            f"the key of {action} must be text, a number or a tuple of them, not {key!r:.60}", code="bad_key"
        )
    return sha256(f"{action.casefold()!r} {text}".encode()).hexdigest()


def claim(tx: Transaction, digest: str, call_id: str, call: Call) -> None:
    """Give the key to this call, or raise if another has had it."""
    # An object such as a connection has another address after a restart.
    content = sha256(_ADDRESS.sub("", exact_text(call.arguments)).encode(errors="replace")).hexdigest()
    found = tx.one("SELECT call, content, is_done, result FROM guard_keys WHERE digest = ?", (digest,))
    if found is None:
        row = (digest, call_id, call.action, content, time.time())
        tx.execute("INSERT INTO guard_keys VALUES (?, ?, ?, ?, ?, 0, NULL)", row)
        return
    earlier, earlier_content, is_done, result = found
    if not is_done:
        raise RepeatedCallError(
            f"{call.action} was not run: an earlier call with its key is under way, or stopped midway",
            code="in_doubt",
            hint=f"Find out whether it took effect. If so, run `automorph budget settle {earlier}`; "
            f"if not, `automorph budget free {earlier}`.",
        )
    if content != earlier_content:
        raise RepeatedCallError(
            f"{call.action} was not run: its key was used before, with other arguments", code="key_reused"
        )
    error = RepeatedCallError(f"{call.action} has run with this key already")
    if result is not None:
        error.has_result, error.result = True, json.loads(result)
    raise error


def saved_form(result: object) -> str | None:
    """Return `result` as JSON, if it reads back the same."""
    with suppress(TypeError, ValueError, RecursionError):
        if len(text := json.dumps(result)) <= MAX_RESULT_BYTES and json.loads(text) == result:
            return text
    return None


def finish(tx: Transaction, call_id: str, result: str | None = None) -> None:
    tx.execute(
        "UPDATE guard_keys SET is_done = 1, result = ? WHERE call = ? AND is_done = 0", (result, call_id)
    )


def release(tx: Transaction, call_id: str) -> None:
    """The call did not run, so its key may be used again."""
    tx.execute("DELETE FROM guard_keys WHERE call = ? AND is_done = 0", (call_id,))


def in_doubt(store: Store) -> list[CallInDoubt]:
    rows = store.query("SELECT call, action, at FROM guard_keys WHERE is_done = 0 ORDER BY at")
    return list(map(CallInDoubt._make, rows))
