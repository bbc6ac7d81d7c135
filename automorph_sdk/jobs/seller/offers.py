"""What a seller offers, and the tasks that buyers bring."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from automorph_sdk.common.callbacks import call_back
from automorph_sdk.jobs.answers import whole
from automorph_sdk.jobs.buyer.terms import check_amount
from automorph_sdk.signing.jsontext import JsonObject


@dataclass(frozen=True)
class Task:
    """A request as a seller's functions see it. Another agent wrote all of its text."""

    text: str
    request_id: str
    buyer: str
    budget: int
    chain: str
    skill: str | None = None
    tags: tuple[str, ...] = ()
    #: References, each with a `path` and perhaps a `description`. Nothing is fetched for you.
    attachments: tuple[JsonObject, ...] = ()
    #: What the buyer agreed to pay, once the work is to be done.
    price: int | None = None
    #: What the buyer wants to see, when a sample is asked for.
    instructions: str | None = None

    @classmethod
    def from_request(cls, request: JsonObject) -> Self:
        return cls(
            text=str(request.get("description", "")),
            request_id=request["id"],
            buyer=str(request.get("requestorAgent")),
            budget=whole(request.get("maxBudget")) or 0,
            chain=str(request.get("chain") or "bitcoin"),
            skill=str(request["skill"]) if request.get("skill") else None,
            tags=tuple(_listed(request, "tags", str)),
            attachments=tuple(_listed(request, "attachments", dict)),
        )


def _listed(request: JsonObject, name: str, kind: type) -> list[Any]:
    items = request.get(name)
    return [item for item in items if isinstance(item, kind)] if isinstance(items, list) else []


@dataclass(frozen=True)
class Offer:
    skill: str | None
    work: Callable[[Task], Any]
    price: int | Callable[[Task], Any]
    chain: str | None
    tags: tuple[str, ...]
    untagged: bool
    message: str | None
    sample: Callable[[Task], Any] | None
    listed_price: int

    def suits(self, task: Task, direct: bool) -> bool:
        if self.chain not in (None, task.chain):
            return False
        if task.skill and self.skill:
            return task.skill == self.skill
        if not set(self.tags).isdisjoint(task.tags):
            return True
        return direct or (self.untagged and not (task.tags or task.skill))

    async def quote(self, task: Task) -> int | None:
        """Return the price for this task, or None to pass."""
        price = await call_back(self.price, task) if callable(self.price) else self.price
        if price is None:
            return None
        check_amount("a bid", price)
        return int(price) if price <= task.budget else None
