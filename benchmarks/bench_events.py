"""CPU per verified event, beside the published SDK, and memory over a million events."""

import asyncio
import json
import os
import uuid
from contextlib import asynccontextmanager
from itertools import count as numbers

from harness import Case, main, ours, peer

AGENT = "agent-1"
AGENT_KEY, SERVER_KEY = "22" * 32, "11" * 32


class Sender:
    """Serves in the benchmark's own process, so that its CPU is charged to no contender."""

    def __init__(self):
        from websockets.asyncio.server import serve

        from automorph_sdk.common.background import BackgroundLoop
        from automorph_sdk.signing.keys import derive_shared_secret, public_key_of

        async def start():
            return await serve(self._subscribe, "127.0.0.1", 0, compression=None, ping_interval=None)

        self.public_key = public_key_of(SERVER_KEY)
        self._secret = derive_shared_secret(SERVER_KEY, public_key_of(AGENT_KEY))
        self._sockets = {}
        self._loop = BackgroundLoop()
        servers = self._loop.run(start()), self._loop.run(asyncio.start_server(self._obey, "127.0.0.1", 0))
        self.port, self.control_port = (server.sockets[0].getsockname()[1] for server in servers)

    async def _subscribe(self, socket):
        from websockets.exceptions import ConnectionClosed

        self._sockets[socket.request.path] = socket
        try:
            await socket.send(json.dumps({"type": "hello", "hmacServerKey": self.public_key}))
            async for text in socket:
                await socket.send(json.dumps({"type": "pong" if "ping" in text[:20] else "subscribed"}))
        except ConnectionClosed:
            pass

    async def _obey(self, reader, writer):
        async for line in reader:
            path, count, size, pause = json.loads(line)
            socket, batch = self._sockets[path], 1 if pause or size else 250
            for _ in range(count // batch):
                socket.transport.write(b"".join(self._frame(size) for _ in range(batch)))
                await socket.drain()
                await asyncio.sleep(pause)
        writer.close()

    def _frame(self, size):
        from websockets.frames import Frame, Opcode

        from automorph_sdk import create_signed_input

        body = {"requestId": str(uuid.uuid4())} | ({"results": os.urandom(size // 2).hex()} if size else {})
        fields = {"payloadType": "request-for-bid", "agentId": AGENT, "body": body}
        text = json.dumps({"type": "event", "signed_blob": create_signed_input(AGENT, fields, self._secret)})
        return Frame(Opcode.TEXT, text.encode()).serialize(mask=False)


@asynccontextmanager
async def orders(ports, count, size, pause):
    """Yield this contender's address, and a function that has the sender send it one round of events."""
    path = f"/{os.getpid()}/ws"
    _, writer = await asyncio.open_connection("127.0.0.1", ports[1])
    yield (
        f"ws://127.0.0.1:{ports[0]}{path}",
        lambda: writer.write(b"%b\n" % json.dumps([path, count, size, pause]).encode()),
    )
    writer.close()


async def callbacks(ports, server_key, count, size, pause):
    os.environ["SERVER_PUBLIC_KEY"] = server_key  # the peer verifies only with the key in this variable
    from automorph_sdk import PubSubConfig, connect_pubsub

    received, done, connected = numbers(1), asyncio.Event(), asyncio.Event()

    async def work():
        done.clear()
        order()
        await asyncio.wait_for(done.wait(), 120)

    async with orders(ports, count, size, pause) as (url, order):
        config = PubSubConfig(
            url=url,
            agent_id=AGENT,
            agent_private_key=AGENT_KEY,
            server_public_key=server_key,
            on_request_for_bid=lambda event: done.set() if next(received) % count == 0 else None,
            on_status=lambda status: connected.set() if status == "connected" else None,
            on_error=print,
        )
        connection = connect_pubsub(config)
        await connected.wait()
        yield work
        connection.close()


async def iterator(ports, server_key, count, size, pause):
    from automorph_sdk import AutomorphClient, Identity

    async def work():
        order()
        for _ in range(count):
            await anext(events)

    client = AutomorphClient(f"http://127.0.0.1:{ports[0]}", Identity(AGENT_KEY, AGENT, server_key))
    async with orders(ports, count, size, pause) as (url, order), client.events(url=url) as events:
        yield work


async def bare_aiohttp(ports, server_key, count, size, pause):
    """The floor under our stream: frames read on the caller's loop, with nothing parsed or checked."""
    import aiohttp

    async def work():
        order()
        for _ in range(count):
            await socket.receive()

    async with (
        orders(ports, count, size, pause) as (url, order),
        aiohttp.ClientSession() as http,
        http.ws_connect(url) as socket,
    ):
        await socket.receive()  # the hello
        yield work


def webhook(server_key, count):
    from automorph_sdk import create_signed_input, derive_shared_secret
    from automorph_sdk.pubsub import WebhookConfig, webhook_handler

    config = WebhookConfig(
        agent_id=AGENT, agent_private_key=AGENT_KEY, server_public_key=server_key, on_bid=len
    )
    secret = derive_shared_secret(AGENT_KEY, server_key)
    events = ({"payloadType": "bid", "agentId": AGENT, "body": {"bidId": str(n)}} for n in range(count))
    bodies = [json.dumps({"data": create_signed_input(AGENT, event, secret)}).encode() for event in events]

    def work():
        assert set(map(webhook_handler(config), bodies)) == {200}

    yield work


def cases():
    sender = Sender()
    where = [sender.port, sender.control_port], sender.public_key
    for name, subject, count, size, pause in [
        ("an event in a burst, by callback", callbacks, 2000, 0, 0),
        ("an event in a burst, by iterator", iterator, 2000, 0, 0),
        ("a lone event", callbacks, 100, 0, 0.002),
        ("a 500 kB event", callbacks, 40, 500_000, 0),
    ]:
        load = *where, count, size, pause
        floor = [(ours(bare_aiohttp, *load, name="a bare aiohttp read"), None)] if pause else []
        yield Case(
            name,
            ours(subject, *load),
            [(peer(callbacks, *load), None if pause or size else 6), *floor],
            per=count,
        )
    yield Case("an event by webhook", ours(webhook, sender.public_key, 2000), per=2000)
    # Two rounds warm up, so the peak memory is that after `turns` + 2 rounds.
    for turns in (1, 8):
        name = f"an event, with memory after {(turns + 2) * 100_000:,}"
        yield Case(name, ours(iterator, *where, 100_000, 0, 0), per=100_000, turns=turns)


if __name__ == "__main__":
    main(cases)
