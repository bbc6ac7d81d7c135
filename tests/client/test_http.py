"""Streamable HTTP: sessions, redirects, tokens, TLS and proxies."""

import asyncio
import base64
import itertools
import ssl
import traceback

import pytest
import trustme

from automorph_sdk import AutomorphError, ConnectionFailedError, InvalidArgumentsError
from automorph_sdk.client import AutomorphClient
from tests.client.calls import BID, attempts
from tests.support.loopback import Proxy

#: A reserved name that only the tests' proxy ever sees.
MARKET = "https://market.test"
SSE = {"content-type": "text/event-stream"}


class TestSessions:
    async def test_the_handshake_and_headers_follow_the_specification(self, js_server, identity):
        async with AutomorphClient(js_server.url, identity, protocol="handshake") as client:
            await client.call_tool("create_bid", BID)
        report = js_server.report()
        first, *later = report["requests"]
        targets = [request["target"] for request in report["requests"]]
        assert targets == ["initialize", "notifications/initialized", "get_about", "create_bid", "DELETE"]
        assert "mcp-session-id" not in first["headers"]
        assert {request["headers"]["mcp-protocol-version"] for request in later} == {"2025-11-25"}
        assert report["sessions"] == 0

    @pytest.mark.parametrize("status", [404, 400])
    async def test_a_forgotten_session_costs_one_handshake(self, js_server, identity, status):
        js_server.configure(expiredStatus=status)
        async with AutomorphClient(js_server.url, identity, retries=0) as client:
            js_server.control("forget-sessions")
            assert (await client.call_tool("create_bid", BID)).verified
        assert js_server.report()["handshakes"] == 2
        assert len(js_server.ran("create_bid")) == 1

    async def test_calls_in_flight_share_the_new_handshake(self, js_server, identity):
        pauses = itertools.cycle([0, 0.001, 0.003, 0.01, 0.03, 0.06])

        async def slow_token():
            await asyncio.sleep(next(pauses))
            return "token"

        async with AutomorphClient(js_server.url, identity, token=slow_token) as client:
            js_server.control("forget-sessions")
            await asyncio.gather(*(client.create_bid(request_id="r", amount=n) for n in range(40)))
        assert js_server.report()["handshakes"] == 2
        assert sorted(bid["amount"] for bid in js_server.ran("create_bid")) == list(range(40))

    async def test_a_server_that_never_keeps_a_session_is_an_error(self, js_server, client):
        js_server.fault("status", times=-1, status=404)
        with pytest.raises(ConnectionFailedError, match="session"):
            await client.call_tool("create_bid", BID)

    async def test_a_2025_server_without_sessions(self, js_server, identity):
        js_server.configure(sessions=False, sse=True)
        async with AutomorphClient(js_server.url, identity) as client:
            assert (await client.call_tool("create_bid", BID)).verified
        assert attempts(js_server, "DELETE") == []

    @pytest.mark.parametrize("sse", [False, True])
    async def test_connections_are_reused(self, js_server, identity, sse):
        js_server.configure(sse=sse)
        async with AutomorphClient(js_server.url, identity) as client:
            for _ in range(30):
                await client.call_tool("get_wallets")
        assert js_server.report()["connections"] <= 10

    @pytest.mark.parametrize("any_address", ["sse", "stdio"], indirect=True)
    async def test_a_log_message_and_a_ping_before_the_answer(self, js_server, any_client):
        js_server.fault("chatter")
        assert (await any_client.call_tool("create_bid", BID)).verified

    async def test_a_cut_stream_is_resumed_and_the_write_is_not_sent_again(self, js_server, client):
        js_server.fault("status", headers=SSE, body="id: e7\r\nretry: 1\r\ndata:\r\n\r\n")
        answer = '{"id":$ID,"result":{"structuredContent":{"id":"x"}}}'
        js_server.fault("status", "GET", headers=SSE, body=f"data: {answer}\n\n")
        assert (await client.update_result_data(result_id="x", results="")).id == "x"
        assert attempts(js_server, "GET")[0]["headers"]["last-event-id"] == "e7"
        assert len(attempts(js_server, "update_result_data")) == 1

    async def test_an_event_that_is_not_json_is_skipped(self, js_server, client):
        answer = '{"id":$ID,"result":{"structuredContent":{"id":"x"}}}'
        js_server.fault("status", headers=SSE, body=f"data: keep-alive\n\ndata: {answer}\n\ndata: [DONE]\n\n")
        assert (await client.update_result_data(result_id="x", results="")).id == "x"


