"""The JavaScript test server; tests/js/README.md lists its commands. Import the fixture:

from tests.support.js_server import js_server  # noqa: F401
"""

import atexit
import functools
import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.programs import missing, require

FOLDER = Path(__file__).parents[1] / "js"


class JsServer:
    def __init__(self):
        if not (FOLDER / "node_modules").is_dir():
            missing("`npm ci` in tests/js")
        self.process = subprocess.Popen(
            [require("node"), FOLDER / "server.mjs", "--until-eof"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        addresses = json.loads(self.process.stdout.readline())
        self.origin = addresses["origin"]
        self.url = addresses["url"]
        self.ws_url = addresses["wsUrl"]
        self.stdio = addresses["stdio"]
        self.public_key = addresses["publicKey"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.process.kill()
        self.process.communicate()

    def control(self, command, /, **body):
        with closing(HTTPConnection(self.origin.removeprefix("http://"))) as connection:
            connection.request("POST", f"/control/{command}", json.dumps(body))
            response = connection.getresponse()
            text = response.read()
        assert response.status == 200, text
        return json.loads(text)

    def configure(self, **settings):
        self.control("configure", **settings)

    def fault(self, kind, tool=None, **settings):
        self.control("fault", kind=kind, tool=tool, **settings)

    def send_events(self, count=1, **settings):
        """Blocks until a subscriber has taken them: inside a loop, call it through `asyncio.to_thread`."""
        self.control("events", count=count, **settings)

    def report(self):
        return self.control("report")

    def received(self, tool):
        """The arguments of each call of `tool`, as they were sent."""
        return [call["arguments"] for call in self.report()["received"] if call["tool"] == tool]

    def ran(self, tool):
        """The fields, plain and signed, of each call of `tool` that passed the server's checks."""
        return [call["fields"] for call in self.report()["ran"] if call["tool"] == tool]

    def new_agent(self):
        return self.control("agent")

    def new_identity(self):
        """A registered agent with the server's key pinned."""
        from automorph_sdk.client import Identity

        agent = self.new_agent()
        return Identity(
            private_key=agent["privateKey"],
            agent_id=agent["agentId"],
            server_public_key=agent["serverPublicKey"],
        )


@functools.cache
def _this_process_server():
    server = JsServer()
    atexit.register(server.close)
    return server


@pytest.fixture
def js_server():
    """The test process's one server, as good as new."""
    server = _this_process_server()
    server.control("reset")
    return server
