"""The guard's voice: entries in the journal, and notices to subscribers."""

from collections.abc import Callable, Mapping
from typing import Any

from automorph_sdk.errors import AutomorphError
from automorph_sdk.journal import Journal

Subscriber = Callable[[str, dict[str, Any]], object]


class Recorder:
    def __init__(self, journal: Journal, redact: tuple[str, ...]) -> None:
        self.journal = journal
        #: The fields that the policy in force keeps out of the journal.
        self.redact = redact
        self.subscribers: list[Subscriber] = []

    def write(
        self, kind: str, data: Mapping[str, Any], run: str | None = None, secret: tuple[str, ...] = ()
    ) -> None:
        """Journal an entry now, or raise."""
        self.journal.append(kind, data, run=run, redact=self.redact + secret)

    def note(
        self, kind: str, data: Mapping[str, Any], run: str | None = None, secret: tuple[str, ...] = ()
    ) -> None:
        """Journal an entry in the background. What it tells of has happened, so a failure is only logged."""
        try:
            self.journal.defer(kind, data, run=run, redact=self.redact + secret)
        except AutomorphError as error:
            warn(f"an entry of kind {kind} is missing from the journal: {error}")

    def alert(self, call: str, action: str, reasons: tuple[str, ...], run: str | None) -> None:
        data = {"call": call, "action": action, "reasons": reasons}
        self.note("alert", data, run)
        self.notify("alert", {**data, "run": run})

    def notify(self, kind: str, data: dict[str, Any]) -> None:
        for subscriber in self.subscribers.copy():
            try:
                subscriber(kind, data)
            except Exception as error:
                warn(f"a subscriber to the guard failed on {kind}: {error!r}")


def warn(message: str) -> None:
    import logging

    logging.getLogger("automorph_sdk.guard").warning(message)
