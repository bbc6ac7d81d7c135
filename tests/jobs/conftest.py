import pytest

from automorph_sdk.guard import Guard, Policy
from automorph_sdk.jobs import Job, JobStore
from automorph_sdk.jobs.buyer import terms
from tests.jobs.proxy import Proxy
from tests.jobs.support import World, bid_and_choose
from tests.support.loopback import stopped_hosts  # noqa: F401
from tests.support.stores import store_url  # noqa: F401


@pytest.fixture(autouse=True)
def patient_buyers(monkeypatch):
    """On a loaded machine, a first bid can take long."""
    monkeypatch.setitem(terms._SANDBOX_LIMITS, "first_bid", 120)


@pytest.fixture
async def world(automorph_sandbox):
    async with World(automorph_sandbox) as world:
        yield world


@pytest.fixture
async def buyer(world):
    return await world.agent("buyer")


@pytest.fixture
async def bidder(world):
    """A seller whose every call the test makes."""
    return await world.agent("bidder")


@pytest.fixture
async def proxy(world):
    return await world.enter_async_context(Proxy(world.sandbox.url))


@pytest.fixture
def sales(tmp_path):
    jobs = JobStore(tmp_path / "sales.db")
    with jobs.store:
        yield jobs


@pytest.fixture
def guarded(world, buyer):
    def make(url=None, **policy):
        guard = world.enter_context(Guard(Policy(**{"allow": ["*"]} | policy), store=":memory:"))
        return world.twin(buyer, url, guard=guard)

    return make


@pytest.fixture
def funded(buyer, bidder):
    async def fund(client=buyer, budget=50_000, **options):
        job = await Job.create(client, "a task", budget=budget, **options)
        await bid_and_choose(job, bidder)
        await job.fund()
        return job

    return fund
