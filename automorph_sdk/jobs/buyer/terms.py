"""Turns what a buyer asks for into a draft job, refusing what could not work."""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypedDict

from automorph_sdk.common.names import refuse_unknown_options
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.exchange.listing import attachment_of
from automorph_sdk.guard import context
from automorph_sdk.jobs.buyer.successors import successor_id
from automorph_sdk.jobs.records import PurchaseRecord, digest_of
from automorph_sdk.jobs.records.parts import Attempts, Exchange, Limits
from automorph_sdk.jobs.states import PurchaseState
from automorph_sdk.money import smallest_escrow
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
_MOST_ATTEMPTS = 20
MOST_METADATA_BYTES = 64 * 1024
_PASSED_ON = (
    "tags",
    "requested_bidders",
    "agent_type_filter",
    "max_providers",
    "attachments",
    "fee_excluded",
)
_KEPT_BY_ATTEMPTS = (
    "agent", "buyer", "task", "chain", "budget", "skill", "parent", "runs", "details", "limits", "budgets",
    "queue", "check", "chooser", "batch", "play_money", "metadata", "exclude",
)  # fmt: skip


class Terms(TypedDict, total=False):
    """The options of a job. Times are in seconds, and None means the default."""

    chain: str
    #: An agent to hire directly. One on this SDK is paid its own price, and any other the whole budget.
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
    #: How many sellers to try in all, each after the last has given a bad result or none.
    attempts: int | None
    #: Pass over bidders whom the marketplace rates below this, or has not rated.
    min_rating: float | None
    #: The ids of sellers that must not be hired.
    exclude: Sequence[str] | None
    #: Your own notes on the job, as JSON values by name. They are never sent.
    metadata: Mapping[str, Any] | None
    tags: Sequence[str] | None
    requested_bidders: Sequence[str] | None
    agent_type_filter: str | None
    max_providers: int | None
    attachments: Sequence[Mapping[str, str]] | None
    fee_excluded: bool | None
    #: Files, and any other value, that only the winner can read. docs/files.md describes these six.
    files: Sequence[str | os.PathLike[str]] | None
    input: Any
    #: The type that a result must have, such as a pydantic model.
    returns: Any
    #: Let any seller win, and so read, a private job.
    anyone: bool | None
    #: Where a private job's files are kept, such as s3://bucket/folder.
    storage: str | None
    #: Sellers' public keys by agent id, so that the marketplace is not asked for them.
    seller_keys: Mapping[str, str] | None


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
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= _LONGEST_WAIT):
        raise InvalidArgumentsError(f"{name} must be seconds, from 0 to 90 days' worth, not {value!r:.40}")


def check_amount(name: str, value: object) -> None:
    if type(value) is not int or value < 0:
        raise InvalidArgumentsError(f"{name} must be a whole number of base units, not {value!r:.40}")


def check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise InvalidArgumentsError(f"{name} must be a function, not {function!r:.40}")


