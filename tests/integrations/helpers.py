import asyncio
import re
import subprocess
from contextlib import asynccontextmanager, contextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from automorph_sdk.client import register_new_agent
from automorph_sdk.guard import Policy
from automorph_sdk.jobs import JobStore, Seller
from tests.support.cli import AUTOMORPH, running

PRICE, FEE = 4000, 1000
REQUEST = {"description": "a task", "type": "auction", "max_budget": {"amount": 5000, "chain": "bitcoin"}}


@asynccontextmanager
async def selling(sandbox, name, price, work):
    client, _, _ = await register_new_agent(name, sandbox.url)
    seller = Seller(client)
    seller.skill("writing", price=price)(work)
    async with seller:
        yield client
    await client.close()


def direct_hire(seller, task="say hello"):
    """It has no bidding window to wait for."""
    return {"task": task, "budget": PRICE, "provider": seller.agent_id, "skill": "writing"}


def verdict(job, accept=True):
    return {"job_id": job["job_id"], "digest": job["digest"], "accept": accept}


def code(reply):
    assert reply.is_error, reply
    return reply.data["error"]["code"]


def waive_approvals(client, amount=10_000, **more):
    client.guard.publish(
        Policy(allow=["*"], waiver=[{"actions": ["hire", "judge_job"], "amount": amount}], **more)
    )


async def approved(toolset, name, arguments, **options):
    asked = await toolset.call(name, arguments, **options)
    assert asked.data.get("status") == "approval_pending", asked
    toolset.guard.approvals.approve(asked.data["approval_id"])
    return await toolset.call(name, arguments, **options)


async def balance(sandbox, client):
    return await asyncio.to_thread(sandbox.balance, client.agent_id, "bitcoin")


def states(client):
    return [job.state for job in JobStore(client.guard.store).list()]


class Person:
    """A host's user, who gives the same answer to each question."""

    def __init__(self, action="accept"):
        self.action, self.questions = action, []

    async def __call__(self, _context, params):
        assert not params.requested_schema["properties"]
        self.questions.append(params.message)
        return ElicitResult(action=self.action, content={} if self.action == "accept" else None)


@asynccontextmanager
async def http_client(url, token, mode="auto", person=None, **headers):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}", **headers}, timeout=60) as http,
        Client(
            streamable_http_client(url, http_client=http), mode=mode, elicitation_callback=person
        ) as client,
    ):
        yield client


@contextmanager
def http_gateway(*options):
    with running(AUTOMORPH, "gateway", "--http", "--port", "0", *options, stderr=subprocess.PIPE) as process:
        yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+/mcp", line)))
        process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)
