"""Jobs for a `SyncAutomorphClient`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from automorph_sdk.client.sync_client import SyncAutomorphClient
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError
from automorph_sdk.jobs.buyer.job import Check, Chooser, Job, hire
from automorph_sdk.jobs.buyer.terms import Terms
from automorph_sdk.jobs.buyer.view import JobView
from automorph_sdk.jobs.workplace import StoreLike
from automorph_sdk.money.wallet import Wallet

P = ParamSpec("P")
T = TypeVar("T")


def _run(
    client: SyncAutomorphClient, function: Callable[..., Coroutine[Any, Any, T]], *args: Any, **kw: Any
) -> T:
    """Call `function` with the async client, and give an error the blocking form of its job."""
    if not isinstance(client, SyncAutomorphClient):
        raise InvalidArgumentsError(
            f"expected a SyncAutomorphClient, not a {type(client).__name__}",
            hint="With an AutomorphClient, use hire and Job.",
        )
    try:
        return client.run(function(client.async_client, *args, **kw))
    except AutomorphError as error:
        if isinstance(job := vars(error).get("job"), Job):
            vars(error)["job"] = SyncJob(client, job)
        raise


def _blocking(
    step: Callable[Concatenate[Job, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncJob", P], T]:
    @wraps(step)
    def method(self: "SyncJob", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(self._client, lambda _: step(self._job, *args, **kwargs))

    return method


class SyncJob(JobView):
    """`Job`, blocking."""

    def __init__(self, client: SyncAutomorphClient, job: Job) -> None:
        self._client, self._job, self._tracker = client, job, job._tracker

    @classmethod
    def create(
        cls,
        client: SyncAutomorphClient,
        task: str,
        *,
        budget: int,
        wallet: Wallet | None = None,
        store: StoreLike = None,
        **terms: Unpack[Terms],
    ) -> Self:
        return cls(client, _run(client, Job.create, task, budget=budget, wallet=wallet, store=store, **terms))

    @classmethod
    def load(
        cls, client: SyncAutomorphClient, name: str, *, wallet: Wallet | None = None, store: StoreLike = None
    ) -> Self:
        return cls(client, _run(client, Job.load, name, wallet=wallet, store=store))

    @classmethod
    def unfinished(
        cls, client: SyncAutomorphClient, *, wallet: Wallet | None = None, store: StoreLike = None
    ) -> list[Self]:
        return [cls(client, job) for job in _run(client, Job.unfinished, wallet=wallet, store=store)]

    def run(
        self, *, check: Check | None = None, choose: Chooser | None = None, wait: float | None = None
    ) -> Self:
        _run(self._client, lambda _: self._job.run(check=check, choose=choose, wait=wait))
        return self

    post = _blocking(Job.post)
    gather = _blocking(Job.gather)
    choose = _blocking(Job.choose)
    hold_auction = _blocking(Job.hold_auction)
    quote = _blocking(Job.quote)
    fund = _blocking(Job.fund)
    resolve = _blocking(Job.resolve)
    correct = _blocking(Job.correct)
    collect = _blocking(Job.collect)
    release = _blocking(Job.release)
    reject = _blocking(Job.reject)
    rate = _blocking(Job.rate)
    refund = _blocking(Job.refund)
    confirm_refund = _blocking(Job.confirm_refund)
    cancel = _blocking(Job.cancel)


def hire_sync(
    client: SyncAutomorphClient,
    task: str,
    *,
    budget: int,
    wallet: Wallet | None = None,
    check: Check | None = None,
    choose: Chooser | None = None,
    store: StoreLike = None,
    **terms: Unpack[Terms],
) -> SyncJob:
    """`hire`, blocking."""
    given = {"wallet": wallet, "check": check, "choose": choose, "store": store}
    return SyncJob(client, _run(client, hire, task, budget=budget, **given, **terms))
