"""Finding the money in a marketplace call and its answer, by the schema file's `spend` entry."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from automorph_sdk.guard.call import Spend, Stage, job_id, unit_name, whole_amount


class Report(NamedTuple):
    """What an answer says about money."""

    job: str | None
    amount: int | None
    fee: int
    unit: str | None
    refunded: bool


def spend_of(route: Mapping[str, str], arguments: Mapping[str, Any]) -> Spend | None:
    if not route:
        return None
    from automorph_sdk.tools.schema import value_at

    stage = cast(Stage, route["stage"])
    job = job_id(value_at(arguments, route["job"])) if "job" in route else None
    if "amount" not in route:
        return Spend(None, None, job, stage)
    unit = route.get("fixedUnit") or value_at(arguments, route["unit"])
    return Spend(whole_amount(value_at(arguments, route["amount"])), unit_name(unit), job, stage)


def read_answer(route: Mapping[str, str], data: Mapping[str, Any], blob: str | None) -> Report:
    """Where there is a blob, only it is read: a plain field beside it is not covered by the MAC."""
    fields = data if blob is None else json.loads(blob)
    job, amount, fee, unit = (
        fields.get(route.get(f"{part}InAnswer", "")) for part in ("job", "amount", "fee", "unit")
    )
    return Report(
        job_id(job),
        None if amount is None else whole_amount(amount),
        whole_amount(fee or 0),
        None if unit is None else unit_name(unit),
        fields.get("status") == "refunded",
    )
