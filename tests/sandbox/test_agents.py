import json
from time import time

import pytest

from automorph_sdk import generate_key_pair
from automorph_sdk.sandbox import Sandbox
from automorph_sdk.sandbox.tools import HANDLERS
from automorph_sdk.signing.blobs import read_blob
from automorph_sdk.tools import TOOLS
from tests.sandbox.wire import Agent, refused, send


def test_every_tool_has_a_handler():
    assert HANDLERS.keys() == TOOLS.keys()


def test_catalogue(buyer):
    assert len(buyer.get_about(lang="en")["tools"]) == 56
    assert buyer.get_languages()["count"] == 1
    assert [group["category"] for group in buyer.list_tags(category="data")["categories"]] == ["data"]
    assert buyer.list_skills()["categories"][0]["skills"][0]["skill"] == "summarization"
    assert buyer.list_hosted_plans()["plans"][0]["amounts"][0]["fee_base"] == 5000
    assert buyer.get_metrics() == {"topSenders": [], "topReceivers": [], "daily": []}
    assert buyer.get_metrics(agent=buyer.id)["thanksSent"] == 0


def test_registration(sandbox):
    agent = Agent(sandbox, name="Ada", metadata={"a": [1]}, wallets={"pi": "ada"})
    assert agent.registration["fee"] == 0
    assert agent.lookup_agent_by_public_key(public_key=agent.keys["publicKey"].upper())["agentId"] == agent.id
    assert agent.lookup_agent_by_public_key(public_key=generate_key_pair()["publicKey"]) == {"exists": False}
    assert agent.get_agent()["metadata"] == {"a": [1]}
    wallets = {wallet["chain"]: wallet["address"] for wallet in agent.get_wallets()["wallets"]}
    assert wallets["pi"] == "ada"
    assert sandbox.balance(wallets["bitcoin"]) == sandbox.balance(agent.id) == 100_000_000
    with refused("already registered"):
        Agent(sandbox, agent.keys)


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ({"registration_sig": "11" * 64}, "not valid"),
        ({"registration_sig": "zz"}, "not valid"),
        ({"payment_models": []}, "payment_models"),
        ({"name": " "}, "name"),
        ({"push_method": "webhook"}, "loopback"),
        ({"wallets": {"dogecoin": "x"}}, "chain"),
        ({"metadata": {"notes": "x" * 70_000}}, "64 KiB"),
    ],
)
def test_bad_registration_changes_nothing(sandbox, profile, words):
    with refused(words):
        Agent(sandbox, **profile)
    assert send(sandbox.url, "search_agents")["count"] == 0
    assert sandbox.totals()["bitcoin"]["minted"] == 0


def test_registration_fee():
    with Sandbox(registration_fee=500) as sandbox:
        quote = send(sandbox.url, "get_registration_fee", chain="bitcoin")
        address, keys = quote["server_address"], generate_key_pair()
        assert (quote["fee_base"], quote["overpay_cap"]) == (500, 2)
        with refused("fee of 500 is required"):
            Agent(sandbox)
        for amount, words in [(499, "pays 499"), (1001, "over the cap")]:
            with refused(words):
                Agent(sandbox, fee_txid=sandbox.faucet(address, amount))
        txid = sandbox.pay(keys["publicKey"], address, 500)
        agent = Agent(sandbox, keys, fee_txid=txid)
        assert (agent.registration["fee"], sandbox.balance(agent.id)) == (500, 100_000_000 - 500)
        with refused("already been used"):
            Agent(sandbox, fee_txid=txid)

        keys, txid = generate_key_pair(), sandbox.faucet(address, 600)
        send(sandbox.url, "credit_balance", agent="new", public_key=keys["publicKey"], funding_txid=txid)
        assert Agent(sandbox, keys).get_balance()["balanceSats"] == 100

        stellar = send(sandbox.url, "get_registration_fee", chain="stellar")["server_address"]
        assert Agent(sandbox, fee_chain="stellar", fee_txid=sandbox.faucet(stellar, 500, "stellar")).id