class TestAddresses:
    @pytest.mark.parametrize("spelling", ["{origin}", "{origin}/", " {url}\n", "{url}?tenant=a", "{url}#top"])
    async def test_spellings(self, js_server, spelling):
        address = spelling.format(origin=js_server.origin, url=js_server.url)
        async with AutomorphClient(address.replace("127.0.0.1", "localhost")) as client:
            assert await client.fetch_server_public_key() == js_server.public_key

    @pytest.mark.parametrize(
        "address",
        [
            "http://market.test",
            "HTTP://MARKET.TEST/api/mcp",
            "http://localhost.market.test",
            "http://127.0.0.1.market.test",
            "http://127.0.0.1@market.test",
            "http://market.test\\@127.0.0.1",
            "https://user:password@market.test",
            "ws://127.0.0.1",
            "market.test",
            "https://market.test:port",
            "",
            [],
            None,
        ],
    )
    def test_plain_http_off_loopback_and_nonsense_are_refused(self, address):
        with pytest.raises(InvalidArgumentsError):
            AutomorphClient(address)

    @pytest.mark.parametrize("status", [307, 308])
    @pytest.mark.parametrize("location", ["/api/mcp/", "{origin}/api/mcp/"])
    async def test_a_redirect_within_the_origin_is_followed(self, js_server, client, status, location):
        js_server.fault("redirect", status=status, location=location.format(origin=js_server.origin))
        assert (await client.call_tool("create_bid", BID)).verified
        assert [request["url"] for request in attempts(js_server, "create_bid")] == ["/api/mcp", "/api/mcp/"]
        assert len(js_server.ran("create_bid")) == 1

    @pytest.mark.parametrize(
        "location",
        ["http://{other}/api/mcp", "//{other}/api/mcp", f"{MARKET}/api/mcp", "http://[", "/api/mcp"],
    )
    async def test_any_other_redirect_is_refused_with_nothing_sent(self, js_server, client, location):
        async with Proxy(None, status=500) as other:
            js_server.fault("redirect", times=-1, location=location.format(other=other.address))
            with pytest.raises(ConnectionFailedError, match="redirect"):
                await client.call_tool("create_bid", BID)
        assert other.heads == js_server.ran("create_bid") == []


class TestTokens:
    async def test_a_string_goes_with_every_request(self, js_server, identity):
        js_server.configure(token="sesame")
        async with AutomorphClient(
            js_server.url, identity, token="sesame\n", headers={"X-Team": "a"}
        ) as client:
            assert (await client.call_tool("create_bid", BID)).verified
        sent = {
            (r["headers"]["authorization"], r["headers"]["x-team"]) for r in js_server.report()["requests"]
        }
        assert sent == {("Bearer sesame", "a")}

    @pytest.mark.parametrize("kind", ["sync", "async"])
    async def test_a_callback_can_change_it(self, js_server, identity, kind):
        async def ask():
            return current

        current = "first"
        async with AutomorphClient(
            js_server.url, identity, token=ask if kind == "async" else lambda: current
        ) as client:
            js_server.configure(token="second")
            with pytest.raises(ConnectionFailedError) as caught:
                await client.call_tool("create_bid", BID)
            current = "second"
            assert (await client.call_tool("create_bid", BID)).verified
        assert caught.value.status == 401
        assert "token" in caught.value.hint

    @pytest.mark.parametrize(
        "options",
        [
            {"token": "secret\r\nX-Evil: 1"},
            {"token": lambda: 7},
            {"headers": {"X-Key": "secret\nX-Evil: 1"}},
            {"headers": {"X Key:": "secret"}},
        ],
    )
    async def test_a_header_cannot_be_smuggled(self, js_server, options):
        with pytest.raises(InvalidArgumentsError) as caught:
            await AutomorphClient(js_server.url, **options).connect()
        assert "secret" not in str(caught.value)
        assert js_server.report()["requests"] == []


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture
def tls_port(js_server, authority):
    certificate = authority.issue_cert("market.test", "127.0.0.1")
    return js_server.control("tls", pem=certificate.private_key_and_cert_chain_pem.bytes().decode())["port"]


