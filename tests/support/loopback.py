"""Keeps a test on this machine, and gives it a proxy of its own."""

import asyncio
import os
import socket

import aiohttp
import pytest

from tests.support.streams import copy

LOOPBACK = ("127.0.0.1", "::1", "localhost")


@pytest.fixture
def stopped_hosts(monkeypatch):
    """Fail each look-up of, or connection to, another host before it starts; list them here.

    A test that expects one clears the list.
    """
    stopped = []

    def check(host):
        if host not in LOOPBACK:
            stopped.append(host)
            raise socket.gaierror(socket.EAI_NONAME, f"tests may not reach {host}")

    def look_up(host, *arguments, real=socket.getaddrinfo, **keywords):
        check(host)
        return real(host, *arguments, **keywords)

    def connect(self, address, real=socket.socket.connect):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            check(address[0])
        return real(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect)
    # Where aiodns is installed, aiohttp would otherwise ask the name server by itself.
    monkeypatch.setattr("aiohttp.connector.DefaultResolver", aiohttp.ThreadedResolver)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield stopped
    assert not stopped


class Proxy:
    """Tunnels every CONNECT to one loopback port, whatever host it names. `heads` holds the requests."""

    def __init__(self, target_port, status=200):
        self.heads = []
        self._target_port = target_port
        self._status = status
        self._writers = []
        self._tunnels = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._tunnel, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"http://{self.address}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()
        await asyncio.gather(*self._tunnels)

    async def _tunnel(self, reader, writer):
        self._tunnels.append(asyncio.current_task())
        self._writers.append(writer)
        self.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 %d Tunnel\r\n\r\n" % self._status)
        if self._status != 200:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
        return await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
