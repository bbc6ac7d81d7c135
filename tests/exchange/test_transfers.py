"""The rule for addresses is tested as a pure function. Every connection is to a server of the test's own."""

import asyncio
import gzip
import io
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import web

from automorph_sdk import ConnectionFailedError, JobError
from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.exchange import transfers
from automorph_sdk.exchange.addresses import check_link, is_allowed_address
from automorph_sdk.exchange.transfers import Transfers

ON_SANDBOX = Transfers(ClientOptions(), guarded=True, loopback=True)


@pytest.mark.parametrize("loopback", [False, True])
def test_only_public_addresses_are_allowed(loopback):
    private = (
        "10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255 "
        "192.0.0.192 168.63.129.16 198.18.0.1 :: fe80::1 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:10.0.0.1 "
        "::10.0.0.1 64:ff9b::a00:1 64:ff9b::7f00:1 2002:a00:1:: 2001::1 2130706433 127.1 010.0.0.1"
    )
    assert not [text for text in private.split() if is_allowed_address(text, loopback=loopback)]
    for text in ("93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e"):
        assert is_allowed_address(text, loopback=loopback)
    for text in ("127.0.0.1", "127.9.9.9", "::1"):
        assert is_allowed_address(text, loopback=loopback) is loopback


@pytest.mark.parametrize(
    "link",
    [
        "http://files.test/a",
        "file:///etc/passwd",
        "ftp://127.0.0.1/a",
        "https://user@files.test/",
        "https://files.test\\@10.0.0.1/",
        "https://10.0.0.1/",
        "https://[::ffff:10.0.0.1]/",
        "https://[fe80::1%25eth0]/",
        "https://167772161/",
        "https://files.test:99999/",
        "https://files.test/a\r\nHost: b",
        "https://１０.0.0.1/",
        "https:///a",
        "",
    ],
)
def test_links_that_are_refused_on_sight(link):
    with pytest.raises(JobError, match="storage link"):
        check_link(link, loopback=True)


@asynccontextmanager
async def serving(handle, context=None):
    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def test_loopback_is_reached_only_on_a_sandbox():
    seen = []

    async def handle(request):
        seen.append(request.method)
        return web.Response(body=b"content")

    authority, server, client = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    options = ClientOptions(ssl=client)
    async with serving(handle, server) as port:
        for link in (f"https://127.0.0.1:{port}/a", f"https://localhost:{port}/a"):
            with pytest.raises(JobError, match="public address"):
                await Transfers(options, guarded=True).download(link, io.BytesIO(), 100)
            with pytest.raises(JobError, match="public address"):
                await Transfers(options, guarded=True).upload(link, io.BytesIO(b"result"))
        assert not seen
        assert await Transfers(options, guarded=True, loopback=True).download(link, got := io.BytesIO(), 100)
        assert got.getvalue() == b"content"
        with pytest.raises(ConnectionFailedError, match="Certificate"):
            await ON_SANDBOX.download(link, io.BytesIO(), 100)


async def test_a_stranger_s_server_is_held_to_limits(monkeypatch):
    seen = []

    async def handle(request):
        seen.append(request.path)
        if request.path == "/redirect":
            return web.Response(status=307, headers={"Location": "/target"})
        if request.path == "/packed":
            return web.Response(body=gzip.compress(bytes(10**7)), headers={"Content-Encoding": "gzip"})
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(bytes(65_536 if request.path == "/endless" else 1))
            await asyncio.sleep(0.02)

    async with serving(handle) as port:

        async def get(path):
            await ON_SANDBOX.download(f"http://127.0.0.1:{port}/{path}?secret", got := io.BytesIO(), 50_000)
            return got.getvalue()

        with pytest.raises(JobError, match="HTTP 307"):
            await get("redirect")
        assert "/target" not in seen
        assert (await get("packed")).startswith(b"\x1f\x8b")
        with pytest.raises(JobError, match="larger"):
            await get("endless")
        monkeypatch.setattr(transfers, "PATIENCE", 0.1)
        with pytest.raises(ConnectionFailedError, match="too long") as raised:
            await get("drip")
        assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "cause", "error", "code"),
    [
        (400, "RequestTimeout", ConnectionFailedError, "storage"),
        (503, "SlowDown", ConnectionFailedError, "storage"),
        (400, "ExpiredToken", JobError, "link_expired"),
        (301, "PermanentRedirect", JobError, "storage"),
        (403, "AccessDenied", JobError, "storage"),
    ],
)
async def test_an_error_of_s3_is_named_and_tried_again_only_if_it_may_pass(status, cause, error, code):
    async def handle(request):
        await request.read()
        return web.Response(
            status=status, text=f"<Error><Code>{cause}</Code>{request.url}{' ' * 999}</Error>"
        )

    async with serving(handle) as port:
        link = f"http://127.0.0.1:{port}/a?secret"
        with pytest.raises(error, match=f"HTTP {status} {cause}") as raised:
            await ON_SANDBOX.upload(link, io.BytesIO(b"result"))
        assert raised.value.code == code and "secret" not in str(raised.value)
        if cause == "AccessDenied":  # also the answer for a missing object
            assert not await ON_SANDBOX.download(link, io.BytesIO(), 100)
