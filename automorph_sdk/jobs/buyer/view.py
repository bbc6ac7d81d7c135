"""What the async and the blocking job have in common."""

from collections.abc import Callable
from typing import Any

from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.jobs.tracker import Tracker


class JobView:
    """What a job tells about itself, as of its last step in this process."""

    _tracker: Tracker

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, state={self.state!r})"

    @property
    def record(self) -> JobRecord:
        return self._tracker.record

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def state(self) -> str:
        return self.record.state

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the steps that are valid now."""
        return self.record.actions

    @property
    def request_id(self) -> str | None:
        return self.record.request_id

    @property
    def price(self) -> int | None:
        return self.record.price

    @property
    def result(self) -> Any:
        """The result that awaits a verdict or was paid for, and otherwise None."""
        return self._tracker.result

    def summary(self) -> dict[str, Any]:
        return self.record.summary() | {"result": self.result}

    def on_step(self, listener: Callable[[Step], object] | None) -> None:
        """Call `listener`, which must be quick, with each step that this object takes."""
        self._tracker.on_step = listener
