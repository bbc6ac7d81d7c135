"""Decides a call by the policy, and by the checks that apply under every policy."""

from collections.abc import Sequence
from typing import NamedTuple

from automorph_sdk.actions.action import Action
from automorph_sdk.guard.admission.approvals import Queue
from automorph_sdk.guard.admission.long_arguments import LongArguments
from automorph_sdk.guard.call import Call, Decision, MoneyReader, blocked
from automorph_sdk.guard.context import Context
from automorph_sdk.guard.keys import KeyWatch
from automorph_sdk.guard.policy import review
from automorph_sdk.guard.policy.credentials import credential_in
from automorph_sdk.guard.policy.money_arguments import money_argument
from automorph_sdk.guard.policy.rulebook import Rulebook
from automorph_sdk.ledger.ledger import PaymentFields

_BEFORE_OR_AFTER_PAYMENT = ("hire", "request", "funding")
_OWN_REFUND = Decision("allow", ("it refunds to the agent's own address",), 10, ("it writes",))


class Handling(NamedTuple):
    """The options that a caller gave for a call. Policy rules do not see them."""

    action: Action
    secret_fields: tuple[str, ...] = ()
    read_money: MoneyReader | None = None
    reserve: bool = True
    payments: Sequence[PaymentFields] = ()
    #: The digest of the call's key.
    key: str | None = None
    require_approval: str | None = None
    own_address: bool = False
    spend_declared: bool = True
    long_arguments: LongArguments | None = None

    def credential_in(self, call: Call) -> str | None:
        if self.long_arguments:
            return self.long_arguments.credential()
        return credential_in(call.arguments, (*self.secret_fields, *self.action.unpublished_fields))


class Judge(NamedTuple):
    keys: KeyWatch
    queue: Queue

    def decide(self, rulebook: Rulebook, call: Call, handling: Handling, context: Context) -> Decision:
        if objection := self.keys.objection_to(call.arguments):
            return objection
        if call.refunds and handling.own_address:
            return _OWN_REFUND
        action = handling.action
        decision = rulebook.decide(_without(call, action.display_fields))
        is_screened = (
            action.is_public and bool(call.writes or action.server) and rulebook.credentials != "allow"
        )
        if is_screened and (found := handling.credential_in(call)):
            reason = f"{found}, and others can read what goes to {action.server or 'the marketplace'}"
            if rulebook.credentials == "block":
                return blocked(reason, "credential")
            decision = review.escalated(decision, rulebook.credentials, reason, "credential")
        is_limited = not handling.spend_declared and rulebook.limits_spending(action)
        may_spend = is_limited and decision.effect != "block"
        if may_spend and (name := money_argument(call.arguments, is_proxied=bool(action.server))):
            return blocked(
                f"its {name:.60} looks like money, and nothing says what it spends", "spend_undeclared"
            )
        if call.action in context.needs_approval and not review.is_waived(rulebook.policy, call, action):
            decision = review.escalated(decision, "review", "a model asks for it", review.MODEL)
        decision = self._without_repeated_review(decision, call, context)
        if handling.require_approval:
            decision = review.escalated(decision, "review", handling.require_approval, review.REQUIRED)
        return decision

    def _without_repeated_review(self, decision: Decision, call: Call, context: Context) -> Decision:
        if context.approved_by:
            return review.excused(decision, decision.grounds)
        if context.reviewed_at_payment and call.step in _BEFORE_OR_AFTER_PAYMENT:
            # A model's hire is asked about anyway. Its approver should see every reason.
            is_asked_anyway = review.MODEL in decision.grounds
            decision = review.excused(decision, () if is_asked_anyway else (review.AMOUNT,))
        if decision.effect == "review" and context.approved and (hire := self.queue.hire(context.approved)):
            decision = review.excused(decision, hire.excuses(call))
        return decision


def _without(call: Call, fields: tuple[str, ...]) -> Call:
    if not fields:
        return call
    return call._replace(arguments={name: v for name, v in call.arguments.items() if name not in fields})
