"""One decision before anything is signed or run."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from automorph_sdk.common.home import current_profile, profile_directory, store_location
from automorph_sdk.errors import InvalidArgumentsError, StoreError
from automorph_sdk.guard import context, runs
from automorph_sdk.guard.admission import Admission
from automorph_sdk.guard.approvals import Approvals, Queue
from automorph_sdk.guard.budgets.budgets import Budgets
from automorph_sdk.guard.budgets.marketplace import spend_of
from automorph_sdk.guard.call import Call, Check, Decision, payment, printable
from automorph_sdk.guard.controls import Controls
from automorph_sdk.guard.keys import KeyWatch
from automorph_sdk.guard.recorder import Recorder, Subscriber, warn
from automorph_sdk.guard.runs import Run, RunInfo
from automorph_sdk.guard.switch import Halt, Switch
from automorph_sdk.guard.ticket import AsyncTicket, Parts, Ticket
from automorph_sdk.journal import Journal
from automorph_sdk.store import Store

if TYPE_CHECKING:
    from automorph_sdk.guard.policy.policy import Policy
    from automorph_sdk.tools import Tool

F = TypeVar("F", bound=Callable[..., Any])
Money = tuple[int, str]


class Guard:
    """Holds calls to a policy, its budgets and the halt, and journals them.

    With no policy it allows everything but a leak of the key. Guards on one `store` share budgets,
    approvals, the halt and a published policy; with none given, it is the one that the command line
    uses. `checks` are further rules, written in Python.
    """

    def __init__(
        self,
        policy: "Policy | None" = None,
        store: Store | str | os.PathLike[str] | None = None,
        *,
        checks: Iterable[Check] = (),
    ) -> None:
        self.journal = Journal(
            store_location(profile_directory(current_profile())) if store is None else store
        )
        self.store = self.journal.store
        self._switch = Switch(self.journal)
        self._recorder = Recorder(
            self.journal, tuple(_as_policy(policy).redact) if policy is not None else ()
        )
        self._controls = Controls(self._switch, self._recorder, policy, checks)
        self._queue = Queue(self.store, self._recorder)
        self._keys = KeyWatch()
        self.approvals: Approvals = self._queue
        self.budgets = Budgets(self.store, self._recorder, self._controls)
        self._parts = Parts(self.store, self._recorder, self._controls, self.budgets)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Write what is queued for the journal, and let go of the store."""
        try:
            self.journal.close()
        except StoreError as error:  # It must not replace the answer of a call that has run.
            warn(f"the journal is behind: {error}")

    def action(
        self,
        name: str,
        *,
        spend: Callable[..., Money | None] | None = None,
        job: Callable[..., str | None] | None = None,
    ) -> Callable[[F], F]:
        """Guard a sync or async function. `spend` and `job` take its arguments, or those that they name."""
        from automorph_sdk.guard.actions import guarded

        name = printable(name, "an action's name")
        readers = {
            option: reader for option, reader in (("spend", spend), ("job", job)) if reader is not None
        }
        if not all(map(callable, readers.values())):
            raise InvalidArgumentsError(
                'spend and job must be functions, as in spend=lambda amount: (amount, "bitcoin")'
            )

        def decorate(function: F) -> F:
            return cast(F, guarded(function, name, readers, self.admit, self.admit_async, self._recorder))

        return decorate

    def admit(
        self,
        action: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        spend: Money | None = None,
        job: str | None = None,
        refunds: bool = False,
        reserve: bool = True,
        secret_fields: Iterable[str] = (),
    ) -> Ticket:
        """Return leave to do `action` once, or raise. A spend for a `job` draws on that job's hold.

        With `reserve=False` the spend is judged but not counted, for work whose steps each ask again.
        """
        call = _named_call(action, arguments, spend, job, refunds)
        return self._admission(call, secret_fields, reserve=reserve).wait()

    async def admit_async(
        self,
        action: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        spend: Money | None = None,
        job: str | None = None,
        refunds: bool = False,
        reserve: bool = True,
        secret_fields: Iterable[str] = (),
    ) -> AsyncTicket:
        call = _named_call(action, arguments, spend, job, refunds)
        return await self._admission(call, secret_fields, reserve=reserve).wait_async()

    async def admit_call(
        self, tool: "Tool", arguments: Mapping[str, Any], *, private_key: str | None = None
    ) -> AsyncTicket:
        """Return leave to sign and send one marketplace call, or raise."""
        if private_key is not None:
            self.protect_key(private_key)
        admission = self._admission(_tool_call(tool, arguments), tool.secret_fields, tool.spend)
        return await admission.wait_async()

    def check(
        self, action: "str | Tool", arguments: Mapping[str, Any] | None = None, *, spend: Money | None = None
    ) -> Decision:
        """What the policy, the halt and the budgets would say now. Nothing is reserved or journalled."""
        if isinstance(action, str):
            return self._admission(_named_call(action, arguments, spend)).foresee()
        return self._admission(_tool_call(action, arguments or {})).foresee()

    def _admission(
        self,
        call: Call,
        secret_fields: Iterable[str] = (),
        route: Mapping[str, str] | None = None,
        reserve: bool = True,
    ) -> Admission:
        secret = (secret_fields,) if isinstance(secret_fields, str) else tuple(secret_fields)
        return Admission(self._parts, self._queue, self._keys, call, secret, route, reserve)

    def protect_key(self, private_key: str) -> None:
        """Block every call that holds this key, and keep it out of the journal."""
        if digits := self._keys.add(private_key):
            self.journal.hide(digits)

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Call `subscriber(kind, data)` on each "alert" and "approval_requested"; return a way to stop.

        It hears of this guard's calls only, on any thread, and holds them up until it returns.
        """
        self._recorder.subscribers.append(subscriber)
        return lambda: self._recorder.subscribers.remove(subscriber)

    acting = staticmethod(context.acting)

    def run(
        self, run_id: str | None = None, *, parent: str | Run | None = None, **details: Any
    ) -> AbstractContextManager[Run]:
        """Make the calls in a `with` block one run. A run inside another is its child."""
        return runs.running(self._recorder, run_id, parent, details)

    def runs(self, limit: int = 50) -> list[RunInfo]:
        """The latest runs to start, newest first."""
        return runs.list_runs(self.journal, {halt.run for halt in self.halts()}, limit)

    def halt(self, run: str | Run | None = None, *, reason: str = "") -> None:
        """Stop every write, or those of one run and its children, until `resume`."""
        self._switch.halt(run.id if isinstance(run, Run) else run, reason)

    def resume(self, run: str | Run | None = None) -> bool:
        """Lift that one halt, and return whether it was on."""
        return self._switch.resume(run.id if isinstance(run, Run) else run)

    def halts(self) -> list[Halt]:
        return self._switch.halts()

    @property
    def policy(self) -> "Policy | None":
        """The policy in force: the published one if there is one, or else this guard's own."""
        self._controls.refresh()
        return self._controls.rulebook.policy

    @property
    def policy_is_published(self) -> bool:
        self._controls.refresh()
        return self._controls.is_published

    def publish(self, policy: "Policy") -> None:
        """Put `policy` in force for every guard on this store, in place of its own."""
        self._controls.publish(_as_policy(policy))

    def unpublish(self) -> None:
        """Return every guard to its own policy."""
        self._controls.publish(None)


def _as_policy(policy: object) -> "Policy":
    from automorph_sdk.guard.policy.policy import Policy

    if not isinstance(policy, Policy):
        raise InvalidArgumentsError(
            f"expected a Policy, as from Policy.load(path), not a {type(policy).__name__}"
        )
    return policy


def _named_call(
    action: str,
    arguments: Mapping[str, Any] | None,
    spend: object,
    job: str | None = None,
    refunds: bool = False,
) -> Call:
    if refunds and spend is not None:
        raise InvalidArgumentsError("a refund passes the halt, so it cannot spend")
    if not isinstance(arguments, Mapping | None):
        raise InvalidArgumentsError(f"arguments must be a mapping, not a {type(arguments).__name__}")
    money = None if spend is None else payment(spend, job)
    return Call(printable(action, "an action's name"), arguments or {}, money, True, refunds)


def _tool_call(tool: "Tool", arguments: Mapping[str, Any]) -> Call:
    return Call(tool.name, arguments, spend_of(tool.spend, arguments), tool.writes, tool.refunds)
