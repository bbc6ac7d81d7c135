"""Declares a proxied tool's call to the guard: whether it writes, and what it spends."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from automorph_sdk.actions.action import Action
from automorph_sdk.common.amounts import Quantity
from automorph_sdk.errors import InvalidArgumentsError, PolicyBlockError
from automorph_sdk.guard.admission.requests import AdmitOptions
from automorph_sdk.guard.call import amount_in, printable
from automorph_sdk.guard.policy.patterns import compile_patterns
from automorph_sdk.guard.policy.values import values_at
from automorph_sdk.integrations.proxy.messages import as_object

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Policy, ToolSpend

Declaration = tuple[Action, AdmitOptions]

#: "5.000" is not among these, since in much of Europe it is five thousand.
_PLAIN_NUMBER = re.compile(r"(?![1-9][0-9]{0,2}\.[0-9]{3}$)[0-9]{1,40}(\.[0-9]{1,40})?")


def declare(
    policy: "Policy | None", server: str, tool: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Declaration:
    """Return what to give `Guard.admit` for a call of `tool`, which is the tool as its server lists it."""
    name = printable(f"{server}.{tool['name']}", "a tool's name")
    spend = _spend_table(policy, name.casefold(), tool["name"].casefold()) if policy else None
    money = (_amount(spend, spend.unit, arguments), spend.unit) if spend and spend.unit else None
    is_trusted = policy and any(each.name == server and each.trust_read_only for each in policy.server)
    reads = is_trusted and not money and as_object(tool.get("annotations")).get("readOnlyHint") is True
    action = Action(name, writes=not reads, is_public=True, server=server)
    return action, {"spend": money, "spend_declared": bool(spend or reads)}


def _spend_table(policy: "Policy", name: str, tool: str) -> "ToolSpend | None":
    """A table that names the tool in full comes before one with a pattern, and a spend before none."""

    def rank(table: "ToolSpend") -> tuple[bool, bool, bool]:
        named = {action.casefold() for action in table.actions}
        return name in named, tool in named, table.amount != 0

    tables = [each for each in policy.spend if any(map(compile_patterns(each.actions).match, (name, tool)))]
    return max(tables, key=rank, default=None)


def _as_meant(value: object) -> object:
    """A float is good for 15 digits. The rest is noise from arithmetic, as in 0.1 + 0.2."""
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.15g}")
    return Decimal(value) if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value) else value


def _amount(spend: "ToolSpend", unit: str, arguments: Mapping[str, Any]) -> Quantity:
    if spend.argument is None:
        return amount_in(spend.amount, unit)
    numbers = list(map(_as_meant, values_at(arguments, spend.argument.split("."))))
    try:
        if numbers:
            return sum(amount_in(number, unit) for number in numbers)
        problem = "it is missing"
    except InvalidArgumentsError:
        problem = "it is no amount"
    raise PolicyBlockError(
        f"the policy counts {spend.argument} as what this call spends, in {unit}, and {problem}",
        code="unknown_amount",
        hint=f"Nothing was run. Give {spend.argument} as a plain number.",
    )
