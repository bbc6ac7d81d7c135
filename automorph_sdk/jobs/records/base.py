"""The fields that purchases and sales share, and how a record is written as JSON."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from hashlib import sha256
from typing import Any, ClassVar, Literal, NamedTuple, Self

from automorph_sdk.errors import StoreError
from automorph_sdk.jobs.states import PurchaseState, SaleState, is_end
from automorph_sdk.signing.jsontext import write_json
from automorph_sdk.store.damage import reading_saved

Role = Literal["buyer", "seller"]
#: What a job needs of a person.
Need = Literal["verdict", "payment", "approval", "stuck"]
#: What a person can decide without holding the key.
DecisionKind = Literal[
    "release", "reject", "paid", "not_paid", "retry", "cancel", "refund", "correct_escrow", "correct_fee"
]

#: A new field needs no new version, since every release keeps the fields that it does not know.
VERSION = 3
_NOT_FIELDS_OF_DOCUMENT = ("bill", "unknown")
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
    "correct_escrow": "correct",
    "correct_fee": "correct",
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
    states: ClassVar[type[PurchaseState] | type[SaleState]]
    #: The fields that are named tuples, each with its type.
    parts: ClassVar[dict[str, Any]] = {}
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
    #: What has happened, for people to read. No code depends on it.
    steps: list[Step] = field(default_factory=list)
    #: The write that was about to be sent. While it is set, that write may have happened.
    intent: str | None = None
    #: A buyer's further arguments to `create_request`, or the request as a seller first read it.
    request: dict[str, Any] = field(default_factory=dict)
    bid_id: str | None = None
    provider: str | None = None
    provider_name: str | None = None
    price: int | None = None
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

    @property
    def kept_results(self) -> Mapping[str, Any]:
        """The `ResultFacts` of each result whose files are kept, by its digest."""
        return {}

    @property
    def progress(self) -> str | None:
        """What the seller last told the buyer of its work."""
        return None

    def summary(self) -> dict[str, Any]:
        """The facts for a person or a program, as JSON values."""
        facts = {name: getattr(self, name) for name in _SHOWN}
        steps = [step._asdict() for step in self.steps]
        return facts | {"state": self.state.value, "actions": list(self.actions), "steps": steps}

    def changed(self, **changes: Any) -> Self:
        """Return a copy with these fields changed. `dataclasses.replace` is slow on so many fields."""
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"a {type(self).__name__} has no field {unknown.pop()}")
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def to_json(self) -> str:
        defaults, parts = _defaults(type(self)), self.parts
        document = {**self.unknown, "version": VERSION, "role": self.role}
        for name, value in vars(self).items():
            if value is defaults[name] or name in _NOT_FIELDS_OF_DOCUMENT or value == defaults[name]:
                continue
            if name in parts:
                unchanged = value._field_defaults.items()
                given = {key: each for key, each in value._asdict().items() if (key, each) not in unchanged}
                document[name] = document.get(name, {}) | given
            else:
                document[name] = list(map(tuple, value)) if name == "steps" else value
        return write_json(document, default=str).decode()

    @staticmethod
    @reading_saved("a job")
    def from_json(text: str) -> "JobRecord":
        found = json.loads(text)
        role, version = found.pop("role"), found.pop("version", 1)
        kind = {each.role: each for each in JobRecord.__subclasses__()}[role]
        if version > VERSION or found["state"] not in list(kind.states):
            raise StoreError(
                f"job {found['id']} (version {version}, {found['state']}) was saved by a newer release",
                code="newer_format",
                hint="Upgrade the SDK.",
            )
        found["steps"] = [Step(*step) for step in found.get("steps", ())]
        found = kind.upgrade(found, version)
        known = {name: found.pop(name) for name in found.keys() & _defaults(kind).keys() - {"unknown"}}
        for name, part in kind.parts.items():
            if saved := known.pop(name, None):
                known[name] = part(**{key: saved.pop(key) for key in saved.keys() & part._fields})
                found |= {name: saved} if saved else {}
        # Version 1 gave a sale each field of a purchase.
        unknown = {name: value for name, value in found.items() if version > 1 or value}
        known["state"] = kind.states(known["state"])
        return kind(**known, unknown=unknown)

    @classmethod
    def upgrade(cls, document: dict[str, Any], version: int) -> dict[str, Any]:
        """Return a stored document of `version` in today's form."""
        return document


_DEFAULTS: dict[type, dict[str, object]] = {}


def _defaults(kind: type[JobRecord]) -> dict[str, object]:
    if kind not in _DEFAULTS:
        _DEFAULTS[kind] = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(kind)
        }
    return _DEFAULTS[kind]
