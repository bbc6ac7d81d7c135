"""What an operator changes under running processes: the halt and the published policy."""

import json
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from automorph_sdk.errors import HaltedError, StoreError
from automorph_sdk.guard.call import Check
from automorph_sdk.guard.policy.rulebook import Rulebook
from automorph_sdk.guard.recorder import Recorder, warn
from automorph_sdk.guard.runs import lineage
from automorph_sdk.guard.switch import Halt, Switch
from automorph_sdk.guard.tables import NEXT_REVISION

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Policy

_FORMAT = 1
_MOST_FALLBACKS = 256
#: How long reads and refunds rely on the copy: after a refresh, and after one that failed.
_FRESH_SECONDS, _OUTAGE_SECONDS = 0.25, 5


class Controls:
    """A copy of the shared state. Each change raises a revision, so one small read checks the copy."""

    def __init__(
        self, switch: Switch, recorder: Recorder, policy: "Policy | None", checks: Iterable[Check]
    ) -> None:
        self._switch = switch
        self._store = switch.store
        self._recorder = recorder
        self._checks = tuple(checks)
        self._own = self.rulebook = Rulebook(policy, self._checks)
        self._revision: int | None = None
        self._halts: dict[str | None, Halt] = {}
        self._published: str | None = None
        self._fallbacks: dict[int, Rulebook] = {}
        self._swapping = threading.Lock()
        self._fresh_until = 0.0

    @property
    def is_published(self) -> bool:
        return self._published is not None

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._fresh_until

    def in_force(self, fallback: "Policy | None") -> Rulebook:
        rulebook = self.rulebook
        if rulebook.policy or fallback is None:
            return rulebook
        # Hashing a policy is slow. Its id is safe to use, as the rulebook keeps it alive.
        if not (compiled := self._fallbacks.get(id(fallback))):
            if len(self._fallbacks) >= _MOST_FALLBACKS:
                self._fallbacks.clear()
            compiled = self._fallbacks[id(fallback)] = Rulebook(fallback, self._checks)
        return compiled

    def refresh(self) -> None:
        while True:
            known = self._revision
            [(revision,)] = self._store.query("SELECT revision FROM guard_controls")
            if revision == known:
                break
            [(published,)] = self._store.query("SELECT policy FROM guard_controls")
            halts = {halt.run: halt for halt in self._switch.halts()}
            with self._swapping:
                if self._revision == known:  # Else another thread may have read a later state meanwhile.
                    if published != self._published:
                        self.rulebook = self._rulebook_for(published)
                        self._recorder.redact = self.rulebook.redact
                    self._halts, self._published, self._revision = halts, published, revision
        self._fresh_until = time.monotonic() + _FRESH_SECONDS

    def refresh_if_possible(self) -> None:
        """For reads and refunds, which go on under the last known policy while the store is down."""
        try:
            self.refresh()
        except StoreError:
            self._fresh_until = time.monotonic() + _OUTAGE_SECONDS

    def _rulebook_for(self, published: str | None) -> Rulebook:
        if published is None:
            return self._own
        from automorph_sdk.guard.policy.policy import Policy

        hint = "Upgrade the SDK, or run `automorph policy unpublish`."
        try:
            stored = json.loads(published)
            if stored["format"] != _FORMAT:
                raise StoreError("the published policy is in a newer format", code="newer_format", hint=hint)
            rulebook = Rulebook(Policy.from_dict(stored["policy"]), self._checks)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"the published policy cannot be read: {error}", hint=hint) from error
        if self._revision is None and self._own.digest not in (None, rulebook.digest):
            warn("a published policy is in force, and not this program's own; see `automorph policy show`")
        return rulebook

    def require_not_halted(self, action: str, runs: tuple[str, ...]) -> None:
        if not (halts := self._halts):
            return
        for run in (None, *(() if None in halts else sorted(lineage(self._recorder.journal, runs)))):
            if halt := halts.get(run):
                message = (
                    f"{action} was not run: {'everything' if run is None else f'the run {run}'} is halted"
                )
                hint = run and f"Nothing was sent. `automorph resume --run {run}` lifts the halt."
                raise HaltedError(f"{message} ({halt.reason})" if halt.reason else message, hint=hint)

    def publish(self, policy: "Policy | None") -> None:
        content = policy and {
            "format": _FORMAT,
            "digest": policy.digest,
            "policy": policy.model_dump(mode="json"),
        }
        with self._store.transaction(durable=True) as tx:
            tx.execute(NEXT_REVISION)
            tx.execute("UPDATE guard_controls SET policy = ?", (content and json.dumps(content),))
            self._recorder.write("policy_published" if policy else "policy_unpublished", content or {})
        self.refresh()
