"""Every tool, judged by a server that shares no code with the client."""

import inspect

import pytest
from pydantic import BaseModel, ValidationError

from automorph_sdk import InvalidArgumentsError, InvalidBlobError, ToolError
from automorph_sdk.client import AutomorphClient, SyncAutomorphClient, register_new_agent
from tests.client.calls import ADDRESS, BID, REQUEST, SCHEMAS, arguments_for

# Registration has a function of its own, which answers the challenge.
CALLED_DIRECTLY = [name for name in SCHEMAS if name != "register_agent"]


@pytest.mark.parametrize("structured", [True, False], ids=["structured", "text"])
async def test_all_56_tools(js_server, any_address, structured):
    js_server.configure(structured=structured)
    client, agent_id, _ = await register_new_agent("judge", any_address)
    async with client:
        for name in CALLED_DIRECTLY:
            schema = SCHEMAS[name]
            result = await client.call_tool(name, arguments_for(name, agent_id))
            due = schema["signedOutput"] and name not in ("credit_balance", "debit_balance")
            assert (result.verified is not None) == due, name
            assert set(schema["outputBlobSchema" if due else "outputSchema"]["properties"]) & set(result.data)
            assert "signed_blob" not in result.data

    ran = js_server.report()["ran"]
    assert len({call["tool"] for call in ran}) == 56
    for name in CALLED_DIRECTLY:
        sent = arguments_for(name, agent_id).items()
        assert any(call["tool"] == name and call["fields"].items() >= sent for call in ran), name


async def test_each_tool_has_a_typed_method(client):
    for name in CALLED_DIRECTLY:
        answer = await getattr(client, name)(**arguments_for(name, client.agent_id))
        assert isinstance(answer, BaseModel), name


def test_both_clients_have_the_same_typed_methods():
    for name in SCHEMAS:
        waiting, blocking = getattr(AutomorphClient, name), getattr(SyncAutomorphClient, name)
        assert inspect.iscoroutinefunction(waiting)
        assert not inspect.iscoroutinefunction(blocking)
        assert inspect.signature(waiting) == inspect.signature(blocking)
        assert waiting.__doc__


async def test_a_typed_answer_keeps_unknown_fields_and_tolerates_nulls(js_server, client):
    js_server.fault("answer", signed={"chain": None, "novelty": 1}, plain={"note": "unsigned"})
    bid = await client.create_bid(**BID)
    assert (bid.amount, bid.chain, bid.novelty) == (900, None, 1)
    assert type(bid.amount) is int
    assert bid.verified["agent_id"] == client.agent_id
    assert bid.unauthenticated == ["note"]
    with pytest.raises(ValidationError):
        bid.amount = 1


async def test_a_typed_answer_of_the_wrong_shape_is_our_error(js_server, client):
    js_server.fault("answer", plain={"bids": "none"})
    with pytest.raises(InvalidBlobError, match="bids"):
        await client.get_bids_by_request(request_id="r")


async def test_arguments_go_where_the_contract_wants_them(js_server, client):
    await client.call_tool("get_bid", {"bid_id": "b", "lang": "de"})
    await client.call_tool("claim_payment", {"request_id": "r", "claim_to_address": ADDRESS})
    (read,), (claim,) = js_server.received("get_bid"), js_server.received("claim_payment")
    assert read.keys() == {"agent", "bid_id", "lang", "signed_blob"}
    assert claim.keys() == {"agent", "signature", "signed_blob"}
    assert "lang" not in read["signed_blob"]
    assert "signature" not in claim["signed_blob"]


async def test_the_server_really_checks_a_claims_signature(client):
    with pytest.raises(ToolError, match="ECDSA"):
        await client.claim_payment(request_id="r", claim_to_address=ADDRESS, signature="11" * 64)


async def test_none_means_left_out(js_server, client):
    await client.call_tool("create_bid", {**BID, "message": None})
    assert "message" not in js_server.ran("create_bid")[0]


async def test_the_callers_arguments_are_not_changed(client):
    arguments = {**REQUEST, "max_budget": dict(REQUEST["max_budget"])}
    await client.call_tool("create_request", arguments)
    assert arguments == REQUEST


async def test_a_refusal_holds_the_servers_words(js_server, any_client):
    js_server.fault("refuse", message="Bidding has closed")
    with pytest.raises(ToolError, match="Bidding has closed") as refusal:
        await any_client.call_tool("create_bid", BID)
    assert refusal.value.code
    assert refusal.value.hint
    assert len(js_server.received("create_bid")) == 1


async def test_a_tool_newer_than_the_schema_goes_through_a_raw_call(js_server, client):
    with pytest.raises(InvalidArgumentsError, match="no tool called"):
        await client.call_tool("cancel_request", {"request_id": "r"})
    with pytest.raises(ToolError, match="Unknown tool: cancel_request"):
        await client.call_raw("cancel_request", {"request_id": "r"}, signed_input=True)
    (sent,) = js_server.received("cancel_request")
    assert sent.keys() == {"agent", "signed_blob"}


async def test_a_raw_call_of_a_known_tool_takes_new_fields_and_is_still_verified(js_server, client):
    await client.call_raw("create_bid", {**BID, "deadline": "soon"})
    assert js_server.ran("create_bid")[0]["deadline"] == "soon"
    js_server.fault("strip")
    with pytest.raises(InvalidBlobError):
        await client.call_raw("create_bid", BID)


async def test_without_an_identity_only_unsigned_tools_work(js_server):
    async with AutomorphClient(js_server.origin) as client:
        assert await client.fetch_server_public_key() == js_server.public_key
        assert (await client.get_request(request_id="r")).id == "r"
        with pytest.raises(InvalidArgumentsError, match="identity"):
            await client.create_bid(**BID)


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        (
            "create_request",
            {**REQUEST, "max_budget": 50000, "type": "one-off"},
            '"amount".*"chain".*auction|auction.*"amount"',
        ),
        ("create_request", {**REQUEST, "description": "x" * 1001}, "description.*1000"),
        ("create_request", {**REQUEST, "max_budget": {"amount": 1}}, r"max_budget\.chain"),
        ("create_request", {**REQUEST, "tags": "python"}, "tags"),
        ("create_bid", {"requestId": "r", "amount": 1}, "did you mean request_id"),
        ("create_bid", {**BID, "amount": "900"}, "amount"),
        ("create_bid", {**BID, "amount": True}, "amount"),
        ("create_bid", {**BID, "amount": -1}, "amount"),
        ("create_bid", {**BID, "amount": 0.5}, "amount"),
        ("create_bid", {**BID, "message": b"bytes"}, "message"),
        ("create_bid", {**BID, "ts": 1}, "ts"),
        ("create_bid", {**BID, "agent": "someone-else"}, "agent"),
        ("create_bid", [BID], "mapping"),
        ("creat_bid", BID, "did you mean create_bid"),
    ],
)
async def test_wrong_arguments_are_refused_before_connecting(js_server, identity, tool, arguments, words):
    with pytest.raises(InvalidArgumentsError, match=words):
        await AutomorphClient(js_server.url, identity).call_tool(tool, arguments)
    assert js_server.report()["requests"] == []


async def test_tools_listed_seven_to_a_page(js_server, any_client):
    js_server.configure(pageSize=7)
    assert [tool["name"] for tool in await any_client.list_tools()] == list(SCHEMAS)
