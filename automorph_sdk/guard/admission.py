"""One call's way past the guard: decide, wait for a person if need be, reserve, and journal the intent."""

import time
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from automorph_sdk.errors import ApprovalDeniedError, GuardError, PolicyBlockError, StoreError
from automorph_sdk.guard import context
from automorph_sdk.guard.approvals import Approval, ApprovalPendingError, Queue
from automorph_sdk.guard.budgets.ledger import MAIN, Ledger, with_known_amount
from automorph_sdk.guard.call import Call, Decision, new_id
from automorph_sdk.guard.keys import KeyWatch
from automorph_sdk.guard.policy.rulebook import Rulebook
from automorph_sdk.guard.recorder import warn
from automorph_sdk.guard.ticket import AsyncTicket, Parts, Ticket
from automorph_sdk.guard.values import exact_text
from automorph_sdk.store import Transaction

_POLL_SECONDS = 0.1
_TIMEOUT_WITHOUT_POLICY = 300


class _Undo(Exception):
    """Rolls back a reservation that was only tried."""


class Admission:
    def __init__(
        self,
        parts: Parts,
        queue: Queue,
        keys: KeyWatch,
        call: Call,
        secret_fields: tuple[str, ...] = (),
        route: Mapping[str, str] | None = None,
        reserve: bool = True,
    ) -> None:
        self._parts = parts
        self._store, self._recorder, self._controls, _ = parts
        self._queue = queue
        self._keys = keys
        self._call = call
        self._route = route or {}
        self._reserve = reserve
        self._id = new_id()
        self._context = context.current.get()
        fallback = self._context.fallback
        self._secret_fields = (*secret_fields, *fallback.redact) if fallback else secret_fields
        #: Reads and refunds pass the halt, and go on while the store is down.
        self._is_exempt = not call.writes or call.refunds
        self._rulebook: Rulebook
        self._decision: Decision
        self._approval: Approval | None = None
        self._asked_about: str | None = None
        self._ticket: Ticket | None = None

    def wait(self) -> Ticket:
        try:
            while not (ticket := self._step()):
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self._abandon()
            raise
        return ticket

    async def wait_async(self) -> AsyncTicket:
        import asyncio

        if self._is_exempt:
            if self._controls.is_stale:
                # Not on the store's thread, where a writer may be waiting for the lock.
                await asyncio.to_thread(self._controls.refresh_if_possible)
            if ticket := self._pass_at_once():
                return AsyncTicket(ticket, self._store)
        try:
            while not (ticket := await self._store.call(self._step)):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
        except (Exception, asyncio.CancelledError):
            # This runs after the step, which a cancellation does not stop.
            await self._store.call(self._abandon)
            raise
        return AsyncTicket(ticket, self._store)

    def foresee(self) -> Decision:
        """Decide as `wait` would, and leave no trace."""
        self._controls.refresh()
        self._prepare()
        try:
            with self._store.transaction() as tx:
                self._check_and_reserve(tx)
                raise _Undo
        except GuardError as error:
            return self._refusal(error)
        except _Undo:
            return self._decision

    def _step(self) -> Ticket | None:
        """Admit the call or raise, or return None while it waits for a person."""
        try:
            if self._approval:
                if self._still_waits(self._approval):
                    return None
            elif self._is_exempt:
                if self._controls.is_stale:
                    self._controls.refresh_if_possible()
                if ticket := self._pass_at_once():
                    return ticket
            return self._attempt()
        except GuardError as error:
            if not isinstance(error, ApprovalPendingError):
                self._note_refusal(error)
            raise

    def _pass_at_once(self) -> Ticket | None:
        """Let the call through with its intent queued for the journal, unless the policy objects."""
        self._decide()
        if self._decision.effect in ("review", "block"):
            return None
        self._recorder.note("intent", self._facts(), self._context.run, self._secret_fields)
        return self._issue()

    def _attempt(self) -> Ticket | None:
        self._prepare()  # Rules can be slow on a large call, so they run before the store is locked.
        call, run = self._call, self._context.run
        try:
            with self._store.transaction(durable=call.spend is not None) as tx:
                self._check_and_reserve(tx)
                facts = self._facts()
                if self._decision.effect == "review":
                    facts["approval"] = self._use_approval()
                    tx.durable = True  # A power cut must not make the approval good again.
                self._recorder.write("intent", facts, run, self._secret_fields)
        except _Undo:
            self._ask()
            return None
        if self._approval and self._decision.effect != "review":  # A new policy has made it needless.
            self._withdraw(self._approval)
        return self._issue()

    def _prepare(self) -> None:
        spend = self._call.spend
        if spend and spend.stage in ("funding", "release"):
            self._call = self._call._replace(spend=with_known_amount(self._store, spend))
        self._decide()

    def _in_force(self) -> Rulebook:
        return self._controls.in_force(self._context.fallback)

    def _decide(self) -> None:
        self._rulebook = self._in_force()
        if objection := self._keys.objection_to(self._call.arguments):
            self._decision = objection
        else:
            self._decision = self._rulebook.decide(self._call)

    def _check_and_reserve(self, tx: Transaction) -> None:
        self._controls.refresh()
        if self._in_force() is not self._rulebook:
            self._decide()
        call, decision = self._call, self._decision
        if not self._is_exempt:
            self._controls.require_not_halted(call.action, self._context.runs)
        if decision.effect == "block":
            raise PolicyBlockError(
                f"{call.action} is blocked: {'; '.join(decision.reasons)}", code=decision.code
            )
        if call.spend and call.spend.stage != "refund":
            scopes = {MAIN: self._rulebook.budgets, **self._context.budgets}
            ledger = Ledger(tx)
            ledger.reserve(self._id, call.action, self._context.run, call.spend, scopes)
            if not self._reserve:
                ledger.free(self._id)

    def _fingerprint(self) -> str:
        """A call that waits has an approval to itself. Any other finds one by its content."""
        call, surroundings = self._call, self._context
        owner = self._id if surroundings.wait else (surroundings.details, sorted(surroundings.budgets))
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
        policy, decision = self._rulebook.policy, self._decision
        timeout = policy.approval_timeout if policy else _TIMEOUT_WITHOUT_POLICY
        facts = self._facts() | {"risk_reasons": decision.risk_reasons}
        approval = self._queue.request(
            self._fingerprint(), facts, self._context.run, timeout, self._secret_fields
        )
        if self._context.wait:
            self._approval = approval
            warn(f"{self._call.action} waits for a person to run `automorph approvals approve {approval.id}`")
            return
        if approval.status == "denied":
            raise self._denial(approval)
        error = ApprovalPendingError(
            f"{self._call.action} awaits approval {approval.id}: {'; '.join(decision.reasons)}",
            hint=f"Once a person has run `automorph approvals approve {approval.id}`, repeat the call.",
        )
        error.approval_id = approval.id
        raise error

    def _still_waits(self, asked: Approval) -> bool:
        self._controls.refresh()
        if not self._is_exempt:
            self._controls.require_not_halted(self._call.action, self._context.runs)
        status = self._queue.status_of(asked.id)
        if status not in ("pending", "approved"):
            raise self._denial(self._queue.get(asked.id))
        return status == "pending" and self._in_force() is self._rulebook

    def _denial(self, approval: Approval) -> ApprovalDeniedError:
        if approval.status == "denied":
            note = f": {approval.note}" if approval.note else ""
            return ApprovalDeniedError(f"{approval.decided_by} denied {approval.action}{note}")
        seconds = approval.expires - approval.requested
        return ApprovalDeniedError(
            f"nobody approved {approval.action} within {seconds:.6g} s", code="approval_timeout"
        )

    def _facts(self) -> dict[str, Any]:
        call, decision = self._call, self._decision
        facts: dict[str, Any] = {
            "call": self._id,
            "action": call.action,
            "arguments": "[withheld]" if decision.code == "private_key" else call.arguments,
            "effect": decision.effect,
            "risk": decision.risk,
        }
        if decision.effect != "allow":
            facts["reasons"] = decision.reasons
        if call.spend:
            facts["spend"] = call.spend._asdict()
        if self._rulebook.digest:
            facts["policy"] = self._rulebook.digest
        if self._context.details:
            facts["details"] = self._context.details
        return facts

    def _issue(self) -> Ticket:
        self._ticket = Ticket(
            self._parts, self._id, self._call, self._context, self._secret_fields, self._route
        )
        self._raise_alerts()
        return self._ticket

    def _raise_alerts(self) -> None:
        if self._decision.alerts:
            self._recorder.alert(self._id, self._call.action, self._decision.alerts, self._context.run)

    def _refusal(self, error: GuardError) -> Decision:
        if self._decision.effect == "block":
            return self._decision
        return self._decision._replace(effect="block", reasons=(str(error),), code=error.code)

    def _note_refusal(self, error: GuardError) -> None:
        self._decision = self._refusal(error)
        facts = self._facts() | {"code": error.code}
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
