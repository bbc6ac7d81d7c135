import pytest

from automorph_sdk.client import AutomorphClient
from tests.support.js_server import js_server  # noqa: F401
from tests.support.loopback import stopped_hosts  # noqa: F401


@pytest.fixture(autouse=True)
def _stay_on_this_machine(stopped_hosts):  # noqa: F811
    pass


@pytest.fixture
def identity(js_server):  # noqa: F811
    return js_server.new_identity()


@pytest.fixture(params=["json", "sse", "stdio"])
def any_address(request, js_server):  # noqa: F811
    """The test server, by each way of reaching it."""
    js_server.configure(sse=request.param == "sse")
    return js_server.stdio if request.param == "stdio" else js_server.url


@pytest.fixture
async def client(js_server, identity):  # noqa: F811
    async with AutomorphClient(js_server.url, identity) as client:
        yield client


@pytest.fixture
async def any_client(any_address, identity):
    async with AutomorphClient(any_address, identity) as client:
        yield client