async def bid_through(address, identity, **options):
    async with AutomorphClient(address, identity, retries=0, **options) as client:
        return await client.call_tool("create_bid", BID)


class TestTls:
    async def test_a_private_authority_as_path_text_context_or_variable(
        self, tls_port, identity, ca_file, monkeypatch
    ):
        address = f"https://127.0.0.1:{tls_port}"
        for trust in (ca_file, str(ca_file), ssl.create_default_context(cafile=ca_file)):
            assert (await bid_through(address, identity, ssl=trust)).verified
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
        assert (await bid_through(address, identity)).verified

    async def test_an_unknown_authority_or_another_name_is_refused(
        self, js_server, tls_port, identity, ca_file
    ):
        for host, trust in [("127.0.0.1", None), ("localhost", ca_file)]:
            with pytest.raises(ConnectionFailedError, match="certificate") as caught:
                await bid_through(f"https://{host}:{tls_port}", identity, ssl=trust)
            assert caught.value.code == "tls"
        assert js_server.report()["requests"] == []

    @pytest.mark.parametrize(
        "trust", [False, "missing.pem", __file__], ids=["off", "missing", "no certificate"]
    )
    async def test_checking_cannot_be_switched_off_by_mistake(self, tls_port, identity, trust):
        with pytest.raises(InvalidArgumentsError):
            await bid_through(f"https://127.0.0.1:{tls_port}", identity, ssl=trust)


class TestProxies:
    @pytest.mark.parametrize("variable", [None, "HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
    async def test_by_option_or_variable(self, tls_port, identity, ca_file, monkeypatch, variable):
        async with Proxy(tls_port) as proxy:
            url = f"http://me:p%40ss@{proxy.address}"
            if variable:
                monkeypatch.setenv(variable, url)
            options = {"proxy": None if variable else url, "token": "sesame"}
            assert (await bid_through(MARKET, identity, ssl=ca_file, **options)).verified
        assert proxy.heads[0].startswith("CONNECT market.test:443 ")
        assert base64.b64encode(b"me:p@ss").decode() in proxy.heads[0]
        assert "sesame" not in proxy.heads[0]

    async def test_the_certificate_is_checked_inside_the_tunnel(self, tls_port, identity):
        async with Proxy(tls_port) as proxy:
            with pytest.raises(ConnectionFailedError, match="certificate"):
                await bid_through(MARKET, identity, proxy=proxy.address)

    async def test_loopback_never_goes_through_one(self, js_server, tls_port, identity, ca_file, monkeypatch):
        async with Proxy(tls_port) as proxy:
            for variable in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
                monkeypatch.setenv(variable, proxy.url)
            for address in (js_server.url, f"https://127.0.0.1:{tls_port}"):
                for option in (None, proxy.url):
                    assert (await bid_through(address, identity, ssl=ca_file, proxy=option)).verified
        assert proxy.heads == []

    @pytest.mark.parametrize(("no_proxy", "option"), [(".test", None), ("", "")])
    async def test_opting_out(self, identity, ca_file, monkeypatch, stopped_hosts, no_proxy, option):
        async with Proxy(None, status=500) as proxy:
            monkeypatch.setenv("HTTPS_PROXY", proxy.url)
            monkeypatch.setenv("NO_PROXY", no_proxy)
            with pytest.raises(ConnectionFailedError, match=r"market\.test"):
                await bid_through(MARKET, identity, ssl=ca_file, proxy=option)
        assert (proxy.heads, stopped_hosts.pop()) == ([], "market.test")

    @pytest.mark.parametrize(
        "form", ["http://me:{0}@{1}", "socks5://me:{0}@{1}", "http://me:{0}@{1}x", "http://me:{0}@["]
    )
    async def test_a_proxy_that_fails_is_named_without_its_password(self, identity, ca_file, form):
        password = "hunter2"
        async with Proxy(None, status=407) as proxy:
            with pytest.raises(AutomorphError, match="proxy") as caught:
                await bid_through(MARKET, identity, ssl=ca_file, proxy=form.format(password, proxy.address))
        assert password not in "".join(traceback.format_exception(caught.value))
        assert len(proxy.heads) == (form == "http://me:{0}@{1}")
