"""`get_budget`: what a model may still spend, and what it may do unasked."""

from typing import TYPE_CHECKING, Any

from automorph_sdk.guard import BudgetStatus, Guard
from automorph_sdk.guard.call import LIMITS
from automorph_sdk.signing.jsontext import JsonObject

if TYPE_CHECKING:
    from automorph_sdk.guard.delegation.grants import Grant


def allowance(guard: Guard, grant: "Grant | None", unit: str | None) -> JsonObject:
    """It blocks."""
    lines = [("policy", line) for line in guard.budgets.status()]
    for account, limits in grant.accounts.items() if grant else ():
        whose = "token" if grant and account.endswith(grant.id) else "parent token"
        lines += [(whose, line) for line in guard.budgets.status(account, limits)]
    policy, wanted = guard.policy, (unit or "").strip().lower()
    is_limited = bool(grant or (policy and policy.budget))
    waivers = [
        waiver.model_dump(mode="json", exclude_none=True) for waiver in (policy.waiver if policy else ())
    ]
    closed = f"A unit with no {'token ' if grant else ''}budget is closed."
    advice = f"The smallest `left` holds, and fees count. {closed}" if is_limited else "No budget is set."
    return {
        "budgets": [_line(whose, line) for whose, line in lines if wanted in ("", line.unit)],
        "without_approval": waivers,
        "halted": any(halt.run is None for halt in guard.halts()),
        "next": f"{advice} A person approves each hire and release that `without_approval` does not cover.",
    }


def _line(whose: str, line: BudgetStatus) -> JsonObject:
    amounts = {"left": line.left, "spent": line.spent_total, "held": line.held}
    amounts |= {name: getattr(line, name) for name in LIMITS}
    shown: dict[str, Any] = {
        name: amount if isinstance(amount, int) else str(amount)
        for name, amount in amounts.items()
        if amount is not None
    }
    return {
        "of": whose,
        "unit": line.unit,
        **shown,
        **({"actions": list(line.actions)} if line.actions else {}),
    }
