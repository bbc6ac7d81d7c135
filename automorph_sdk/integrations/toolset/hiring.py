"""Whole jobs as short tool calls. All state is in the store, so any process can take the next one."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.errors import AutomorphError, JobError
from automorph_sdk.guard import ApprovalPendingError, Guard, Policy
from automorph_sdk.guard.patterns import compile_patterns
from automorph_sdk.integrations.toolset import policies
from automorph_sdk.integrations.toolset.catalog import DEFAULT_WAIT
from automorph_sdk.integrations.toolset.owners import Owners
from automorph_sdk.integrations.toolset.replies import Reply, failure, pending
from automorph_sdk.integrations.toolset.untrusted import excerpt, marked, untrusted
from automorph_sdk.jobs.buyer.job import Job
from automorph_sdk.jobs.buyer.terms import DEFAULT_MAX_FEE, draft
from automorph_sdk.jobs.records import JobRecord, digest_of
from automorph_sdk.jobs.runtime import JobRuntime
from automorph_sdk.money.wallet import Wallet, check_wallet
from automorph_sdk.signing.jsontext import JsonObject

_FOLLOW = "Call follow_job to go on."
_NEXT = {
    "unsure": "Whether a payment left is not known. A person must run `automorph jobs resume {id}`.",
    "delivered": "Check the result against the task, then call judge_job with its digest.",
    "refund_due": "No good result came. follow_job looks for another; cancel_job takes the refund once it "
    "matures, as does a person with `automorph jobs refund {id}`.",
    "released": "Nothing: the seller is paid.",
    "refunded": "Nothing: the escrow is back.",
    "cancelled": "Nothing: the job was dropped.",
}
#: How many of the latest jobs `list_jobs` looks through for those that have ended, and how many it shows.
_SEARCHED, _ENDED_SHOWN = 200, 10


class Hiring:
    def __init__(self, client: AutomorphClient, guard: Guard, owners: Owners, wallet: Wallet | None) -> None:
        check_wallet(wallet)
        self._client, self._guard, self._owners, self._wallet = client, guard, owners, wallet
        self._starting: set[str] = set()

    async def call(self, name: str, arguments: JsonObject, owner: str | None) -> Reply:
        wait = arguments.pop("wait_seconds", DEFAULT_WAIT)
        if name == "hire":
            job = await self._start(arguments, owner)
            return await self._take(job, owner, lambda: self._follow(job, wait))
        if name == "list_jobs":
            await self._gate(name, arguments)
            return Reply({"jobs": [_summary(record) for record in await self._list(owner)]})
        job = await Job.load(self._client, arguments["job_id"], wallet=self._wallet)
        if job.record.details.get("token_id") != owner:
            raise Owners.refusal(arguments["job_id"])
        if name == "cancel_job":
            return await self._take(job, owner, lambda: self._cancel(job), again=True)
        await self._gate(name, arguments | {"job_id": job.id})
        if name == "judge_job":
            return await self._take(job, owner, lambda: self._judge(job, arguments), again=True)
        return await self._take(job, owner, lambda: self._follow(job, wait))

    async def _gate(self, name: str, arguments: JsonObject, *, strict: bool = False, **options: Any) -> bool:
        """Have a tool judged as a whole, and return whether a person approved it for want of a policy.

        An owner's policy judges each step of a job instead, and the tool too only where it singles it out.
        """
        policy = await self._guard.store.call(lambda: self._guard.policy)
        if (
            compile_patterns([*policy.block, *policy.review, *policy.monitor]).match(name)
            if policy
            else strict
        ):
            await (await self._guard.admit_async(name, arguments, reserve=False, **options)).succeeded()
        return strict and policy is None

    async def _start(self, arguments: JsonObject, owner: str | None) -> Job:
        """A hire that is repeated while its job is under way gives that job, so a retry never pays twice."""
        terms: Any = {name: value for name, value in arguments.items() if name not in ("task", "budget")}
        task, budget = arguments["task"], int(arguments["budget"])
        wanted = draft(self._client.agent_id, task, budget, terms, on_sandbox=False)  # before anyone is asked
        asked = digest_of(owner, wanted.task, budget, wanted.chain, wanted.skill, wanted.request)
        if asked in self._starting:
            raise JobError(
                "this very hire is starting now", code="job_busy", hint="Call list_jobs for its id."
            )
        self._starting.add(asked)
        try:
            for record in await self._records(owner, unfinished=True):
                if record.details.get("hire") == asked and record.state != "refund_due":
                    return await Job.load(self._client, record.id, wallet=self._wallet)
            shown = {
                "budget": budget,
                "chain": wanted.chain,
                "bid_fee_at_most": DEFAULT_MAX_FEE if budget else 0,
                "seller": wanted.provider or "the cheapest bidder",
                "task": wanted.task,
                **{name: terms[name] for name in ("skill", "tags") if name in terms},
                "buyer": wanted.agent,
            }
            # No draft exists before the approval, or resuming all unfinished jobs would pay for it.
            approved = await self._gate("hire", shown, strict=True, spend=(budget, wanted.chain))
            with self._guard.acting(details={"hire": asked, "hire_approved": approved}):
                return await Job.create(self._client, task, budget=budget, wallet=self._wallet, **terms)
        finally:
            self._starting.discard(asked)

    async def _take(
        self, job: Job, owner: str | None, step: Callable[[], Awaitable[None]], *, again: bool = False
    ) -> Reply:
        """Whatever comes of the step, the reply says where the job stands."""
        was_posted = job.request_id is not None
        try:
            await step()
        except ApprovalPendingError as error:
            then = {} if again else {"then": "call follow_job"}
            waiting = pending(error.approval_id, self._guard.store, self._client.profile, **then)
            return Reply(waiting | {"job_id": job.id})
        except AutomorphError as error:
            return Reply(failure(error).data | {"job": _summary(job.record)}, is_error=True)
        finally:
            if owner and job.request_id and not was_posted:
                await self._owners.record(job.request_id, owner)
        return Reply(_summary(job.record) | ({"result": untrusted(job.result)} if job.record.digest else {}))

    def _showing(self, job: Job, fallback: Policy | None = None) -> AbstractContextManager[None]:
        """Give an approver the facts. The approval holds only while they stay the same."""
        record = job.record
        about = {"amount": record.price, "chain": record.chain, "seller": record.provider}
        about |= {"request": record.request_id, "task": record.task}
        about = {name: value for name, value in about.items() if value is not None}
        return self._guard.acting(
            details={"about": about | ({"results": [excerpt(job.result)]} if record.digest else {})},
            fallback=fallback,
        )

    async def _follow(self, job: Job, wait: float) -> None:
        covered = policies.APPROVED_HIRE if job.record.details.get("hire_approved") else None
        until = time.monotonic() + wait
        if job.state == "draft":
            with self._showing(job, covered):
                await job.post()
        if job.state == "bidding":
            with self._showing(job, covered):
                await job.hold_auction(wait=wait)
        if job.state != "bidding":
            with self._showing(job, covered):
                await job.run(wait=max(0, until - time.monotonic()))

    async def _judge(self, job: Job, arguments: JsonObject) -> None:
        digest, rating = arguments["digest"].strip().lower(), arguments.get("rating")
        if job.state == "delivered" and digest != job.record.digest:
            raise JobError("that digest is not the present result's", code="result_changed", hint=_FOLLOW)
        if not arguments["accept"]:
            await job.reject(arguments.get("reason", ""), digest)
        elif job.state != "released":  # A repeat, after an answer that was lost, is no error.
            with self._showing(job):
                await job.release(digest, rating=rating and int(rating))

    async def _cancel(self, job: Job) -> None:
        """The model names no address: a refund goes to this agent's own."""
        is_refund = "refund" in job.actions
        if is_refund and job.record.chain == "bitcoin" and not job.record.play_money:
            raise JobError(
                "a Bitcoin refund needs an address, which only a person may give",
                code="needs_person",
                hint=f"Ask them to run `automorph jobs refund {job.id} --to ADDRESS`.",
            )
        with self._showing(job):
            approved = await self._gate("cancel_job", {"job_id": job.id}, strict=is_refund, refunds=True)
        with self._showing(job, policies.APPROVED_REFUND if approved else None):
            await (job.refund() if is_refund else job.cancel())

    async def _records(self, owner: str | None, limit: int | None = None, **filters: Any) -> list[JobRecord]:
        jobs = await JobRuntime.of(self._client).jobs(None)
        records = await jobs.store.call(
            jobs.list, limit, role="buyer", agent=self._client.agent_id, **filters
        )
        return [record for record in records if record.details.get("token_id") == owner]

    async def _list(self, owner: str | None) -> list[JobRecord]:
        ended = [record for record in await self._records(owner, _SEARCHED) if record.finished]
        return [*await self._records(owner, unfinished=True), *ended[:_ENDED_SHOWN]]


def _summary(record: JobRecord) -> JsonObject:
    facts = {
        "job_id": record.id,
        "state": record.state,
        "request_id": marked(record.request_id),
        "task": untrusted(record.task),
        "chain": record.chain,
        "budget": record.budget,
        "price": record.price,
        "fee": record.fee,
        "seller": marked(record.provider),
        "seller_name": record.provider_name and untrusted(record.provider_name),
        "reason": record.reason and untrusted(record.reason),
        "refund_matures": record.refund_matures,
        "digest": record.digest,
        "next": _NEXT.get(record.state, _FOLLOW).format(id=record.id),
    }
    return {name: value for name, value in facts.items() if value is not None}
