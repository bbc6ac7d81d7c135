"""A buyer with a profile on the home's sandbox, and a seller who shouts the task back."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from automorph_sdk.client import Profile, register_new_agent
from automorph_sdk.jobs import Seller
from automorph_sdk.sandbox import Sandbox

PRICE, FEE = 4000, 1000
REQUEST = {"description": "a task", "type": "auction", "max_budget": {"amount": 5000, "chain": "bitcoin"}}


@pytest.fixture
def sandbox(home):
    with Sandbox(home / "sandbox") as sandbox:
        yield sandbox


@pytest.fixture
async def buyer(sandbox):
    client, _, _ = await register_new_agent("buyer", "sandbox", profile=Profile())
    yield client
    await client.close()


@pytest.fixture
async def seller(sandbox):
    client, _, _ = await register_new_agent("seller", sandbox.url)
    seller = Seller(client)
    seller.skill("writing", price=PRICE)(lambda task: task.text.upper())
    async with seller:
        yield client
    await client.close()


def direct_hire(seller, task="say hello"):
    """It has no bidding window to wait for."""
    return {"task": task, "budget": PRICE, "provider": seller.agent_id, "skill": "writing"}


async def approved(toolset, name, arguments, **options):
    asked = await toolset.call(name, arguments, **options)
    assert asked.data.get("status") == "approval_pending", asked
    toolset.guard.approvals.approve(asked.data["approval_id"])
    return await toolset.call(name, arguments, **options)


async def balance(sandbox, client):
    return await asyncio.to_thread(sandbox.balance, client.agent_id, "bitcoin")


@asynccontextmanager
async def http_client(url, token, mode="auto", **headers):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}", **headers}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client
