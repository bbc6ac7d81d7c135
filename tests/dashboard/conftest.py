from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from automorph_sdk.client.profile import Profile
from automorph_sdk.dashboard import serve_dashboard
from automorph_sdk.guard import Guard
from tests.dashboard.support import POLICY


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
async def dashboard(profile):
    with Guard(store=profile.store) as own:
        async with serve_dashboard(own, name=profile.name, policy_path=profile.policy_path) as dashboard:
            yield dashboard


@pytest.fixture
async def http(dashboard):
    headers = {"Authorization": f"Bearer {dashboard.token}"}
    async with aiohttp.ClientSession(dashboard.url, headers=headers) as http:
        yield http


@pytest.fixture
async def receiver():
    """Another server on loopback. It keeps each request, and answers with the next of `statuses`, or 204."""
    receiver = SimpleNamespace(requests=[], statuses=[], page="")

    async def handle(request):
        receiver.requests.append((request.headers, await request.clone(client_max_size=2**24).read()))
        if receiver.page:
            return web.Response(text=receiver.page, content_type="text/html")
        status = receiver.statuses.pop(0) if receiver.statuses else 204
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    async with RawTestServer(handle) as server:
        receiver.url = str(server.make_url("/hooks/private-path?team=7"))
        yield receiver
