"""Builds the description of a call that goes into the journal and the approval queue."""

from collections.abc import Mapping
from typing import Any

from automorph_sdk.guard.admission.judging import Handling
from automorph_sdk.guard.call import Call, Decision
from automorph_sdk.guard.context import Context
from automorph_sdk.journal.redaction import digest_of


def held_for_fees(call: Call, context: Context) -> int:
    """What a job holds on top of its budget. A free job has no fees."""
    is_job = call.spend and call.spend.amount and (call.step == "hire" or call.spend.stage == "request")
    return context.extra_hold if is_job else 0


def facts_of(
    call_id: str, call: Call, handling: Handling, context: Context, decision: Decision, policy: str | None
) -> dict[str, Any]:
    is_leak = decision.code in ("private_key", "credential")
    facts = {
        "call": call_id,
        "action": call.action,
        "arguments": "[withheld]" if is_leak else _arguments(call, handling, decision),
        "effect": decision.effect,
        "risk": decision.risk,
    }
    optional = {
        "reasons": decision.effect != "allow" and decision.reasons,
        "spend": call.spend and call.spend.as_json(),
        "fees": held_for_fees(call, context),
        "policy": policy,
        "details": context.details,
        "approved_by": call.writes and context.approved_by,
        "hire_approval": call.writes and context.approved,
    }
    return facts | {name: value for name, value in optional.items() if value}


def _arguments(call: Call, handling: Handling, decision: Decision) -> Mapping[str, Any]:
    if handling.long_arguments and decision.effect != "review":  # An approver must see all of it.
        return handling.long_arguments.abridged
    digested = [name for name in handling.action.digest_fields if name in call.arguments]
    if not digested:
        return call.arguments
    return {**call.arguments, **{name: digest_of(call.arguments[name]) for name in digested}}
