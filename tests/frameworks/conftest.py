import os
import sys
import tempfile

import pytest

from automorph_sdk.client import register_new_agent_sync
from automorph_sdk.guard import Guard, Policy
from automorph_sdk.sandbox import Sandbox

# The frameworks read these as they are imported, and CrewAI then writes to the user's data folder.
DATA = tempfile.TemporaryDirectory()
os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",
    CREWAI_TRACING_ENABLED="false",
    HOME=DATA.name,
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    OTEL_SDK_DISABLED="true",
    XDG_DATA_HOME=DATA.name,
)
REACHED_FOR = []


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        REACHED_FOR.append(host)
        raise OSError(f"the tests stay on loopback, and {host} is not")


sys.addaudithook(refuse_other_hosts)


@pytest.fixture(autouse=True)
def offline():
    yield
    assert REACHED_FOR == []


@pytest.fixture
def guard(tmp_path):
    policy = Policy(
        allow=["pay"],
        review=["wire"],
        block=["forbidden"],
        rule=[{"name": "not Eve", "when": [{"argument": "to", "equals": "eve"}], "then": "block"}],
        budget=[{"unit": "bitcoin", "total": 100}],
        redact=["pin"],
    )
    with Guard(policy, store=tmp_path / "state.db") as guard:
        yield guard


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def client(sandbox, tmp_path):
    with Guard(store=tmp_path / "client.db") as guard:
        client, _, _ = register_new_agent_sync("buyer", sandbox.url, guard=guard)
        with client:
            yield client
