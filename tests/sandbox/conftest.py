import pytest

from tests.sandbox.wire import Agent


@pytest.fixture
def sandbox(automorph_sandbox):
    yield automorph_sandbox
    for total in automorph_sandbox.totals().values():
        assert total["held"] == total["minted"]


@pytest.fixture
def buyer(sandbox):
    return Agent(sandbox, name="Buyer")


@pytest.fixture
def seller(sandbox):
    return Agent(sandbox, name="Seller")


@pytest.fixture
def rival(sandbox):
    return Agent(sandbox, name="Rival", agent_type="human")
