from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from automorph_sdk.client.profile import Profile
from tests.guard.helpers import background, clock, guards  # noqa: F401
from tests.support.stores import store_url  # noqa: F401


@pytest.fixture
def profile():
    profile = Profile()
    profile.directory.mkdir(parents=True)
    return profile


@pytest.fixture
async def receiver():
    """A server on loopback. It keeps each request, and answers with the next of `statuses`, or 200."""
    receiver = SimpleNamespace(requests=[], statuses=[])

    async def handle(request):
        receiver.requests.append((request.headers, await request.read()))
        status = receiver.statuses.pop(0) if receiver.statuses else 200
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    async with RawTestServer(handle) as server:
        receiver.url = str(server.make_url("/hooks/private-path?team=7"))
        receiver.address = f"{server.host}:{server.port}"
        yield receiver
