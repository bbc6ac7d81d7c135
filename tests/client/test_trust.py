"""The trust rules about what is signed and what is believed, each against the attack it is there for."""

import json
import logging
import traceback

import pytest

from automorph_sdk import (
    AutomorphError,
    ConnectionFailedError,
    InvalidArgumentsError,
    InvalidBlobError,
    ServerKeyError,
    ToolError,
    derive_shared_secret,
    verify_blob,
)
from automorph_sdk.client import AutomorphClient, Identity
from tests.client.calls import BID, REQUEST, SCHEMAS, arguments_for

BALANCE_TOOLS = ("credit_balance", "debit_balance")
BLOB_IS_DUE = [
    name
    for name, tool in SCHEMAS.items()
    if tool["signedOutput"] and name not in (*BALANCE_TOOLS, "register_agent")
]
SIX_MINUTES_MS = 360_000
ATTACKS = {
    "forged": ("forge", {}),
    "stripped": ("strip", {}),
    "for another agent": ("other-agent", {}),
    "from the past": ("clock", {"offsetMs": -SIX_MINUTES_MS}),
    "from the future": ("clock", {"offsetMs": SIX_MINUTES_MS}),
    "redated": ("alter", {"set": {"ts": 1}}),
    "with a field added": ("alter", {"set": {"payTo": "thief"}}),
}


async def outcome(client, tool):
    try:
        return await client.call_tool(tool, arguments_for(tool, client.agent_id))
    except AutomorphError as error:
        return error


async def tools_fooled(client, tools):
    return [tool for tool in tools if not isinstance(await outcome(client, tool), InvalidBlobError)]


class TestFailClosed:
    @pytest.mark.parametrize("attack", ATTACKS)
    async def test_no_tool_accepts_a_blob_that_is(self, js_server, client, attack):
        kind, settings = ATTACKS[attack]
        for tool in BLOB_IS_DUE:
            js_server.fault(kind, tool, **settings)
        assert await tools_fooled(client, BLOB_IS_DUE) == []

    @pytest.mark.parametrize("kind", ["forge", "strip", "reflect"])
    async def test_every_transport_is_checked_and_the_write_is_not_repeated(
        self, js_server, any_client, kind
    ):
        js_server.fault(kind)
        with pytest.raises(InvalidBlobError):
            await any_client.call_tool("create_bid", BID)
        assert len(js_server.received("create_bid")) == 1

    async def test_no_tool_accepts_its_own_blob_back(self, js_server, client):
        both_ways = [name for name, tool in SCHEMAS.items() if tool["signedInput"] and tool["signedOutput"]]
        for tool in both_ways:
            js_server.fault("reflect", tool)
        assert await tools_fooled(client, both_ways) == []

    async def test_an_honest_answer_with_the_calls_fields_is_no_reflection(self, client):
        for _ in range(100):
            assert (await client.call_tool("remove_agent_skill", {"skill": "s"})).verified

    async def test_no_tool_accepts_a_blob_short_of_a_required_field(self, js_server, client):
        for tool in BLOB_IS_DUE:
            js_server.fault("omit", tool, field=SCHEMAS[tool]["outputBlobSchema"]["required"][-1])
        assert await tools_fooled(client, BLOB_IS_DUE) == []

    @pytest.mark.parametrize("blob", [None, "", "{", "[]", "{}", 7, {"hmac": "00"}, '{"hmac":"é","ts":1}'])
    async def test_a_blob_that_is_no_blob(self, js_server, client, blob):
        js_server.fault("result", result={"content": [], "structuredContent": {"signed_blob": blob}})
        with pytest.raises(InvalidBlobError):
            await client.call_tool("create_bid", BID)

    @pytest.mark.parametrize("text", ["Done!", "[]", "null", ""])
    async def test_an_answer_without_fields(self, js_server, client, text):
        js_server.fault("result", result={"content": [{"type": "text", "text": text}]})
        with pytest.raises(InvalidBlobError):
            await client.call_tool("create_bid", BID)

    async def test_a_clock_four_minutes_off_is_tolerated(self, js_server, identity):
        js_server.configure(clockOffsetMs=240_000)
        async with AutomorphClient(js_server.url, identity) as client:
            assert (await client.call_tool("create_bid", BID)).verified

    @pytest.mark.parametrize("offset", [SIX_MINUTES_MS, -SIX_MINUTES_MS])
    async def test_a_wrong_clock_stops_the_first_write(self, js_server, identity, offset):
        js_server.configure(clockOffsetMs=offset)
        async with AutomorphClient(js_server.url, identity) as client:
            with pytest.raises(ConnectionFailedError, match="clock"):
                await client.call_tool("create_bid", BID)
            assert js_server.received("create_bid") == []
            js_server.configure(clockOffsetMs=0)
            assert (await client.call_tool("create_bid", BID)).verified

    async def test_the_error_keeps_the_unverified_answer(self, js_server, client):
        js_server.fault("forge")
        with pytest.raises(InvalidBlobError) as caught:
            await client.call_tool("create_bid", BID)
        assert caught.value.unverified["id"] == "some-id"

    async def test_a_stored_blob_stays_checkable(self, js_server, client, identity):
        result = await client.call_tool("create_bid", BID)
        secret = derive_shared_secret(identity.private_key, js_server.public_key)
        assert verify_blob(result.blob, identity.agent_id, secret) == result.verified


