"""What the surrounding code has said about the work in hand: its runs, who acts, and extra budgets."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from automorph_sdk.errors import InvalidArgumentsError

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Budget, Policy

#: Budgets by unit.
Limits = Mapping[str, "Budget"]


class Context(NamedTuple):
    #: The current run first, then those that it is part of.
    runs: tuple[str, ...] = ()
    details: Mapping[str, Any] = {}
    budgets: Mapping[str, Limits] = {}
    wait: bool = True
    fallback: "Policy | None" = None

    @property
    def run(self) -> str | None:
        return self.runs[0] if self.runs else None


current = ContextVar("automorph_guard", default=Context())  # noqa: B039 (it is never changed in place)


@contextmanager
def acting(
    *,
    details: Mapping[str, Any] | None = None,
    budgets: Mapping[str, Iterable["Budget"]] | None = None,
    wait: bool | None = None,
    fallback: "Policy | None" = None,
) -> Iterator[None]:
    """Journal `details` with each call in the block, and charge it to the named extra `budgets` too.

    With `wait=False`, a call that needs approval raises `ApprovalPendingError` at once. A guard with no
    policy in force decides by `fallback`.
    """
    outer = current.get()
    extra = {name: {budget.unit: budget for budget in limits} for name, limits in (budgets or {}).items()}
    if "" in extra:
        raise InvalidArgumentsError("an extra budget needs a name")
    token = current.set(
        Context(
            outer.runs,
            {**outer.details, **(details or {})},
            {**extra, **outer.budgets},  # An inner block cannot loosen an outer one's budget.
            outer.wait if wait is None else wait,
            fallback or outer.fallback,
        )
    )
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def inside_run(*runs: str) -> Iterator[None]:
    """Journal the block's calls under the first run, and let a halt of any of them stop it."""
    outer = current.get()
    token = current.set(outer._replace(runs=tuple(dict.fromkeys((*runs, *outer.runs)))))
    try:
        yield
    finally:
        current.reset(token)
