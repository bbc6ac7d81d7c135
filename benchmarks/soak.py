"""Runs a buyer and a `Seller` through a proxy that cuts, delays and answers 429, and looks for damage.

It fails if a write runs twice, a job goes astray, or memory, tasks, threads or sockets leak.
The sandbox and the proxy live in a second process, so that this one holds only what is measured.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from itertools import count
from urllib.parse import urlsplit

import psutil

from automorph_sdk import ConnectionFailedError, JobError, OutcomeUnknownError
from automorph_sdk.client import register_new_agent
from automorph_sdk.client.profile import Profile
from automorph_sdk.jobs import Job, SandboxWallet, Seller
from automorph_sdk.tools import TOOLS
from tests.support.streams import copy, read_message

#: The share of requests that meets each fault. A stalled answer outlasts the client's timeout.
FAULTS = {
    "429": 0.03,
    "delay": 0.03,
    "cut before": 0.01,
    "cut after": 0.01,
    "cut inside": 0.01,
    "stall": 0.0003,
}
TIMEOUT, CALLERS, BUYERS = 3, 12, 4
NO_ANSWER = (ConnectionFailedError, OutcomeUnknownError)


class Proxy:
    """Counts each write that the sandbox carried out, whether or not its answer got back."""

    def __init__(self, port, armed, calls):
        self.port, self.armed, self.calls = port, armed, calls
        self.faults, self.writes, self.repeats = Counter(), set(), Counter()
        self.random = random.Random(0)

    async def serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        with closing(writer), closing(far_writer), suppress(OSError, EOFError):
            while True:
                head, body = await read_message(reader)
                fault = self.choose_fault()
                if fault == "cut before":
                    return
                if fault == "429":
                    writer.write(b"HTTP/1.1 429 Slow down\r\nRetry-After: 0\r\nContent-Length: 0\r\n\r\n")
                    continue
                far_writer.write(head + body)
                if head.startswith(b"GET /api/ws"):
                    copies = [copy(reader, far_writer), copy(far_reader, writer)]
                    await asyncio.wait_for(asyncio.gather(*copies), self.random.uniform(5, 30))
                    return
                answer_head, answer = await read_message(far_reader)
                self.note(json.loads(body), json.loads(answer or "{}"))
                if fault in ("delay", "stall"):
                    await asyncio.sleep(self.random.uniform(0, 0.1) + TIMEOUT * (fault == "stall"))
                if fault != "cut after":
                    writer.write(answer_head + answer[: len(answer) // (2 if fault == "cut inside" else 1)])
                if fault in ("cut after", "cut inside"):
                    return

    def choose_fault(self):
        [fault] = self.random.choices([*FAULTS, None], [*FAULTS.values(), 1 - sum(FAULTS.values())])
        if fault and self.armed.is_set():
            self.faults[fault] += 1
            return fault
        return None

    def note(self, request, answer):
        if request.get("method") != "tools/call":
            return
        self.calls.value += 1
        name, arguments = request["params"]["name"], request["params"]["arguments"]
        if TOOLS[name].writes and not answer.get("result", {"isError": True}).get("isError"):
            blob = json.loads(arguments.get("signed_blob", "{}"))
            write = f"{name} {arguments | {'signed_blob': blob | {'ts': None, 'hmac': None}}}"
            if write in self.writes:
                self.repeats[name] += 1
            self.writes.add(write)


def far_side(pipe, armed, calls):
    from automorph_sdk.sandbox import Sandbox

    async def serve(sandbox):
        proxy = Proxy(urlsplit(sandbox.url).port, armed, calls)
        server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
        pipe.send((f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", sandbox.url))
        await asyncio.to_thread(pipe.recv)
        pipe.send((proxy.faults, len(proxy.writes), proxy.repeats))

    with Sandbox() as sandbox:
        asyncio.run(serve(sandbox))


def footprint():
    gc.collect()
    process = psutil.Process()
    return {
        "blocks": sys.getallocatedblocks(),
        "MB": process.memory_info().rss >> 20,
        "tasks": len(asyncio.all_tasks()),
        "threads": sum(not thread.name.startswith("asyncio_") for thread in threading.enumerate()),
        "sockets": len(process.net_connections("tcp")),
    }


class Traffic:
    def __init__(self, client, wallet, is_due):
        self.client, self.wallet, self.is_due = client, wallet, is_due
        self.outcomes, self.jobs, self.numbers = Counter(), Counter(), count(1)

    async def call(self):
        while self.is_due():
            number = next(self.numbers)
            offer = {"skill": "research", "price_per_million_tokens": number, "commission_payer": "seller"}
            try:
                await self.client.call_tool(*("set_agent_skill", offer) if number % 2 else ("get_agent", {}))
                self.outcomes["answered"] += 1
            except NO_ANSWER as error:
                self.outcomes[type(error).__name__] += 1

    async def hire(self):
        while self.is_due():
            task = f"task {next(self.numbers)}"
            terms = {"skill": "writing", "window": 0.2, "timeout": 120}
            job = await Job.create(self.client, task, budget=2000, wallet=self.wallet, **terms)
            try:
                while job.state not in ("released", "refund_due", "cancelled"):
                    with suppress(*NO_ANSWER):
                        await job.run(check=task.upper().__eq__)
                self.jobs[job.state] += 1
            except JobError as error:  # no_bids, where the seller was cut off for the whole auction
                self.jobs[error.code] += 1


async def soak(url, sandbox_url, armed, calls, most_calls, seconds):
    """Return what went wrong."""
    began, worked, samples, wallet = time.monotonic(), Counter(), [], SandboxWallet(sandbox_url)
    before = footprint()

    def progress():
        return max(calls.value / most_calls, (time.monotonic() - began) / seconds)

    async def watch():
        for quarter in (0.25, 0.5, 0.75, 1):
            while progress() < quarter:  # noqa: ASYNC110 (the count is kept by another process)
                await asyncio.sleep(0.2)
            samples.append({"calls": calls.value, **footprint()})
            print(samples[-1], flush=True)

    async with AsyncExitStack() as stack:
        buyer, provider = [
            await stack.enter_async_context(
                (await register_new_agent(name, url, profile=Profile(name), timeout=TIMEOUT))[0]
            )
            for name in ("buyer", "seller")
        ]
        seller = Seller(provider, wallet=wallet)
        seller.skill("writing", price=2000)(lambda task: worked.update([task.text]) or task.text.upper())
        await stack.enter_async_context(seller)
        armed.set()
        traffic = Traffic(buyer, wallet, lambda: progress() < 1)
        async with asyncio.timeout(seconds + 180), asyncio.TaskGroup() as group:
            for work in [watch] + [traffic.call] * CALLERS + [traffic.hire] * BUYERS:
                group.create_task(work())
    elapsed = time.monotonic() - began
    await asyncio.sleep(12)  # a store's thread ends once it has been idle for 10 s
    after, first, last = footprint(), samples[0], samples[-1]
    print(f"{calls.value} calls in {elapsed:.0f} s; before: {before}; after closing: {after}")
    print(f"plain calls: {dict(traffic.outcomes)}; jobs: {dict(traffic.jobs)}")
    checks = {
        "too few calls were made in time": calls.value >= most_calls,
        "a job was not released": traffic.jobs.keys() - {"no_bids"} == {"released"},
        "a job was not worked on exactly once": list(worked.values()) == [1] * traffic.jobs["released"],
        # Repeats are recognised from bounded sets, which are still filling.
        "memory grows with the calls": last["blocks"] - first["blocks"] < 5000 + most_calls / 4,
        "resident memory grows": last["MB"] - first["MB"] < 20,
        **{f"{name} pile up": last[name] < first[name] + 50 for name in ("tasks", "threads", "sockets")},
        **{
            f"{name} outlive the clients": after[name] <= before[name]
            for name in ("tasks", "threads", "sockets")
        },
    }
    return [problem for problem, holds in checks.items() if not holds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=900, help="stop making calls after this long")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    (pipe, far_pipe), armed, calls = context.Pipe(), context.Event(), context.RawValue("q")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(
            AUTOMORPH_HOME=home, AUTOMORPH_STORE="", AUTOMORPH_TOKEN="", AUTOMORPH_JOURNAL_KEY=""
        )
        server = context.Process(target=far_side, args=(far_pipe, armed, calls), daemon=True)
        server.start()
        far_pipe.close()
        problems = asyncio.run(soak(*pipe.recv(), armed, calls, options.calls, options.seconds))
        pipe.send("report")
        faults, writes, repeats = pipe.recv()
        server.join(10)
    print(f"faults: {dict(faults)}; {writes} different writes ran; ran again: {dict(repeats)}")
    problems += [f"{name} ran twice" for name in repeats]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