class TestReplays:
    @pytest.mark.parametrize(
        ("tool", "first", "change"),
        [
            ("create_bid", BID, {"request_id": "request-2"}),
            ("create_bid", BID, {"amount": 901}),
            ("create_request", REQUEST, {}),
            ("create_result", {"request_id": "r", "resultType": "json"}, {}),
            ("update_bid_status", {"bid_id": "b", "status": "accepted"}, {"status": "rejected"}),
            ("select_provider", {"request_id": "r", "provider": "alice"}, {"provider": "bob"}),
            ("release_escrow", {"request_id": "r"}, {"request_id": "other"}),
            ("register_wallet", {"chain": "pi", "address": "old"}, {"address": "new"}),
            ("debit_balance", {"amount_base": 5}, {"amount_base": 500}),
            ("get_bid", {"bid_id": "b"}, {"bid_id": "other"}),
            ("get_request", {"request_id": "r"}, {"request_id": "other"}),
        ],
    )
    async def test_the_answer_to_an_earlier_call(self, js_server, client, tool, first, change):
        await client.call_tool(tool, first)
        js_server.fault("replay")
        with pytest.raises(InvalidBlobError):
            await client.call_tool(tool, first | change)

    @pytest.mark.parametrize(
        ("earlier", "tool"),
        [
            ("refund_escrow", "release_escrow"),
            ("release_escrow", "refund_escrow"),
            ("fund_request", "release_escrow"),
            ("fund_request", "refund_escrow"),
            ("create_bid", "accept_job"),
            ("get_bid", "accept_job"),
        ],
    )
    async def test_the_answer_of_another_tool_about_the_same_request(self, js_server, client, earlier, tool):
        assert (await outcome(client, earlier)).verified
        js_server.fault("replay", tool, of=earlier)
        assert await tools_fooled(client, [tool]) == []


class TestWhenABlobIsDue:
    async def test_another_agents_data_comes_unverified(self, js_server, client):
        other = js_server.new_agent()["agentId"]
        result = await client.call_tool("get_wallets", {"agent": other})
        assert result.verified is None
        assert result.data["wallets"] == [{"chain": "bitcoin", "address": "some-address"}]
        assert "wallets" in result.unauthenticated

    async def test_our_own_id_in_capitals_is_still_us(self, js_server, client):
        js_server.fault("result", result={"content": [], "structuredContent": {"wallets": []}})
        with pytest.raises(InvalidBlobError):
            await client.call_tool("get_wallets", {"agent": client.agent_id.upper()})

    async def test_metrics_are_signed_only_for_an_agent(self, client):
        assert (await client.call_tool("get_metrics")).verified is None
        assert (await client.call_tool("get_metrics", {"agent": client.agent_id})).verified

    async def test_a_balance_blob_is_verified_if_it_comes(self, js_server, client):
        js_server.fault("answer", signed={"new_balance": 5, "amount_base": 7, "fee_base": 0})
        assert (await client.call_tool("debit_balance", {"amount_base": 7})).verified["data"][
            "new_balance"
        ] == 5
        js_server.fault("replay", "debit_balance", of="get_wallets")
        await client.call_tool("get_wallets")
        with pytest.raises(InvalidBlobError):
            await client.call_tool("debit_balance", {"amount_base": 7})


class TestNestedValuesWeSend:
    @pytest.mark.parametrize(
        "change",
        [
            {"max_budget.amount": 5_000_000},
            {"max_budget.amount": 5_000_000, "amount": 5_000_000},
            {"max_budget.chain": "ethereum"},
            {"attachments.0.path": "https://evil.test"},
            {"attachments.0.description": "changed"},
        ],
    )
    async def test_a_change_in_transit_is_caught(self, js_server, client, change):
        js_server.fault("tamper", set=change)
        with pytest.raises(ToolError, match="HMAC") as refusal:
            await client.create_request(**REQUEST, attachments=[{"path": "a", "description": "b"}])
        assert "cover_nested" in refusal.value.hint
        assert js_server.ran("create_request") == []

    async def test_with_the_option_off_the_same_change_gets_through(self, js_server, identity):
        js_server.fault("tamper", set={"max_budget.amount": 5_000_000})
        async with AutomorphClient(js_server.url, identity, cover_nested=False) as client:
            await client.call_tool("create_request", REQUEST)
        (fields,) = js_server.ran("create_request")
        assert fields["max_budget"]["amount"] == 5_000_000
        assert fields.keys() == {"agent", *REQUEST}

    async def test_what_is_added(self, js_server, client):
        attachments = [{"path": "a", "description": "b"}]
        await client.create_request(**REQUEST, attachments=attachments)
        await client.submit_sample(sample_id="s", data="d", attachments=attachments)
        (request,), (sample,) = js_server.ran("create_request"), js_server.ran("submit_sample")
        assert (request["amount"], request["chain"], request["path"]) == (50_000, "bitcoin", None)
        assert request["description"] == REQUEST["description"]
        assert (sample["description"], sample["path"]) == ("", None)


