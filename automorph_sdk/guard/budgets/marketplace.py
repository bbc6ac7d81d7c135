"""Finding the money in a marketplace call and its answer, by the schema file's `spend` entry."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from automorph_sdk.guard.call import Spend, Stage, job_id, unit_name, whole_amount

if TYPE_CHECKING:
    from automorph_sdk.tools import Tool

#: Makes a marketplace read, by the tool's name, past the guard.
Reader = Callable[[str, dict[str, Any]], Awaitable[Mapping[str, Any]]]

#: Fees that are taken from the prepaid balance, by their names in `get_about`.
_FEE_NAMES = {"debit_balance": "debitFee", "set_agent_skill": "skill"}
_SKILL_ROUTE = {"stage": "payment", "fixedUnit": "bitcoin", "chargedInAnswer": "feeCharged"}
_FREE_SKILLS = 2
#: Stands for a fee that the marketplace does not state, so that a budget with no room still refuses it.
_UNSTATED_FEE = 1


class ReportedMoney(NamedTuple):
    """What an answer says about money."""

    job: str | None
    amount: int | None
    fee: int | None
    unit: str | None
    refunded: bool


class Quote(NamedTuple):
    """A call's fee: what it is if it is charged, and whether that is expected."""

    fee: int = 0
    is_due: bool = True


async def quote_fee(tool: "Tool", arguments: Mapping[str, Any], read: Reader) -> Quote:
    if tool.name not in _FEE_NAMES:
        return Quote()
    fees = (await read("get_about", {})).get("fees")
    stated = fees.get(_FEE_NAMES[tool.name]) if isinstance(fees, dict) else None
    fee = int(stated) if isinstance(stated, int | float) and 0 <= stated < 2**63 else _UNSTATED_FEE
    if tool.spend:
        return Quote(fee)
    rows = (await read("get_agent_skills", {"agent": arguments.get("agent")})).get("skills") or ()
    skills = [row.get("skill") for row in rows if isinstance(row, dict)]
    return Quote(fee, len(skills) >= _FREE_SKILLS and arguments.get("skill") not in skills)


def route_of(tool: "Tool", quote: Quote) -> Mapping[str, Any]:
    """The tool's `spend` entry, with the fee that was quoted."""
    if not quote.fee:
        return tool.spend
    return {**(tool.spend or _SKILL_ROUTE), "fee": quote.fee, "reservedFee": quote.fee * quote.is_due}


def spend_of(route: Mapping[str, Any], arguments: Mapping[str, Any]) -> Spend | None:
    if not route:
        return None
    from automorph_sdk.tools.schema import value_at

    stage = cast(Stage, route["stage"])
    job = job_id(value_at(arguments, route["job"])) if "job" in route else None
    if stage not in ("payment", "request"):
        return Spend(None, None, job, stage)
    amount = whole_amount(value_at(arguments, route["amount"])) if "amount" in route else 0
    unit = route.get("fixedUnit") or value_at(arguments, route["unit"])
    return Spend(amount + route.get("reservedFee", 0), unit_name(unit), job, stage)


def read_answer(route: Mapping[str, Any], data: Mapping[str, Any], blob: str | None) -> ReportedMoney:
    """Where there is a blob, only it can lower a cost: a plain field beside it is not covered by the MAC."""
    fields = data if blob is None else json.loads(blob)
    job, amount, fee, unit = (
        fields.get(route.get(f"{part}InAnswer", "")) for part in ("job", "amount", "fee", "unit")
    )
    if data.get(route.get("chargedInAnswer", "")) is True:
        fee = route["fee"]
    return ReportedMoney(
        job_id(job),
        None if amount is None else whole_amount(amount),
        None if fee is None else whole_amount(fee),
        None if unit is None else unit_name(unit),
        fields.get("status") == "refunded",
    )
