"""Turns what a buyer asks for into a draft job, refusing what could not work."""

import math
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypedDict

from automorph_sdk.common.names import refuse_unknown_options
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.guard import context
from automorph_sdk.jobs.records import JobRecord
from automorph_sdk.jobs.tracker import digest_of
from automorph_sdk.signing.jsontext import JsonObject, dump_json
from automorph_sdk.store import Store
from automorph_sdk.tools import TOOLS
from automorph_sdk.tools.validation import check_arguments

LONGEST_TASK = 1000
#: The marketplace's stated bid fee.
DEFAULT_MAX_FEE = 1000
#: In seconds: the bidding window, the further wait for a first bid, the wait for a result, and the wait
#: for another after a bad one.
_SANDBOX_LIMITS = {"window": 1, "first_bid": 10, "timeout": 600, "grace": 5}
_MARKET_LIMITS = {"window": 60, "first_bid": 600, "timeout": 3600, "grace": None}
_LONGEST_WAIT = 90 * 86_400
_PASSED_ON = (
    "tags",
    "requested_bidders",
    "agent_type_filter",
    "max_providers",
    "attachments",
    "fee_excluded",
)


class Terms(TypedDict, total=False):
    """The options of a job. Times are in seconds, and None means the default."""

    chain: str
    #: An agent to hire directly, at the whole budget.
    provider: str | None
    skill: str | None
    #: Instructions for a sample, which each bidder is then asked for.
    samples: str | None
    window: float | None
    timeout: float | None
    grace: float | None
    max_fee: int
    #: The same key gives the same job, so that a program that is run again does not hire again.
    key: str | None
    tags: Sequence[str] | None
    requested_bidders: Sequence[str] | None
    agent_type_filter: str | None
    max_providers: int | None
    attachments: Sequence[Mapping[str, str]] | None
    fee_excluded: bool | None


@dataclass
class Parent:
    """The job whose seller function is running."""

    id: str
    store: Store
    hired: Counter[str] = field(default_factory=Counter)

    def next_key(self, terms: str) -> str:
        """A function that is run again after a crash gets the subcontracts that it made before."""
        self.hired[terms] += 1
        return digest_of(terms, self.hired[terms])


parent_job: ContextVar[Parent | None] = ContextVar("automorph_parent_job", default=None)


def check_seconds(name: str, value: object) -> None:
    if value is not None and not (
        isinstance(value, int | float) and math.isfinite(value) and 0 <= value <= _LONGEST_WAIT
    ):
        raise InvalidArgumentsError(f"{name} must be seconds, from 0 to 90 days' worth, not {value!r:.40}")


def check_amount(name: str, value: object) -> None:
    if type(value) is not int or value < 0:
        raise InvalidArgumentsError(f"{name} must be a whole number of base units, not {value!r:.40}")


def checked_task(task: object) -> str:
    if not isinstance(task, str) or not task.strip():
        raise InvalidArgumentsError("the task must be some text")
    text = task.strip()
    # The marketplace counts as JavaScript does, where an emoji is two characters.
    if (length := len(text.encode("utf-16-le", "surrogatepass")) // 2) > LONGEST_TASK:
        raise InvalidArgumentsError(
            f"the task has {length:,} characters, and the marketplace takes {LONGEST_TASK:,}",
            code="task_too_long",
            hint="Shorten it, and put long material at a URL that the task or an attachment names.",
        )
    return text


def request_arguments(record: JobRecord) -> JsonObject:
    """Return the job's arguments to `create_request`."""
    return {
        "description": record.task,
        "max_budget": {"amount": record.budget, "chain": record.chain},
        "delivery_method": "escrow" if record.budget else "direct",
        **({"skill": record.skill} if record.skill else {}),
        **record.request,
    }


def draft(agent: str, task: str, budget: int, terms: Mapping[str, Any], on_sandbox: bool) -> JobRecord:
    refuse_unknown_options(terms, Terms.__optional_keys__)
    given = {name: value for name, value in terms.items() if value is not None}
    limits: dict[str, Any] = dict(_SANDBOX_LIMITS if on_sandbox else _MARKET_LIMITS)
    for name in ("window", "timeout", "grace"):
        limits[name] = given.get(name, limits[name])
        check_seconds(name, limits[name])
    limits |= {"max_fee": given.get("max_fee", DEFAULT_MAX_FEE), "samples": given.get("samples")}
    check_amount("max_fee", limits["max_fee"])
    check_amount("the budget", budget)
    for name in ("chain", "provider", "skill", "samples", "key"):
        if name in given and not (isinstance(given[name], str) and given[name].strip()):
            raise InvalidArgumentsError(f"{name} must be some text")
    if not budget and "skill" not in given:
        raise InvalidArgumentsError("a budget of 0 asks for free work, which must name a skill")

    request = {name: given[name] for name in _PASSED_ON if name in given}
    request = {name: list(value) if isinstance(value, tuple) else value for name, value in request.items()}
    if provider := given.get("provider", "").strip().lower():
        request |= {"type": "direct", "selected_provider": provider}
    else:
        request |= {"type": "auction"} | ({} if budget else {"only_free_bids": True})
    task, parent, surroundings, now = checked_task(task), parent_job.get(), context.current.get(), time.time()
    key = given.get("key") or (parent and parent.next_key(digest_of(task, budget, provider)))
    record = JobRecord(
        id=digest_of(agent, parent and parent.id, key) if key else os.urandom(16).hex(),
        role="buyer",
        agent=agent,
        buyer=agent,
        state="draft",
        task=task,
        chain=given.get("chain", "bitcoin").strip().lower(),
        budget=budget,
        skill=given.get("skill", "").strip() or None,
        provider=provider or None,
        created=now,
        updated=now,
        parent=parent.id if parent else None,
        runs=list(surroundings.runs),
        details=dict(surroundings.details),
        request=request,
        limits=limits,
    )
    arguments = {"agent": agent, **request_arguments(record)}
    check_arguments(TOOLS["create_request"], arguments)
    dump_json(arguments)  # refuses a number that JavaScript would change
    return record