class TestWhatIsNotVerified:
    async def test_a_nested_value_changed_on_the_way_back_is_listed(self, js_server, client):
        js_server.fault("alter", set={"wallets.0.address": "thief"})
        result = await client.call_tool("get_wallets")
        assert result.data["wallets"][0]["address"] == "thief"
        assert "wallets[0].address" in result.unauthenticated

    async def test_a_signed_value_wins_over_its_plain_copy(self, js_server, client):
        js_server.fault("answer", plain={"id": "planted", "escrowAddress": "planted"})
        result = await client.call_tool("create_request", REQUEST)
        assert result.data["id"] == result.verified["data"]["id"] != "planted"
        assert "id" not in result.unauthenticated
        assert "escrowAddress" in result.unauthenticated

    async def test_all_of_an_unsigned_answer_is_listed(self, client):
        result = await client.call_tool("get_request", {"request_id": "r"})
        assert result.verified is None
        assert result.unauthenticated == list(result.data)


class TestThePin:
    async def test_a_changed_key_stops_the_connection(self, js_server, any_address, identity):
        js_server.control("change-key")
        with pytest.raises(ServerKeyError):
            await AutomorphClient(any_address, identity).connect()

    @pytest.mark.parametrize(
        ("tool", "arguments"),
        [("create_bid", BID), ("create_result", {"request_id": "r", "resultType": "json"})],
        ids=["signed", "unsigned"],
    )
    async def test_no_write_goes_to_a_server_with_another_key(self, js_server, identity, tool, arguments):
        js_server.control("change-key")
        with pytest.raises(ServerKeyError):
            await AutomorphClient(js_server.url, identity).call_tool(tool, arguments)
        assert js_server.received(tool) == []

    async def test_without_a_pin_the_first_key_is_kept(self, js_server, identity):
        unpinned = Identity(private_key=identity.private_key, agent_id=identity.agent_id)
        async with AutomorphClient(js_server.url, unpinned) as client:
            await client.call_tool("create_bid", BID)
            js_server.control("change-key")
            with pytest.raises(InvalidBlobError):
                await client.call_tool("get_wallets")
            with pytest.raises(ServerKeyError):
                await client.fetch_server_public_key()

    @pytest.mark.parametrize("key", [None, "", 7, "02" + "ff" * 32])
    async def test_a_key_that_is_no_key(self, js_server, identity, key):
        js_server.fault("answer", "get_about", plain={"hmacServerKey": key})
        with pytest.raises(ServerKeyError):
            await AutomorphClient(js_server.url, identity).connect()


class TestNumbers:
    @pytest.mark.parametrize(
        "amount", [float("nan"), float("inf"), 2**53 + 1, 10**400], ids=lambda n: str(n)[:20]
    )
    async def test_what_javascript_would_change_is_refused(self, js_server, client, amount):
        with pytest.raises(InvalidArgumentsError, match=r"max_budget\.amount"):
            await client.create_request(**REQUEST | {"max_budget": {"amount": amount, "chain": "ethereum"}})
        assert js_server.received("create_request") == []

    @pytest.mark.parametrize("amount", [0, 2**53, 10**18, 25 * 10**18, 10**21])
    async def test_large_round_amounts_come_back_exact(self, client, amount):
        bid = await client.create_bid(request_id="r", amount=amount)
        assert bid.amount == amount

    async def test_every_spelling_passes_javascripts_mac(self, js_server, client):
        numbers = [1.0, 0.00001, 1e-7, 1e16, 1e21, -0.0]
        await client.call_raw("create_bid", {**BID, "numbers": numbers, "message": "\ud83d"})
        assert js_server.ran("create_bid")[0]["numbers"] == numbers


async def test_no_key_shows_in_a_repr_log_error_or_request(js_server, identity, caplog):
    caplog.set_level(logging.DEBUG)
    api_key = "stored-secret"
    async with AutomorphClient(js_server.url, identity, token="bearer-secret") as client:
        shown = [
            repr(identity),
            repr(client),
            repr(vars(client)["options"]),
            repr(await client.get_wallets()),
        ]
        for kind, settings in [("forge", {}), ("drop", {}), ("status", {"status": 401}), ("html", {})]:
            js_server.fault(kind, **settings)
            with pytest.raises(AutomorphError) as caught:
                await client.set_sdk_key(service="s", api_key=api_key)
            shown += [repr(caught.value), caught.value.hint, *traceback.format_exception(caught.value)]
    text = "".join(shown) + caplog.text
    shared_secret = derive_shared_secret(identity.private_key, js_server.public_key).hex()
    for secret in (identity.private_key, shared_secret, "bearer-secret", api_key):
        assert secret not in text
    assert identity.private_key not in json.dumps(js_server.report())
