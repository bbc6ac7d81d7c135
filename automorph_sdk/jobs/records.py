"""What is saved about a job, and what can be done in each state. No I/O."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

Role = Literal["buyer", "seller"]

#: A buyer's states, each with the methods of `Job` that are valid in it.
ACTIONS: dict[str, tuple[str, ...]] = {
    "draft": ("post", "cancel"),
    "bidding": ("gather", "choose", "cancel"),
    "chosen": ("fund", "cancel"),
    "unsure": ("resolve", "fund"),
    "paid": ("fund", "correct"),
    "working": ("collect", "refund"),
    "delivered": ("release", "reject"),
    "refund_due": ("collect", "refund", "confirm_refund"),
    "released": ("rate",),
    "refunded": (),
    "cancelled": (),
}
#: A seller's job goes from `bid` through `working` and `delivered` to one of the last three.
FINISHED = ("released", "refunded", "cancelled", "earned", "failed", "unpaid")

_SHOWN = (
    "id", "role", "state", "actions", "request_id", "parent", "task", "skill", "chain", "budget", "price",
    "fee", "provider", "provider_name", "buyer", "digest", "reason", "refund_matures", "created", "updated",
)  # fmt: skip


class Step(NamedTuple):
    at: float
    name: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """Times are Unix seconds, and amounts base units of `chain`."""

    id: str
    role: Role
    #: The agent whose job this is.
    agent: str
    state: str
    task: str
    chain: str
    budget: int
    created: float
    updated: float
    buyer: str
    skill: str | None = None
    request_id: str | None = None
    #: The job that this one is a subcontract of.
    parent: str | None = None
    #: The guard's runs that this job is part of, innermost first, and the details of who acted.
    runs: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    #: The write that was about to be sent. While it is set, that write may have happened.
    intent: str | None = None
    #: A buyer's further arguments to `create_request`, and its limits on time and fee.
    request: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    #: When the present wait, for bids or for a result, began.
    waiting_since: float = 0
    #: When a result was last rejected, reported as failed, or found unreadable.
    doubted_at: float | None = None
    bid_id: str | None = None
    provider: str | None = None
    provider_name: str | None = None
    price: int | None = None
    fee: int | None = None
    #: Whether the sandbox's wallet paid.
    play_money: bool = False
    #: A copy of the client's escrow records, so that the store alone is enough for a refund.
    escrow: dict[str, dict[str, Any]] = field(default_factory=dict)
    result_id: str | None = None
    #: Names the content of the result at hand, and `rejected` those that were turned down.
    digest: str | None = None
    rejected: list[str] = field(default_factory=list)
    rating: int | None = None
    #: Why the job stopped short. It may quote another agent.
    reason: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def actions(self) -> tuple[str, ...]:
        valid = ACTIONS[self.state] if self.role == "buyer" else ()
        return tuple(action for action in valid if self.budget or "refund" not in action)

    @property
    def refund_locktime(self) -> int | None:
        """A block height or, from 500,000,000 on, Unix seconds."""
        return self.escrow.get("terms", {}).get("refund_locktime")

    @property
    def refund_matures(self) -> str | None:
        from automorph_sdk.ptlc.locktime import describe_locktime

        holds_money = self.state in ("paid", "working", "delivered", "refund_due")
        return describe_locktime(self.refund_locktime) if holds_money and self.refund_locktime else None

    def summary(self) -> dict[str, Any]:
        """The facts for a person or a program, as JSON values."""
        facts = {name: getattr(self, name) for name in _SHOWN}
        return facts | {"actions": list(self.actions), "steps": [step._asdict() for step in self.steps]}

    def to_json(self) -> str:
        return json.dumps(vars(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"steps": [Step(*step) for step in fields["steps"]]})
