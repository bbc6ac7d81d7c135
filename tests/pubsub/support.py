"""An event server on the `websockets` library, which shares no code with the SDK's socket."""

import json
import threading
import time
from contextlib import suppress

from hypothesis import strategies as st
from websockets.asyncio.server import broadcast, serve
from websockets.exceptions import ConnectionClosed

from automorph_sdk import derive_shared_secret, generate_key_pair, sign_blob, verify_blob
from automorph_sdk.client import Identity
from automorph_sdk.common.background import BackgroundLoop
from automorph_sdk.pubsub import PubSubConfig, connect_pubsub
from tests.support.waiting import wait_until

SERVER, AGENT = generate_key_pair(), generate_key_pair()
IDENTITY = Identity(AGENT["privateKey"], "agent-1", SERVER["publicKey"])
SECRET = derive_shared_secret(SERVER["privateKey"], AGENT["publicKey"])
QUICK = {"reconnect_delay": 0.01, "catch_up": False}
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def blob(number=0, kind="request-for-bid", *, secret=SECRET, age=0, **fields):
    ts = int((time.time() - age) * 1000)
    payload = {"agent_id": "agent-1", "ts": ts, "payloadType": kind, "agentId": "agent-1"}
    return sign_blob(payload | {"body": {"requestId": f"r{number}"}} | fields, secret)


def frame(signed_blob):
    return json.dumps({"type": "event", "signed_blob": signed_blob})


class EventServer:
    def __init__(self, **settings):
        self.hello = {"type": "hello", "hmacServerKey": SERVER["publicKey"]}
        self.confirmation = {"type": "subscribed"}
        self.answers_pings = self.stays_open = True
        self.on_request = None
        self.arrivals, self.requests, self.frames, self.subscribers = [], [], [], []
        self._loop = BackgroundLoop()
        self._server = self._loop.run(self._start(settings))
        self.port = self._server.sockets[0].getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"ws://127.0.0.1:{self.port}/api/ws"

    async def _start(self, settings):
        return await serve(self._talk, "127.0.0.1", 0, process_request=self._see, **settings)

    def _see(self, socket, request):
        self.arrivals.append(time.monotonic())
        self.requests.append(request)
        return self.on_request and self.on_request(socket, request)

    async def _talk(self, socket):
        if not self.stays_open:
            return
        with suppress(ConnectionClosed):
            if self.hello:
                await socket.send(json.dumps(self.hello))
            async for text in socket:
                self.frames.append(message := json.loads(text))
                if message["type"] == "subscribe" and self.confirmation:
                    assert verify_blob(message["signed_blob"], "agent-1", SECRET)["data"] == {
                        "action": "subscribe"
                    }
                    self.subscribers.append(socket)  # first, since a test goes on once it is confirmed
                    await socket.send(json.dumps(self.confirmation))
                elif message["type"] == "ping" and self.answers_pings:
                    broadcast([socket], '{"type":"pong"}')  # `send` would wait for a full buffer
        with suppress(ValueError):
            self.subscribers.remove(socket)

    def start_sending(self, messages, *, then_close=False):
        wait_until(lambda: self.subscribers)
        socket = self.subscribers[-1]

        async def send_all():
            for message in messages:
                await socket.send(message)
            if then_close:
                socket.transport.close()

        return self._loop.submit(send_all())

    def send(self, *blobs):
        self.start_sending(map(frame, blobs)).result()

    def drop(self):
        self.start_sending([], then_close=True).result()

    def close(self):
        async def stop():
            for socket in self._server.connections:
                socket.transport.abort()
            self._server.close()
            await self._server.wait_closed()

        self._loop.run(stop())
        self._loop.stop()


class Listener:
    """`connect_pubsub`, with whatever the callbacks are told kept in lists."""

    def __init__(self, url, identity=IDENTITY, **settings):
        self.events, self.errors, self.statuses, self.gaps = [], [], [], []
        defaults = QUICK | {
            "agent_id": identity.agent_id,
            "agent_private_key": identity.private_key,
            "server_public_key": identity.server_public_key,
            "on_payload": self.events.append,
            "on_error": self.errors.append,
            "on_status": self.statuses.append,
            "on_gap": self.gaps.append,
        }
        self.connection = connect_pubsub(PubSubConfig(url=url, **defaults | settings))

    @property
    def ids(self):
        return [event.request_id for event in self.events]

    @property
    def codes(self):
        return [error.code for error in self.errors]

    def wait_connected(self, times=1):
        wait_until(lambda: self.statuses.count("connected") >= times)
        return self


def socket_threads():
    return [thread for thread in threading.enumerate() if thread.name == "automorph-events"]
