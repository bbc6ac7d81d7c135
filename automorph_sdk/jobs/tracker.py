"""One worker's hold on one job: the lease, the saved steps, and writes that are never sent blindly."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any, TypeVar

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.common.network import backoff
from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    EscrowError,
    GuardError,
    InvalidArgumentsError,
    JobError,
    OutcomeUnknownError,
    StoreError,
    ToolError,
)
from automorph_sdk.guard.context import inside_run
from automorph_sdk.jobs import store as job_store
from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.jobs.store import JobStore, new_holder
from automorph_sdk.jobs.workplace import Switchboard
from automorph_sdk.money.payments import ask_wallet, square_reservations
from automorph_sdk.money.wallet import Wallet
from automorph_sdk.signing.jsontext import JsonObject

T = TypeVar("T")

_MOST_STEPS = 200
_LONGEST_DETAIL = 300
#: A step is given up at this many failures in a row, about half a minute. A lost answer counts threefold.
_MOST_FAILURES = 9
_LASTING = ("closed", "clock_skew", "tls", "redirect", "sandbox_start")
_NO_RESULT: Any = object()


def digest_of(*values: object) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


async def begin(client: AutomorphClient, jobs: JobStore, record: JobRecord) -> bool:
    """Save a new job, and start its run in the journal. Return False if it exists already."""
    is_new = await jobs.store.call(jobs.add, record)
    if is_new and client.guard:
        start = {"agent_id": record.agent, "parent": next(iter(record.runs), None)}
        client.guard.journal.defer("run_started", start, record.id)
    return is_new


class Tracker:
    def __init__(
        self, client: AutomorphClient, jobs: JobStore, record: JobRecord, wallet: Wallet | None
    ) -> None:
        self.client, self.jobs, self.record, self.wallet = client, jobs, record, wallet
        self.result: Any = None
        self.on_step: Callable[[Step], object] | None = None
        self._result_digest: str | None = None
        self._holder = ""
        self._holding_task: object = None
        self._failures = 0

    @property
    def request_id(self) -> str:
        return self.record.request_id or ""

    @property
    def public_key(self) -> str:
        assert self.client.identity  # jobs open only for a registered agent
        return self.client.identity.public_key

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Hold the lease, with the job as the store has it now. The task that holds it may enter again."""
        if self._holding_task is asyncio.current_task():
            yield
            return
        call, job_id, holder = self.jobs.store.call, self.record.id, new_holder()
        heartbeat = None
        try:
            self.record = await call(self.jobs.acquire, job_id, holder)
            self._holder, self._holding_task = holder, asyncio.current_task()
            heartbeat = asyncio.create_task(self._keep_lease())
            await self.load_result()
            with inside_run(job_id, *self.record.runs):
                yield
        finally:
            if heartbeat:
                heartbeat.cancel()
                self._holding_task = None
            with suppress(StoreError):  # the lease runs out by itself
                await call(self.jobs.release, job_id, holder)

    async def _keep_lease(self) -> None:
        with suppress(JobError):  # the next save finds that it is lost
            while True:
                await asyncio.sleep(job_store.LEASE_SECONDS / 3)
                with suppress(StoreError):
                    await self.jobs.store.call(self.fence)

    def fence(self) -> None:
        self.jobs.renew(self.record.id, self._holder)

    async def load_result(self) -> None:
        if (digest := self.record.digest) != self._result_digest:
            self.result = await self.jobs.store.call(self.jobs.result, self.record.id) if digest else None
            self._result_digest = digest

    async def save(
        self,
        step: str = "",
        detail: str = "",
        *,
        durable: bool = False,
        result: Any = _NO_RESULT,
        **changes: Any,
    ) -> None:
        """Change the record, adding a `step` that people will read."""
        before, now = self.record, time.time()
        added = [Step(now, step, detail[:_LONGEST_DETAIL])] if step else []
        record = replace(before, updated=now, steps=[*before.steps, *added][-_MOST_STEPS:], **changes)
        text = None if result is _NO_RESULT else json.dumps(result)
        await self.jobs.store.call(self.jobs.save, record, self._holder, text, durable)
        self.record = record
        if text is not None:
            self.result, self._result_digest = result, record.digest
        for new in added:
            self._announce(new, last=record.finished and not before.finished)

    def _announce(self, step: Step, last: bool) -> None:
        record = self.record
        if guard := self.client.guard:
            facts = {"step": step.name, "request_id": record.request_id, "digest": record.digest}
            guard.journal.defer("job", facts, record.id)
            if last:
                guard.journal.defer("run_completed", {"result": record.state}, record.id)
        if self.on_step:
            self.on_step(step)

    async def remove(self) -> None:
        await self.jobs.store.call(self.jobs.remove, self.record.id, self._holder)
        if self.client.guard:
            self.client.guard.journal.defer("run_cancelled", {}, self.record.id)

    async def call(self, tool: str, **arguments: Any) -> JsonObject:
        return (await self.client.call_tool(tool, arguments)).data

    async def signed(self, tool: str, **arguments: Any) -> JsonObject:
        """Return only what the answer's blob holds."""
        verified = (await self.client.call_tool(tool, arguments)).verified
        assert verified  # the client raises when a blob that is due is missing
        return verified["data"]

    async def escrow(self) -> JsonObject:
        """Return what the marketplace says of the escrow, which before funding is nothing."""
        try:
            return await self.call("get_escrow_info", request_id=self.request_id)
        except ToolError:
            return {}
        except EscrowError:  # It is of no use for a refund, but the job must still be able to end.
            return await self.client.escrows.describe(self.client, self.request_id)

    async def chain_now(self) -> int | None:
        """Return the chain's height or time, if the wallet knows it."""
        now = getattr(self.wallet, "now", None)
        return int(await ask_wallet(now, self.record.chain)) if now else None

    async def write_once(
        self, tool: str, arguments: JsonObject, has_happened: Callable[[], Awaitable[bool]], **changes: Any
    ) -> None:
        """Save the intent, then send the write, unless the marketplace shows that an earlier try ran."""
        if tried := self.record.intent == tool:
            # These writes add no cost to that of the payments, so whichever way it went, nothing stays held.
            await square_reservations(self.client.guard, self.record.id, tool, ran=False)
            if await has_happened():
                return
        await self.save(intent=tool, **changes)
        try:
            await self.call(tool, **arguments)
        except (GuardError, InvalidArgumentsError, ToolError) as error:
            if isinstance(error, ToolError) and await has_happened():  # an earlier try was slow to land
                return
            if not tried or isinstance(error, ToolError):
                await self.save(intent=None)
            raise

    async def persevere(self, step: Callable[[], Awaitable[T]]) -> T:
        """Take a step again after an outage or a lost answer. Each step first finds out where it stands."""
        self._failures = 0
        while True:
            try:
                return await step()
            except (ConnectionFailedError, OutcomeUnknownError) as error:
                self._failures += 3 if isinstance(error, OutcomeUnknownError) else 1
                if self._failures >= _MOST_FAILURES or _is_lasting(error):
                    raise
            await asyncio.sleep(backoff(self._failures - 1, first=0.05))

    async def watch(self, look: Callable[[], Awaitable[float]], wait: float | None) -> bool:
        """Look, and again at each event, until the time that `look` returns. False if `wait` ends first."""
        switchboard = Switchboard.of(self.client)
        patience = time.time() + (float("inf") if wait is None else wait)
        with switchboard.bell(self.request_id) as bell:
            while (until := await look()) > (now := time.time()):
                if patience <= now:
                    return False
                self._failures = 0
                await switchboard.wait(bell, min(until, patience) - now)
        return True


def _is_lasting(error: AutomorphError) -> bool:
    return error.code in _LASTING or error.status in (401, 403, 404)