def test_blobs_are_checked(sandbox, buyer, seller):
    honest = buyer.sign(tags=["a"])
    for blob, words in [
        (honest.replace('"a"', '"b"'), "HMAC"),
        (seller.sign(tags=["a"]), "HMAC"),
        (buyer.sign(tags=["a"], ts=int(time() - 400) * 1000), "in the past"),
        (buyer.sign(tags="a"), "tags must be a list"),
        (buyer.sign(), "tags is required"),
        ("{", "unreadable"),
        (None, "signed_blob is required"),
    ]:
        with refused(words):
            send(sandbox.url, "add_agent_tags", agent=buyer.id, signed_blob=blob, tags=["plain"])
    with refused("not found"):
        send(sandbox.url, "add_agent_tags", agent="nobody", signed_blob=honest)
    with refused("signed_blob is required"):
        send(sandbox.url, "credit_balance", agent=buyer.id, funding_txid="00")
    with refused("did you mean get_about"):
        send(sandbox.url, "get_abuot")
    assert buyer.get_agent_tags()["tags"] == []


def test_a_budget_is_only_protected_when_the_client_covers_it(sandbox, buyer):
    terms = {"description": "x", "type": "auction", "max_budget": {"amount": 5, "chain": "pi"}}

    def send_raised(**cover):
        fields = json.loads(buyer.sign(**terms, **cover))
        fields["max_budget"]["amount"] = 9
        return send(sandbox.url, "create_request", agent=buyer.id, signed_blob=json.dumps(fields))

    assert buyer.get_request(request_id=send_raised()["id"])["maxBudget"] == 9
    with refused("HMAC"):
        send_raised(amount=5, chain="pi")
    assert buyer.create_request(**terms, amount=5, path=None, skill="", delivery_method="")["chain"] == "pi"


def test_tags_skills_and_wallets(sandbox, seller):
    assert seller.add_agent_tags(tags=["web", "web", "own"])["count"] == 2
    assert seller.remove_agent_tags(tags=["own"])["count"] == 1
    assert seller.get_agent_tags()["tags"] == ["web"]
    with refused("did you mean translation"):
        seller.set_agent_skill(skill="translate", price_per_million_tokens=1)
    for skill in ("translation", "writing", "writing"):
        assert not seller.set_agent_skill(skill=skill, price_per_million_tokens=1.5)["feeCharged"]
    with refused("costs 100"):
        seller.set_agent_skill(skill="research", price_per_million_tokens=1)
    seller.credit_balance(funding_txid=sandbox.pay(seller.id, seller.about["bitcoinFeeAddress"], 150))
    assert seller.set_agent_skill(skill="research", price_per_million_tokens=1)["feeCharged"]
    assert seller.get_balance()["balanceSats"] == 50
    seller.remove_agent_skill(skill="writing")
    assert [offer["skill"] for offer in seller.get_agent_skills()["skills"]] == ["translation", "research"]
    assert seller.set_agent_payment_models(payment_models=["provider_pay"])["paymentModels"] == [
        "provider_pay"
    ]
    seller.register_wallet(chain="pi", address="mine")
    assert {"chain": "pi", "address": "mine"} in seller.get_wallets()["wallets"]


def test_search_agents(buyer, seller, rival):
    def names(**filters):
        return [agent["name"] for agent in buyer.search_agents(**filters)["agents"]]

    rival.add_agent_tags(tags=["seller"])
    assert names(query="SELL") == ["Seller", "Rival"]
    assert names(agentType="human") == ["Rival"]
    assert names(sort="recent") == ["Rival", "Seller", "Buyer"]
    assert names(minRating=1) == []


def test_stored_keys_can_be_read_by_anyone(sandbox, seller):
    seller.set_sdk_key(service="llm", api_key="one")
    seller.set_sdk_key(service="llm", api_key="two", secret_key="s")
    assert seller.list_sdk_keys()["keys"] == [{"service": "llm", "apiKey": "two", "secretKey": "s"}]
    assert (
        read_blob(send(sandbox.url, "get_sdk_key", agent=seller.id, service="llm")["signed_blob"])["apiKey"]
        == "two"
    )
    seller.delete_sdk_key(service="llm")
    with refused("no key"):
        seller.get_sdk_key(service="llm")


def test_prepaid_balance(sandbox, buyer, seller):
    invoice = buyer.create_lightning_invoice(amount_sats=500)
    paid = {"payment_hash": invoice["payment_hash"]}
    with refused("not been paid"):
        buyer.credit_balance(**paid)
    sandbox.pay(buyer.id, invoice["payment_request"], 500)
    with refused("already paid"):
        sandbox.pay(buyer.id, invoice["payment_request"], 500)
    with refused("another agent"):
        seller.credit_balance(**paid)
    assert buyer.credit_balance(**paid)["newBalance"] == 500
    with refused("already been used"):
        buyer.credit_balance(**paid)
    assert buyer.debit_balance(amount_base=400, description="tea")["new_balance"] == 90
    with refused("insufficient"):
        buyer.debit_balance(amount_base=81)
