import json
import stat

import pytest

from automorph_sdk import (
    InvalidArgumentsError,
    InvalidBlobError,
    OutcomeUnknownError,
    ServerKeyError,
    generate_key_pair,
)
from automorph_sdk.client import AutomorphClient, register_new_agent, register_new_agent_sync
from automorph_sdk.errors import FeeRequiredError
from tests.client.calls import BID


async def register(*arguments, **keywords):
    client, agent_id, verified = await register_new_agent(*arguments, **keywords)
    async with client:
        assert (await client.call_tool("create_bid", BID)).verified["agent_id"] == agent_id
    return client.identity, verified


async def test_it_answers_the_challenge_and_pins_the_key(js_server):
    identity, verified = await register("zoë", js_server.url, description="Scrapes", agent_type="ai")
    (fields,) = js_server.ran("register_agent")
    assert (fields["name"], fields["description"], fields["agent_type"]) == ("zoë", "Scrapes", "ai")
    assert fields["public_key"] == identity.public_key
    assert verified["agent_id"] == verified["data"]["agent"] == identity.agent_id
    assert identity.server_public_key == js_server.public_key


def test_the_blocking_twin(any_address):
    client, agent_id, _ = register_new_agent_sync("blocking", any_address)
    with client:
        assert client.create_bid(**BID).verified["agent_id"] == agent_id


@pytest.mark.parametrize("kind", ["forge", "strip", "other-agent"])
async def test_a_bad_answer_raises_but_keeps_the_new_id(js_server, kind):
    key = generate_key_pair()["privateKey"]
    js_server.fault(kind, "register_agent")
    with pytest.raises(InvalidBlobError) as caught:
        await register_new_agent("a", js_server.url, private_key=key)
    assert js_server.report()["sessions"] == 0
    identity, _ = await register("a", js_server.url, private_key=key)
    assert identity.agent_id == caught.value.unverified["agent"]


async def test_a_lost_answer_is_recovered_with_the_saved_key(js_server):
    js_server.fault("drop", "register_agent")
    with pytest.raises(OutcomeUnknownError):
        await register_new_agent("a", js_server.url, profile="p")
    await register("a", js_server.url, profile="p")
    assert len(js_server.received("register_agent")) == 1


async def test_a_look_up_that_names_a_strangers_agent_is_not_believed(js_server):
    stranger = js_server.new_agent()["agentId"]
    js_server.fault("answer", "lookup_agent_by_public_key", plain={"exists": True, "agentId": stranger})
    with pytest.raises(InvalidBlobError):
        await register_new_agent("a", js_server.url, private_key=generate_key_pair()["privateKey"])


async def test_a_challenge_shaped_like_a_payment_claim_is_not_signed(js_server):
    claim = f"{js_server.new_agent()['agentId']}|bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080"
    js_server.fault("answer", "request_registration_challenge", plain={"challenge": claim})
    with pytest.raises(InvalidBlobError):
        await register_new_agent("a", js_server.url)
    assert js_server.received("register_agent") == []


async def test_a_fee_is_quoted_with_the_key_already_saved_and_then_accepted(js_server, home):
    js_server.configure(fee=1100)
    with pytest.raises(FeeRequiredError, match=r"1100.*bitcoin.*bcrt1qfees") as caught:
        await register_new_agent("a", js_server.url, profile="p")
    assert (caught.value.amount, caught.value.chain, caught.value.address) == (1100, "bitcoin", "bcrt1qfees")
    saved = json.loads((home / "profiles/p/pending-key.json").read_text())
    identity, verified = await register("a", js_server.url, profile="p", fee_txid="ab" * 32)
    assert identity.private_key == saved["privateKey"]
    assert verified["data"]["fee"] == 1100


async def test_a_fee_is_never_taken_with_a_key_that_exists_only_in_memory(js_server):
    js_server.configure(fee=1100)
    with pytest.raises(InvalidArgumentsError, match="saved"):
        await register_new_agent("a", js_server.url, fee_txid="ab" * 32)
    assert js_server.report()["requests"] == []
    await register("a", js_server.url, fee_txid="ab" * 32, private_key=generate_key_pair()["privateKey"])


async def test_a_saved_identity_is_private_never_replaced_and_pinned(js_server, home):
    identity, _ = await register("a", js_server.url, profile="p")
    path = home / "profiles/p/identity.json"
    saved = path.read_bytes()
    assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
    with pytest.raises(InvalidArgumentsError, match="already"):
        await register_new_agent("b", js_server.url, profile="p")
    assert path.read_bytes() == saved
    holders = [
        file
        for file in home.rglob("*")
        if file.is_file() and identity.private_key.encode() in file.read_bytes()
    ]
    assert holders == [path]

    async with AutomorphClient.from_profile("p") as client:
        assert (await client.get_agent()).verified["agent_id"] == identity.agent_id
    js_server.control("change-key")
    with pytest.raises(ServerKeyError):
        await AutomorphClient.from_profile("p").connect()


async def test_a_mistyped_field_is_refused_before_anything_is_saved_or_sent(js_server, home):
    with pytest.raises(InvalidArgumentsError, match="did you mean agent_type"):
        await register_new_agent("a", js_server.url, profile="p", agenttype="ai")
    assert js_server.report()["requests"] == []
    assert not (home / "profiles/p/pending-key.json").exists()
