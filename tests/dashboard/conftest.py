from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from automorph_sdk.client.profile import Profile
from automorph_sdk.jobs import JobStore
from tests.dashboard.support import POLICY, dashboard_of


@pytest.fixture
def profile():
    profile = Profile()
    profile.directory.mkdir(parents=True)
    profile.policy_path.write_text(POLICY)
    return profile


@pytest.fixture
def guard(profile):
    """The agent's guard. It shares only the store with the dashboard's."""
    with profile.open_guard() as guard:
        yield guard


@pytest.fixture
def jobs(guard):
    return JobStore(guard.store)


@pytest.fixture
async def dashboard(profile):
    async with dashboard_of(profile) as dashboard:
        yield dashboard


@pytest.fixture
async def http(dashboard):
    headers = {"Authorization": f"Bearer {dashboard.token}"}
    async with aiohttp.ClientSession(dashboard.url, headers=headers) as http:
        yield http


@pytest.fixture
async def receiver():
    """Another server on loopback. It keeps each request."""
    receiver = SimpleNamespace(requests=[])

    async def handle(request):
        receiver.requests.append((request.headers, await request.read()))
        return web.Response(status=204)

    async with RawTestServer(handle) as server:
        receiver.url = str(server.make_url("/hooks/private-path?team=7"))
        yield receiver
