"""Leave to make one call, and the way to report how it ended."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, Self

from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    GuardError,
    InvalidArgumentsError,
    ServerKeyError,
    ToolError,
)
from automorph_sdk.guard.budgets.budgets import Budgets
from automorph_sdk.guard.budgets.ledger import MAIN, Ledger
from automorph_sdk.guard.budgets.marketplace import Report, read_answer
from automorph_sdk.guard.call import Call
from automorph_sdk.guard.context import Context
from automorph_sdk.guard.controls import Controls
from automorph_sdk.guard.recorder import Recorder, warn
from automorph_sdk.store import Store

_DID_NOT_RUN = (ConnectionFailedError, InvalidArgumentsError, ServerKeyError, ToolError, GuardError)


class Parts(NamedTuple):
    """What a call needs of its guard."""

    store: Store
    recorder: Recorder
    controls: Controls
    budgets: Budgets


class Ticket:
    """The first report counts. A ticket that is never reported keeps its reservation.

    As a context manager it reports by itself. An exception then keeps the reservation whatever its type,
    since the block may have paid before it failed.
    """

    def __init__(
        self,
        parts: Parts,
        call_id: str,
        call: Call,
        context: Context,
        secret_fields: tuple[str, ...],
        route: Mapping[str, str],
    ) -> None:
        self.id = call_id
        self.call = call
        self._parts = parts
        self._context = context
        self._secret_fields = secret_fields
        self._route = route
        self._reported = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.succeeded()
        else:
            self._report_error(error, did_not_run=False)

    def require_not_halted(self) -> None:
        """Raise if a halt has come since the admission. For a call that is made in parts."""
        self._parts.controls.refresh()
        self._parts.controls.require_not_halted(self.call.action, self._context.runs)

    def succeeded(self, data: Mapping[str, Any] | None = None, blob: str | None = None) -> None:
        """The call ran. `data` is a marketplace answer, and `blob` its verified part."""
        outcome: dict[str, Any] = {"status": "ok"}
        if blob is not None and self._secret_fields:
            outcome["blob_sha256"] = sha256(blob.encode(errors="replace")).hexdigest()
        elif blob is not None:
            outcome["blob"] = blob
        self._report(outcome, lambda ledger: self._settle(ledger, read_answer(self._route, data or {}, blob)))

    def failed(self, error: BaseException) -> None:
        """The call raised. Its reservation is freed only if the error proves that it did not run."""
        self._report_error(error, isinstance(error, _DID_NOT_RUN))

    def cancel(self) -> None:
        """The call was not made after all."""
        self._report({"status": "not_run", "error": "cancelled"}, self._free)

    def _report_error(self, error: BaseException, did_not_run: bool) -> None:
        outcome = {"status": "not_run" if did_not_run else "unknown", "error": type(error).__name__}
        if isinstance(error, AutomorphError):
            outcome["code"] = error.code
            # A refusal may quote the arguments, where redaction by field cannot find them.
            if not (self._secret_fields or self._parts.recorder.redact):
                outcome["message"] = str(error)[:1000]
        self._report(outcome, self._free if did_not_run else None)

    def _report(self, outcome: dict[str, Any], account: Callable[[Ledger], object] | None) -> None:
        if self._reported:
            return
        self._reported = True
        store, recorder, _, _ = self._parts
        if account and self.call.spend:
            try:
                with store.transaction() as tx:
                    cost_more = account(Ledger(tx))
                if cost_more:
                    self._alert_if_overspent()
            except Exception as error:  # The caller must get the answer all the same.
                warn(f"the reservation {self.id} of {self.call.action} stays held: {error}")
        recorder.note("outcome", {"call": self.id, "action": self.call.action, **outcome}, self._context.run)

    def _free(self, ledger: Ledger) -> None:
        ledger.free(self.id)

    def _settle(self, ledger: Ledger, report: Report) -> bool:
        """Return whether the call cost more than was admitted."""
        spend = self.call.spend
        assert spend is not None
        unit = report.unit or spend.unit
        if spend.stage == "refund":
            if spend.job and report.refunded:
                ledger.refund(self.id, spend.job)
            return False
        if spend.job and unit and report.amount is not None:
            ledger.fund(self.id, spend.job, unit, report.amount, report.fee, (MAIN, *self._context.budgets))
            return unit != spend.unit or report.amount + report.fee > (spend.amount or 0)
        ledger.settle(self.id, report.job, report.fee)
        return report.fee > 0

    def _alert_if_overspent(self) -> None:
        if overspent := tuple(
            f"the {line.unit} budget is overspent, as the marketplace reported a higher cost"
            for line in self._parts.budgets.status()
            if (line.per_day is not None and line.spent_day > line.per_day)
            or (line.total is not None and line.spent_total > line.total)
        ):
            self._parts.recorder.alert(self.id, self.call.action, overspent, self._context.run)


class AsyncTicket:
    """A `Ticket` whose reports never block the event loop."""

    def __init__(self, ticket: Ticket, store: Store) -> None:
        self.id = ticket.id
        self.call = ticket.call
        self._ticket = ticket
        self._store = store

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._do(self._ticket.__exit__, kind, error, traceback)

    async def require_not_halted(self) -> None:
        await self._store.call(self._ticket.require_not_halted)

    async def succeeded(self, data: Mapping[str, Any] | None = None, blob: str | None = None) -> None:
        await self._do(self._ticket.succeeded, data, blob)

    async def failed(self, error: BaseException) -> None:
        await self._do(self._ticket.failed, error)

    async def cancel(self) -> None:
        await self._do(self._ticket.cancel)

    async def _do(self, report: Callable[..., None], *arguments: object) -> None:
        if self.call.spend:
            await self._store.call(report, *arguments)
        else:
            report(*arguments)
