import pytest

from tests.pubsub.support import EventServer, Listener
from tests.support.js_server import js_server  # noqa: F401
from tests.support.loopback import stopped_hosts  # noqa: F401


@pytest.fixture
def serve():
    servers = []
    yield lambda **settings: servers.append(EventServer(**settings)) or servers[-1]
    for started in servers:
        started.close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def listen(serve):
    listeners = []
    yield lambda *args, **settings: listeners.append(Listener(*args, **settings)) or listeners[-1]
    for listener in listeners:
        listener.connection.close()
