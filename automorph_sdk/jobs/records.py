"""What is saved about a purchase and about a sale. No I/O."""

import json
from dataclasses import MISSING, dataclass, field, fields
from hashlib import sha256
from typing import Any, ClassVar, Literal, NamedTuple

from automorph_sdk.errors import StoreError
from automorph_sdk.jobs.states import ACTIONS, HOLDING_MONEY, PurchaseState, SaleState, is_end
from automorph_sdk.store.damage import reading_saved

Role = Literal["buyer", "seller"]
#: What a job needs of a person.
Need = Literal["verdict", "payment", "approval", "stuck"]
#: What a person can decide without holding the key.
DecisionKind = Literal["release", "reject", "paid", "not_paid", "retry", "cancel", "refund"]

#: A new field needs no new version, since every release keeps the fields that it does not know.
VERSION = 2
_SHOWN = (
    "id", "role", "state", "actions", "request_id", "parent", "task", "skill", "chain", "budget", "price",
    "fee", "provider", "provider_name", "buyer", "digest", "reason", "refund_matures", "play_money", "needs",
    "problem", "created", "updated",
)  # fmt: skip
_DECISIONS: dict[DecisionKind, str] = {
    "release": "release",
    "reject": "reject",
    "paid": "resolve",
    "not_paid": "resolve",
    "cancel": "cancel",
    "refund": "confirm_refund",
}


def digest_of(*values: object) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


class Step(NamedTuple):
    at: float
    name: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """What purchases and sales have in common. Times are Unix seconds, and amounts base units of `chain`."""

    role: ClassVar[Role]
    id: str
    #: The agent whose job this is.
    agent: str
    state: PurchaseState | SaleState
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
    #: A buyer's further arguments to `create_request`, or the request as a seller first read it.
    request: dict[str, Any] = field(default_factory=dict)
    bid_id: str | None = None
    provider: str | None = None
    provider_name: str | None = None
    price: int | None = None
    fee: int | None = None
    #: Whether the money is the sandbox's.
    play_money: bool = False
    result_id: str | None = None
    #: Names the content of the result at hand.
    digest: str | None = None
    rating: int | None = None
    #: Why the job stopped short. It may quote another agent.
    reason: str | None = None
    #: What keeps a step that is due from being taken, until a person sees to it.
    problem: str | None = None
    #: The state of private input, files and signed results.
    exchange: dict[str, Any] = field(default_factory=dict)
    #: Whether `automorph prune` has moved the steps and the result to an archive.
    archived: bool = False
    #: The fields that a newer release wrote.
    unknown: dict[str, Any] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        """Whether the job is in a state that no other can follow."""
        return is_end(self.role, self.state)

    @property
    def actions(self) -> tuple[str, ...]:
        """The methods of `Job` that are valid now."""
        return ()

    @property
    def needs(self) -> Need | None:
        """What the job is waiting on a person for."""
        return "stuck" if self.problem else None

    @property
    def decisions(self) -> tuple[DecisionKind, ...]:
        """What `JobStore.record_decision` takes now."""
        fitting = [kind for kind, action in _DECISIONS.items() if action in self.actions]
        return (*fitting, "retry") if self.needs == "stuck" else tuple(fitting)

    @property
    def refund_matures(self) -> str | None:
        return None

    def summary(self) -> dict[str, Any]:
        """The facts for a person or a program, as JSON values."""
        facts = {name: getattr(self, name) for name in _SHOWN}
        steps = [step._asdict() for step in self.steps]
        return facts | {"state": self.state.value, "actions": list(self.actions), "steps": steps}

    def to_json(self) -> str:
        defaults = _DEFAULTS[type(self)]
        given = {name: value for name, value in vars(self).items() if value != defaults[name]}
        document = {**given.pop("unknown", {}), "version": VERSION, "role": self.role, **given}
        return json.dumps(document, default=str, separators=(",", ":"))

    @staticmethod
    @reading_saved("a job")
    def from_json(text: str) -> "JobRecord":
        found = json.loads(text)
        kind, states = _KINDS[found.pop("role")]
        if (version := found.pop("version", 1)) > VERSION or found["state"] not in list(states):
            raise StoreError(
                f"job {found['id']} (version {version}, {found['state']}) was saved by a newer release",
                code="newer_format",
                hint="Upgrade the SDK.",
            )
        known = {name: found.pop(name) for name in found.keys() & _DEFAULTS[kind].keys() - {"unknown"}}
        known |= {"state": states(known["state"]), "steps": [Step(*step) for step in known.get("steps", ())]}
        # Version 1 gave a sale each field of a purchase.
        return kind(**known, unknown={name: value for name, value in found.items() if version > 1 or value})