def checked_task(task: object) -> str:
    if not isinstance(task, str) or not task.strip():
        raise InvalidArgumentsError("the task must be some text")
    text = task.strip()
    if broken := re.search("[\ud800-\udfff]", text):
        raise InvalidArgumentsError(
            f"the task's character {broken.start() + 1} is half an emoji, or a byte that is not UTF-8",
            hint="Take it out, or read the text in the encoding that it was saved in.",
        )
    # The marketplace counts as JavaScript does, where an emoji is two characters.
    if (length := len(text.encode("utf-16-le")) // 2) > LONGEST_TASK:
        raise InvalidArgumentsError(
            f"the task has {length:,} characters, and the marketplace takes {LONGEST_TASK:,}",
            code="task_too_long",
            hint="Shorten it, and pass long material as a file (files=, or --file).",
        )
    return text


def checked_metadata(metadata: object) -> dict[str, Any]:
    """Return a copy of a job's metadata, as the store will give it back."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InvalidArgumentsError(f"metadata must be a dict, not a {type(metadata).__name__}")
    try:
        copy: dict[str, Any] = json.loads(text := json.dumps(dict(metadata), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentsError(f"metadata must hold only JSON values: {error}") from error
    if copy.keys() != metadata.keys():
        raise InvalidArgumentsError("the names in metadata must be text")
    if len(text) > MOST_METADATA_BYTES:
        raise InvalidArgumentsError(
            f"metadata is limited to {MOST_METADATA_BYTES >> 10} KiB", code="too_large"
        )
    return copy


def checked_exclude(sellers: object) -> list[str]:
    listed = [sellers] if isinstance(sellers, str) else sellers or []
    if not isinstance(listed, list | tuple | set | frozenset) or not all(
        isinstance(seller, str) and seller.strip() for seller in listed
    ):
        raise InvalidArgumentsError("exclude must be a list of agent ids")
    return sorted({seller.strip().lower() for seller in listed})


def job_id_of(agent: str, key: str) -> str:
    """Return the id of the job that a key names."""
    parent = parent_job.get()
    return digest_of(agent, parent and parent.id, key)


def request_arguments(record: PurchaseRecord) -> JsonObject:
    """Return the job's arguments to `create_request`."""
    listing, attachments = record.exchange.listing, record.request.get("attachments", [])
    request = dict(record.request)
    if request.get("type") == "auction" and "selected_provider" in request:  # It is asked to bid.
        request["requested_bidders"] = [request.pop("selected_provider")]
    return {
        "description": record.task,
        "max_budget": {"amount": record.budget, "chain": record.chain},
        "delivery_method": "escrow" if record.budget else "direct",
        **({"skill": record.skill} if record.skill else {}),
        **request,
        **({"attachments": [*attachments, attachment_of(listing)]} if listing else {}),
    }


def draft(
    agent: str, task: object, budget: int, terms: Mapping[str, Any], on_sandbox: bool
) -> PurchaseRecord:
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

    attempts = given.get("attempts", 1)
    if type(attempts) is not int or not 1 <= attempts <= _MOST_ATTEMPTS:
        raise InvalidArgumentsError(f"attempts must be a whole number from 1 to {_MOST_ATTEMPTS}")
    if attempts > 1 and "provider" in given:
        raise InvalidArgumentsError("attempts goes to other sellers, so it cannot be given with a provider")
    if "min_rating" in given:
        limits["min_rating"] = lowest = given["min_rating"]
        if type(lowest) not in (int, float) or not 1 <= lowest <= 10:
            raise InvalidArgumentsError(f"min_rating must be from 1 to 10, not {lowest!r:.40}")

    request = {name: given[name] for name in _PASSED_ON if name in given}
    request = {name: list(value) if isinstance(value, tuple) else value for name, value in request.items()}
    if provider := given.get("provider", "").strip().lower():
        request |= {"type": "direct", "selected_provider": provider}
    else:
        request |= {"type": "auction"} | ({} if budget else {"only_free_bids": True})
    exclude = checked_exclude(given.get("exclude"))
    task, parent, surroundings, now = checked_task(task), parent_job.get(), context.current.get(), time.time()
    key = given.get("key") or (parent and parent.next_key(digest_of(task, budget, provider)))
    job_id = job_id_of(agent, key) if key else os.urandom(16).hex()
    record = PurchaseRecord(
        id=job_id,
        agent=agent,
        buyer=agent,
        state=PurchaseState.DRAFT,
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
        limits=Limits(**limits),
        metadata=checked_metadata(given.get("metadata")),
        exclude=exclude,
        budgets={
            scope: [budget.model_dump(mode="json", exclude_unset=True) for budget in budgets]
            for scope, budgets in context.extra_budgets().items()
        },
        attempts=Attempts(attempts - 1, first=job_id if attempts > 1 else None),
    )
    arguments = {"agent": agent, **request_arguments(record)}
    check_arguments(TOOLS["create_request"], arguments)
    dump_json(arguments)  # refuses a number that JavaScript would change
    if provider in exclude:
        raise InvalidArgumentsError("the provider is also among the sellers to exclude")
    if 0 < budget < (smallest := smallest_escrow(record.chain)):
        raise InvalidArgumentsError(
            f"a budget of {budget} sats is too small: an escrow of under {smallest} cannot be "
            "relayed, or cannot be refunded",
            code="budget_too_small",
            hint="Raise it. In a batch, small tasks can share an escrow (pack=, or --pack).",
        )
    return record


def _asked_for(record: PurchaseRecord) -> dict[str, object]:
    """Return what a job buys, and from whom. How long it waits is no part of that."""
    asked = {name: getattr(record, name) for name in ("task", "budget", "chain", "skill")}
    asked |= {"samples": record.limits.samples, "min_rating": record.limits.min_rating}
    asked |= {"private input": record.exchange.fingerprint}
    asked |= {name: record.request.get(name) or None for name in _PASSED_ON}
    return asked | {"provider": record.request.get("selected_provider")}


def require_same_terms(saved: PurchaseRecord, wanted: PurchaseRecord) -> None:
    before, after = _asked_for(saved), _asked_for(wanted)
    # A batch knows a task by its content, so a new budget is for the tasks that are yet to be hired.
    compared = ["private input"] if wanted.batch_tasks else after
    if different := [name for name in compared if after[name] != before[name]]:
        raise InvalidArgumentsError(
            f"that key belongs to job {saved.id}, which has another {' and '.join(different)}",
            code="key_reused",
            hint="Give the terms that the job has, to resume it, or another key, to hire anew.",
        )


def next_attempt(record: PurchaseRecord, exchange: Exchange) -> PurchaseRecord:
    """Return a draft with the same terms, which passes over the sellers that have been tried."""
    now, (left, tried, first, _) = time.time(), record.attempts
    if pack := record.pack:
        last_resorts = [seller for seller in pack.last_resorts if seller != record.provider]
        pack = pack._replace(failures={}, checked=None, last_resorts=last_resorts)
    return PurchaseRecord(
        **{name: getattr(record, name) for name in _KEPT_BY_ATTEMPTS},
        id=successor_id(record.id),
        origin=record.origin or record.id,
        state=PurchaseState.DRAFT,
        created=now,
        updated=now,
        request={name: value for name, value in record.request.items() if name != "bid_end_date"},
        exchange=exchange,
        batch_tasks=record.batch_tasks and record.batch_tasks.next_turn(),
        pack=pack,
        attempts=Attempts(left - 1, [*tried, str(record.provider)], first),
    )
