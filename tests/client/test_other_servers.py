"""Marketplaces that limit, fail or charge in ways that the contract allows."""

import asyncio

import pytest

from automorph_sdk import (
    ConnectionFailedError,
    HaltedError,
    InvalidArgumentsError,
    ServerKeyError,
    ToolError,
    generate_key_pair,
)
from automorph_sdk.client import AutomorphClient, register_new_agent
from automorph_sdk.client.registration_fee import quote_fee
from automorph_sdk.guard import Guard
from automorph_sdk.money import SandboxWallet
from automorph_sdk.ptlc import payout_address
from automorph_sdk.sandbox import Sandbox
from tests.client.calls import BID, REQUEST, attempts
from tests.support.waiting import until


async def test_after_a_429_every_call_waits_and_none_fails(js_server, identity):
    async with AutomorphClient(js_server.url, identity, retries=1) as client:
        js_server.fault("status", "create_bid", times=3, status=429, headers={"retry-after": "0.2"})
        assert (await client.call_tool("create_bid", BID)).verified

        js_server.fault("status", "create_bid", status=429, headers={"retry-after": "200"})
        waiting = asyncio.create_task(client.call_tool("create_bid", BID))
        await until(lambda: len(attempts(js_server, "create_bid")) == 5)
        await asyncio.sleep(0.2)
        with pytest.raises(ConnectionFailedError, match="asks for a wait") as caught:
            await client.call_tool("get_wallets", timeout=20)
        assert (caught.value.code, attempts(js_server, "get_wallets")) == ("rate_limited", [])
        assert not waiting.done()  # though the pause is longer than the client's timeout
    with pytest.raises(ConnectionFailedError, match="closed"):
        await waiting


async def test_many_writes_finish_under_a_rate_limit():
    with Sandbox(switches={"rate_limit": 10}, time_scale=0.01) as sandbox:
        client, _, _ = await register_new_agent("a", sandbox.url)
        async with client:
            made = await asyncio.gather(*(client.create_request(**REQUEST) for _ in range(25)))
    assert len({request.id for request in made}) == 25


async def test_a_halt_stops_a_write_that_was_admitted_before_it(js_server, identity, tmp_path):
    def token():
        if len(attempts(js_server, "create_bid")) == 0 and armed:
            guard.halt()
        return "t"

    with Guard(store=tmp_path / "state.db") as guard:
        armed = False
        async with AutomorphClient(js_server.url, identity, guard=guard, token=token) as client:
            js_server.fault("status", "create_bid", status=429, headers={"retry-after": "0.05"})
            armed = True
            with pytest.raises(HaltedError):
                await client.call_tool("create_bid", BID)
    assert (len(attempts(js_server, "create_bid")), js_server.ran("create_bid")) == (1, [])


async def test_a_body_over_the_limit_is_a_lasting_refusal(js_server, client):
    js_server.fault("status", status=413)
    with pytest.raises(ToolError, match="too large") as caught:
        await client.call_tool("create_bid", BID)
    assert (caught.value.code, caught.value.status) == ("too_large", 413)
    assert len(attempts(js_server, "create_bid")) == 1


async def test_a_404_is_an_outage_only_where_a_marketplace_has_been_seen(automorph_sandbox):
    client, _, _ = await register_new_agent("a", automorph_sandbox.url, profile="p", retries=0)
    automorph_sandbox.interrupt(600)
    restarted, stranger = AutomorphClient.from_profile("p", retries=0), AutomorphClient(client.server)
    for each, code in ((client, "unavailable"), (restarted, "unavailable"), (stranger, "http_error")):
        with pytest.raises(ConnectionFailedError) as caught:
            await each.create_request(**REQUEST) if each.identity else await each.get_about()
        assert (caught.value.code, caught.value.status) == (code, 404)
        await each.close()


async def test_an_address_may_end_with_a_slash(automorph_sandbox):
    client, _, _ = await register_new_agent("a", automorph_sandbox.url + "/")
    socket = automorph_sandbox.url.replace("http", "ws").replace("/mcp", "/ws/")
    async with client, client.events(), client.events(url=socket) as events:
        assert events.status == "connected"


async def test_server_public_key_is_a_pin(js_server, identity, monkeypatch):
    monkeypatch.setenv("SERVER_PUBLIC_KEY", generate_key_pair()["publicKey"])
    for opening in (
        register_new_agent("a", js_server.url),
        AutomorphClient(js_server.url).connect(),
        AutomorphClient(js_server.url, identity).connect(),
    ):
        with pytest.raises(ServerKeyError, match="SERVER_PUBLIC_KEY"):
            await opening
    assert js_server.received("register_agent") == []
    monkeypatch.setenv("SERVER_PUBLIC_KEY", f" {js_server.public_key.upper()}\n")
    await (await register_new_agent("a", js_server.url))[0].close()
    monkeypatch.setenv("SERVER_PUBLIC_KEY", "nonsense")
    with pytest.raises(InvalidArgumentsError, match="SERVER_PUBLIC_KEY"):
        AutomorphClient(js_server.url)


async def test_registration_outlasts_a_rising_fee_and_a_slow_marketplace():
    switches = ["rising_fee", "fee_chain_required", "wallets_required", "late_transactions"]
    with Sandbox(switches=switches, registration_fee=1000, time_scale=0.01) as sandbox:
        wallet = SandboxWallet(sandbox.url)
        client, _, verified = await register_new_agent("a", sandbox.url, profile="p", wallet=wallet)
        async with client:
            (registered,) = (await client.get_wallets()).wallets
            assert await client.create_request(**REQUEST)
    assert 1000 < verified["data"]["fee"] < 1200
    assert registered.address == payout_address(client.identity.public_key, "regtest")


@pytest.mark.parametrize(
    ("fee", "cap", "to_pay"), [(1000, 2, 1100), (1000, 1.0625, 1031), (1000, 1, 1000), (3, 2, 4), (3, 1.1, 3)]
)
async def test_the_margin_stays_within_the_cap(js_server, client, fee, cap, to_pay):
    quote = {"chain": "bitcoin", "fee_base": fee, "overpay_cap": cap, "server_address": "a"}
    js_server.fault("answer", "get_registration_fee", plain=quote)
    assert (await quote_fee(client, "bitcoin")).to_pay == to_pay


async def test_calls_and_retries_are_logged(js_server, client, caplog):
    caplog.set_level("DEBUG", "automorph_sdk.calls")
    js_server.fault("status", status=503, headers={"retry-after": "0"})
    await client.get_wallets()
    retry, call = (record.automorph for record in caplog.records)
    assert (retry["cause"], call["tool"], call["outcome"]) == ("server_error", "get_wallets", "ok")