@dataclass(frozen=True, kw_only=True)
class PurchaseRecord(JobRecord):
    """All that is saved about a job that this agent buys."""

    role: ClassVar[Role] = "buyer"
    state: PurchaseState
    #: The limits on time and fee.
    limits: dict[str, Any] = field(default_factory=dict)
    #: When the present wait, for bids, for the chain or for a result, began.
    waiting_since: float = 0
    #: When a result was last rejected, reported as failed, or found unreadable.
    doubted_at: float | None = None
    #: A copy of the client's escrow records, so that the store alone is enough for a refund.
    escrow: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The digests of the results that were turned down.
    rejected: list[str] = field(default_factory=list)
    #: Which workers may choose and pay for this job. With none, its owner has not agreed to that.
    queue: str | None = None
    #: The names under which a worker finds the functions that judge and choose.
    check: str | None = None
    chooser: str | None = None
    #: Whether a check is about to judge the result at hand, so that no person need.
    is_being_checked: bool = False
    #: The extra budgets that the job was made under, which a worker charges too.
    budgets: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: Whether the guard has admitted the hire as a whole, and the approval that this took.
    admitted: bool = False
    admitted_by: str | None = None
    #: The approval that a step is waiting for.
    approval: str | None = None
    #: Until when a full budget holds the job back.
    held_back_until: float | None = None
    #: The jobs that share this one's check, and are paused together.
    batch: str | None = None
    #: How many more sellers may be tried, those that were, and the jobs that try the first and the next.
    attempts_left: int = 0
    tried: list[str] = field(default_factory=list)
    first_attempt: str | None = None
    next_attempt: str | None = None
    #: The payment that is in doubt: its purpose, address and amount.
    doubt: dict[str, Any] | None = None
    #: The transactions that paid the escrow's address and are not the escrow, until they are refunded.
    spare_txids: list[str] = field(default_factory=list)
    #: Whether a release has left, or may have. Such an escrow is never refunded unasked.
    release_sent: bool = False
    #: The refund that was signed: its id, address and fee rate.
    refund: dict[str, Any] = field(default_factory=dict)
    #: About when the refund can be taken, and whether that moment has been seen to pass.
    refund_at: float | None = None
    refundable: bool = False

    @property
    def actions(self) -> tuple[str, ...]:
        has_escrow, has_result = bool(self.budget), bool(self.digest or self.rejected)
        possible = {
            "refund": has_escrow,
            "confirm_refund": has_escrow,
            "release": has_result,
            "rate": bool(self.provider) and (self.state != "cancelled" or not has_escrow),
        }
        valid = tuple(action for action in ACTIONS[self.state] if possible.get(action, True))
        return (*valid, "refund") if self.spare_txids and self.finished else valid

    @property
    def needs(self) -> Need | None:
        if self.approval:
            return "approval"
        if self.state == PurchaseState.UNSURE:
            return "payment"
        # A refund that can be taken, and still has not been, needs an address or a person's word.
        is_overdue = self.refundable and self.state == PurchaseState.REFUND_DUE
        if self.problem or is_overdue or self.state == PurchaseState.STRANDED:
            return "stuck"
        return "verdict" if self.state == PurchaseState.DELIVERED and not self.is_being_checked else None

    @property
    def refund_locktime(self) -> int | None:
        """A block height or, from 500,000,000 on, Unix seconds."""
        locktime: int | None = self.escrow.get("terms", {}).get("refund_locktime")
        return locktime

    @property
    def refund_matures(self) -> str | None:
        """The escrow's locktime in words, while there is money to take back."""
        from automorph_sdk.ptlc.locktime import describe_locktime

        holds_money = self.state in HOLDING_MONEY or self.spare_txids
        return describe_locktime(self.refund_locktime) if holds_money and self.refund_locktime else None

    def summary(self) -> dict[str, Any]:
        more = ("batch", "next_attempt", "refund_at", "rejected")
        return super().summary() | {name: getattr(self, name) for name in more}


@dataclass(frozen=True, kw_only=True)
class SaleRecord(JobRecord):
    """All that is saved about a job that this agent sells."""

    role: ClassVar[Role] = "seller"
    state: SaleState
    #: How often the function has been started.
    tries: int = 0


_KINDS: dict[str, tuple[type[JobRecord], type[PurchaseState] | type[SaleState]]] = {
    "buyer": (PurchaseRecord, PurchaseState),
    "seller": (SaleRecord, SaleState),
}


def _defaults(kind: type[JobRecord]) -> dict[str, object]:
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(kind)
    }


_DEFAULTS = {kind: _defaults(kind) for kind, _ in _KINDS.values()}
