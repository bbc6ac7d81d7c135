"""Admits one call: it decides, waits for any approval, reserves the money and journals the intent."""

import time
from contextlib import nullcontext, suppress
from hashlib import sha256
from typing import Any

from automorph_sdk.common.commands import with_prefixes
from automorph_sdk.errors import (
    ApprovalDeniedError,
    AutomorphError,
    GuardError,
    InvalidArgumentsError,
    PolicyBlockError,
    StoreError,
)
from automorph_sdk.guard import context
from automorph_sdk.guard.admission import once
from automorph_sdk.guard.admission.approvals import HEARTBEAT_SECONDS, Approval, ApprovalPendingError
from automorph_sdk.guard.admission.facts import facts_of, held_for_fees
from automorph_sdk.guard.admission.judging import Handling, Judge
from automorph_sdk.guard.budgets.charges import Spender, judge, reserve, with_known_amount
from automorph_sdk.guard.budgets.limits import LowBudget, OverBudgetError, Shortfall, over_budget
from automorph_sdk.guard.budgets.rates import count_call
from automorph_sdk.guard.call import Call, Decision, Spend, new_id
from automorph_sdk.guard.policy.review import escalated
from automorph_sdk.guard.policy.rulebook import Rulebook
from automorph_sdk.guard.policy.values import exact_text
from automorph_sdk.guard.recorder import warn
from automorph_sdk.guard.runs import outermost
from automorph_sdk.guard.ticket import AsyncTicket, Parts, Ticket, is_journalled_briefly
from automorph_sdk.ledger.ledger import Ledger
from automorph_sdk.ledger.rows import MAIN
from automorph_sdk.ledger.upkeep import note_clock
from automorph_sdk.store import Transaction

_POLL_SECONDS = 0.1
_TIMEOUT_WITHOUT_POLICY, _TIMEOUT_FOR_MODEL = 300, 3600
_HINTS = {
    "credential": "Nothing was sent. Take it out. To share it, set `credentials` in the policy.",
    "spend_undeclared": "Nothing was run. Give it a spend (spends= in guard_tools), such as `lambda amount: "
    '(amount, "usd")`, or `lambda: None` if it spends nothing.',
}


class _Undo(Exception):
    """Raised to roll back the transaction in which a trial reservation was made."""


