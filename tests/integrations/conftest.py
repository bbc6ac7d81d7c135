"""A buyer with a profile on the home's sandbox, and a seller who shouts the task back."""

import asyncio

import pytest

from automorph_sdk.client import Profile, register_new_agent
from automorph_sdk.guard import Budget
from automorph_sdk.guard.delegation import Tokens
from automorph_sdk.integrations.toolset import Toolset
from automorph_sdk.sandbox import Sandbox
from tests.integrations.helpers import PRICE, selling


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
def go_on():
    """The seller works only while this is set."""
    (event := asyncio.Event()).set()
    return event


@pytest.fixture
async def seller(sandbox, go_on):
    async def shout(task):
        await go_on.wait()
        return task.text.upper()

    async with selling(sandbox, "seller", PRICE, shout) as client:
        yield client
        go_on.set()


@pytest.fixture
def toolset(buyer):
    return Toolset(buyer)


@pytest.fixture
def tokens(buyer, tmp_path):
    return Tokens(buyer.guard, tmp_path / "key.pem")


@pytest.fixture
def grant(tokens):
    def issue(total):
        return tokens.verify(tokens.issue("a", scope="*", budgets=[Budget(unit="bitcoin", total=total)]))

    return issue