class Admission:
    def __init__(self, parts: Parts, judge: Judge, call: Call, handling: Handling) -> None:
        self._parts = parts
        self._store, self._recorder, self._controls, self._switch, _ = parts
        self._judge, self._queue = judge, judge.queue
        self._call = call
        self._id = new_id()
        self._context = context.current.get()
        if fallback := self._context.fallback:
            handling = handling._replace(secret_fields=(*handling.secret_fields, *fallback.redact))
        self._handling, self._secret_fields = handling, handling.secret_fields
        self._rulebook: Rulebook
        self._decision: Decision
        self._approval: Approval | None = None
        self._asked_about: str | None = None
        self._heartbeat_due = 0.0
        self._ticket: Ticket | None = None

    def wait(self) -> Ticket:
        try:
            while not (ticket := self._step()):
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self._abandon()
            raise
        return ticket

    async def wait_async(self, timeout: float | None = None) -> AsyncTicket:
        """`timeout` bounds each wait for the store, and not the wait for a person."""
        import asyncio

        if self._call.passes_halt:
            # Not on the store's thread, where a writer may be waiting for the lock.
            if self._controls.is_stale:
                await asyncio.to_thread(self._refresh_if_stale)
            is_refund = self._call.refunds
            if ticket := await asyncio.to_thread(self._pass_at_once) if is_refund else self._pass_at_once():
                return AsyncTicket(ticket, self._store)
        try:
            while not (ticket := await self._step_async(timeout)):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
        except (Exception, asyncio.CancelledError) as error:
            if self._ticket or self._approval or isinstance(error, asyncio.CancelledError):
                # This runs after the step, which a cancellation does not stop.
                with self._store.time_limit(None):
                    await self._store.call(self._abandon)
            raise
        return AsyncTicket(ticket, self._store)

    async def _step_async(self, timeout: float | None) -> Ticket | None:
        with nullcontext() if timeout is None else self._store.time_limit(timeout):
            return await self._store.call(self._step)

    def foresee(self, *, halts: bool) -> Decision:
        """Decide as `wait` would, and leave no trace."""
        self._controls.refresh()
        self.decide()
        try:
            with self._store.transaction() as tx:
                self._store.backlog.write(tx)
                self._check_and_reserve(tx, halts=halts)
                raise _Undo
        except GuardError as error:
            self._note_clock(error)
            return self._refusal(error)
        except _Undo:
            return self._decision

    def _step(self) -> Ticket | None:
        """Admit the call or raise, or return None while it waits for a person."""
        try:
            if self._approval:
                if self._still_waits(self._approval):
                    return None
            elif self._call.passes_halt:
                self._refresh_if_stale()
                if ticket := self._pass_at_once():
                    return ticket
            return self._attempt()
        except GuardError as error:
            error.hint = with_prefixes(error.hint, store=self._store.location)
            if not isinstance(error, ApprovalPendingError):
                self._note_clock(error)
                self._note_refusal(error)
            raise
        except InvalidArgumentsError as error:
            if error.code == "bad_policy":
                self._note_refusal(error)
            raise

    def _refresh_if_stale(self) -> None:
        # An own refund asks nothing of the policy, so it does not wait to learn of a new one.
        if self._controls.is_stale and not self._handling.own_address:
            self._controls.refresh_if_possible()

    def _pass_at_once(self) -> Ticket | None:
        """Let a read or a refund through, even if the store is down, unless the policy objects."""
        self.decide()
        if self._decision.effect in ("review", "block") or self._handling.key:
            return None
        if not is_journalled_briefly(self._call, self._context):
            record = self._recorder.write_eventually if self._call.refunds else self._recorder.note
            record("intent", self._facts(), self._context.run, self._secret_fields)
        return self._issue()

    def _attempt(self) -> Ticket | None:
        self.decide()  # Rules can be slow on a large call, so they run before the store is locked.
        run, approval = self._context.run, None
        try:
            with self._store.transaction(durable=bool(self._call.spend or self._handling.key)) as tx:
                self._write_earlier_changes(tx)
                warnings = self._check_and_reserve(tx)
                facts = self._facts()
                if self._decision.effect == "review":
                    facts["approval"] = approval = self._use_approval()
                    tx.durable = True  # A power cut must not make the approval good again.
                self._recorder.write("intent", facts, run, self._secret_fields)
        except _Undo:
            if self._context.commit_with:  # An approver must find the job as it is.
                with self._store.transaction() as tx:
                    self._write_earlier_changes(tx)
            self._ask()
            return None
        if self._approval and not approval:  # A new policy has made it needless.
            self._withdraw(self._approval)
        ticket = self._issue(approval)
        ticket.require_not_halted()  # A halt takes no lock, so one may have come during the transaction.
        for key, message in warnings:
            with suppress(StoreError):
                self._recorder.alert_once("budget_low", message, run, key, {"action": self._call.action})
        return ticket

    def _write_earlier_changes(self, tx: Transaction) -> None:
        self._store.backlog.write(tx)
        if self._context.commit_with:
            self._context.commit_with(tx)

    def _in_force(self) -> Rulebook:
        return self._controls.in_force(self._context.fallback)

    def decide(self) -> Decision:
        """Apply the rules that need no store."""
        self._rulebook = self._in_force()
        self._decision = self._judge.decide(self._rulebook, self._call, self._handling, self._context)
        return self._decision

    def _require_not_halted(self) -> None:
        if not self._call.passes_halt:
            self._switch.require_not_halted(self._call.action, self._context.runs)

    def _check_and_reserve(self, tx: Transaction, *, halts: bool = True) -> list[LowBudget]:
        if (spend := self._call.spend) and spend.stage in ("funding", "release"):
            self._call = self._call._replace(spend=with_known_amount(Ledger.of(tx), spend))
            self.decide()
        call = self._call
        if self._handling.key:
            once.claim(tx, self._handling.key, self._id, call)
        if halts:
            self._require_not_halted()
        self._controls.refresh()
        if self._in_force() is not self._rulebook:
            self.decide()
        if (decision := self._decision).effect == "block":
            message = f"{call.action} is blocked: {'; '.join(decision.reasons)}"
            raise PolicyBlockError(message, code=decision.code, hint=_HINTS.get(decision.code or ""))
        warnings = self._reserve(tx, call.spend) if call.spend and call.spend.stage != "refund" else []
        for rule in self._rulebook.rates_of(call):
            if room_at := count_call(tx, rule):
                if rule.then == "block":
                    shortfall = Shortfall(rule.name or f"the policy allows {rule}", room_at)
                    raise over_budget(f"{call.action} is one call too many", [shortfall], "over_rate")
                reason = rule.name or f"it is past {rule}"
                self._decision = escalated(self._decision, rule.then, reason, "rate")
        return warnings

    def _reserve(self, tx: Transaction, spend: Spend) -> list[LowBudget]:
        scopes, runs = {MAIN: self._rulebook.budgets, **self._context.budgets}, self._context.runs
        root = runs[-1] if runs else None
        if root and any(budget.per_run is not None for limits in scopes.values() for budget in limits):
            root = outermost(self._recorder.journal, root)
        spender = Spender(self._id, self._call.action, self._context.run, root)
        if self._handling.reserve:
            fees = held_for_fees(self._call, self._context)
            return reserve(Ledger.of(tx), spender, spend, scopes, fees, self._handling.payments)
        is_hire = self._call.step == "hire"
        try:
            judge(Ledger.of(tx), spender, spend._replace(stage="request") if is_hire else spend, scopes)
        except OverBudgetError as error:
            if not (is_hire and error.may_clear):  # Its request will wait for the room.
                raise
        return []

    def _note_clock(self, error: GuardError) -> None:
        if isinstance(error, OverBudgetError) and (spend := self._call.spend) and spend.unit:
            with suppress(StoreError):
                note_clock(self._store, [MAIN, *self._context.budgets], spend.unit)

    def _fingerprint(self) -> str:
        """A call that waits has an approval to itself. Any other finds one by its content.

        So does a job's step, which the lease gives to one process, so that an answer outlives that process.
        """
        call, surroundings = self._call, self._context
        shared = (surroundings.details, sorted(surroundings.budgets))
        owner = self._id if surroundings.wait and not surroundings.is_job else shared
        return sha256(exact_text((owner, call.action, call.arguments, call.spend)).encode()).hexdigest()

    def _use_approval(self) -> str:
        fingerprint = self._fingerprint()
        if self._asked_about not in (None, fingerprint):
            raise ApprovalDeniedError(
                f"{self._call.action} changed while it waited for approval", code="call_changed"
            )
        self._asked_about = fingerprint
        approval = self._queue.find(fingerprint)
        if not approval or approval.status != "approved":
            raise _Undo
        self._queue.end(approval.id, "used")
        return approval.id

    def _ask(self) -> None:
        if self._approval:  # It was taken back or lapsed a moment ago, which the next step finds.
            return
        policy, decision, action = self._rulebook.policy, self._decision, self._call.action
        timeout: float = _TIMEOUT_FOR_MODEL if self._context.needs_approval else _TIMEOUT_WITHOUT_POLICY
        if policy:
            timeout = policy.approval_timeout
        facts = self._facts() | {"risk_reasons": decision.risk_reasons, "grounds": decision.grounds}
        approval = self._queue.request(
            self._fingerprint(),
            facts,
            self._context.run,
            timeout,
            self._secret_fields,
            anew=self._context.wait,
        )
        command = self._queue.command("approve", approval.id)
        if self._context.wait:
            self._approval = approval
            warn(f"{action} waits for a person to run `{command}`")
            return
        if approval.status == "denied":
            raise approval.denial()
        error = ApprovalPendingError(
            f"{action} awaits approval {approval.id}: {'; '.join(decision.reasons)}",
            hint=f"Once a person has run `{command}`, repeat the call.",
        )
        error.approval_id = approval.id
        raise error

    def _still_waits(self, asked: Approval) -> bool:
        self._require_not_halted()
        self._controls.refresh()
        status = self._queue.status_of(asked.id)
        if status not in ("pending", "approved"):
            raise self._queue.get(asked.id).denial()
        if time.monotonic() > self._heartbeat_due:
            self._heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
            self._queue.mark_awaited([asked.id])
        return status == "pending" and self._in_force() is self._rulebook

    def _facts(self) -> dict[str, Any]:
        return facts_of(
            self._id, self._call, self._handling, self._context, self._decision, self._rulebook.digest
        )

    def _issue(self, approval_id: str | None = None) -> Ticket:
        self._ticket = Ticket(self._parts, self._id, self._call, self._context, self._handling, approval_id)
        self._raise_alerts()
        return self._ticket

    def _raise_alerts(self) -> None:
        if self._decision.alerts:
            self._recorder.alert(self._id, self._call.action, self._decision.alerts, self._context.run)

    def _refusal(self, error: AutomorphError) -> Decision:
        if self._decision.effect == "block":
            return self._decision
        return self._decision._replace(effect="block", reasons=(str(error),), code=error.code, grounds=())

    def _note_refusal(self, error: AutomorphError) -> None:
        self._decision = self._refusal(error)
        facts = self._facts() | {"code": error.code}
        if getattr(error, "may_clear", False):
            facts["may_clear"] = True
        self._recorder.note("decision", facts, self._context.run, self._secret_fields)
        self._raise_alerts()

    def _abandon(self) -> None:
        """The caller will not make the call, so nothing may stay reserved or approvable."""
        if self._ticket:
            self._ticket.cancel()
        elif self._approval:
            self._withdraw(self._approval)

    def _withdraw(self, approval: Approval) -> None:
        with suppress(StoreError):  # It lapses by itself, and no other call can use it.
            self._queue.end(approval.id, "withdrawn")
