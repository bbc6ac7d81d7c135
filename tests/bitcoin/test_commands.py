"""`automorph wallet` and `automorph accounts`, on a real node."""

import asyncio
import csv
import io
import re
import ssl
from urllib.parse import urlsplit

import pytest
import trustme
from mcp import Client, StdioServerParameters

from automorph_sdk.client import register_new_agent_sync
from automorph_sdk.client.profile import Profile
from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.ptlc.payout import key_scripts
from automorph_sdk.sandbox import Sandbox
from tests.bitcoin.market import PRICE
from tests.bitcoin.support import (
    assert_accounts_match_the_chain,
    drop_broadcasts,
    funded_wallet,
    pretend_mainnet,
)
from tests.support.bitcoin import new_address
from tests.support.cli import at_terminal, automorph, automorph_json, host_entry, run, typed
from tests.support.streams import copy


def setup(node, verb="create", network="regtest"):
    return ["wallet", verb, "--network", network, "--node", node.esplora_url]


def test_create_deposit_send_and_restore(node, home):
    assert "needs a new passphrase" in automorph(*setup(node), code=2).stderr
    made = automorph_json(*setup(node), AUTOMORPH_PASSPHRASE="right")
    assert automorph("wallet", "address").stdout == f"{made['address']}\n"
    node.deposit(made["address"], 80_000)
    send = ["wallet", "send", 30_000, "--to", to := new_address()]
    assert "passphrase is wrong" in automorph(*send, code=2, AUTOMORPH_PASSPHRASE="wrong").stderr
    sent = automorph_json(*send, AUTOMORPH_PASSPHRASE="right")
    assert node.mempool() == [sent["txid"]]
    assert "on their way" in automorph(*send, code=2).stderr
    node.mine()
    left = 50_000 - sent["miner_fee"]
    assert node.received(to) == [30_000]
    assert automorph_json("wallet", "balance") == {"confirmed": left, "pending": 0, "network": "regtest"}

    listed = list(csv.DictReader(io.StringIO(automorph("accounts", "--csv").stdout)))
    assert [(row["kind"], int(row["amount"])) for row in listed] == [
        ("deposit", 80_000),
        ("send", -30_000),
        ("miner_fee", -sent["miner_fee"]),
    ]
    assert automorph_json("accounts", "--until", "2001-01-01") == []
    assert f"Total: {left:,} sats" in automorph("accounts", "--since", listed[0]["time"][:10]).stdout

    restore = [*setup(node, "restore"), "--no-passphrase", "--profile", "copy"]
    assert "it has 2 words" in automorph(*restore, stdin="two words", code=2).stderr
    assert automorph_json(*restore, stdin=made["mnemonic"].upper() + "\r\n")["confirmed"] == left


def test_send_passes_the_guard_and_survives_a_lost_broadcast(node, home):
    wallet, to = funded_wallet(node, 80_000), new_address()
    (home / "profiles/default/policy.toml").write_text('[[budget]]\nunit = "bitcoin"\ntotal = 20_000\n')
    automorph("wallet", "send", 19_900, "--to", to, code=9)
    assert (
        "for mainnet"
        in automorph(
            "wallet", "send", 1000, "--to", "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4", code=8
        ).stderr
    )
    drop_broadcasts(node)
    assert "Do not pay again" in automorph("wallet", "send", 10_000, "--to", to, code=7).stderr
    node.esplora.reset()
    (first,) = automorph_json("wallet", "bump")
    node.mine(3, only=[])
    (second,) = automorph_json("wallet", "bump")
    assert node.mempool() == [second["txid"]] and second["miner_fee"] > first["miner_fee"]
    with Profile().open_guard() as guard:
        assert guard.budgets.status()[0].spent_total == 10_000 + second["miner_fee"]
        guard.halt()
    automorph("wallet", "send", 1000, "--to", to, code=11)
    assert sum(wallet.balance()) == 70_000 - second["miner_fee"]


def test_a_sweep_takes_every_address_type_and_can_be_bumped(node):
    funded_wallet(node)  # The node's own estimate depends on which tests ran before.
    with Sandbox(node=node.esplora_url) as sandbox:
        client, _, _ = register_new_agent_sync("seller", sandbox.url, profile="default")
        client.close()
        addresses = [
            script_to_address(s, "regtest") for s in key_scripts(client.identity.public_key).values()
        ]
        sweep = ["wallet", "sweep", "--to", cold := new_address()]
        assert "holds no confirmed" in automorph(*sweep, code=2).stderr
        for address in addresses:
            node.send(address, 20_000)
        node.mine()
        first = automorph_json(*sweep)
        entry = node.rpc("getmempoolentry", first["txid"])
        assert 2 <= first["miner_fee"] / entry["vsize"] < 2.03
        second = automorph_json(*sweep, "--fee-rate", 5)
        node.mine()
        assert node.received(cold) == [second["amount"]] == [100_000 - second["miner_fee"]]
        rows = automorph_json("accounts")
        report = automorph("doctor").stdout
        assert "0 sats on regtest" in report and "a test chain's coins" in report
        assert automorph_json("whoami")["play_money"] is False
        node.esplora.tamper = lambda *_: (503, "")
        assert "FAILED  wallet" in automorph("doctor", code=6).stdout
    assert sum(row["amount"] for row in rows) == node.held(*addresses) == 0
    assert [row["txid"] for row in rows if row["kind"] == "sweep"] == [second["txid"]]


def test_mainnet_offers_a_budget_and_shows_a_code(node, home):
    pretend_mainnet(node)
    words = [*setup(node, network="mainnet"), "--no-passphrase"]
    code, screen = at_terminal(words, ("daily budget now?", "y"), ("Sats a day", "70000"))
    assert code == 0 and "Write these words down" in screen
    with Profile().open_guard() as guard:
        assert guard.budgets.status()[0].per_day == 70_000
    assert "█" in at_terminal(["wallet", "address"])[1]
    assert automorph_json("wallet", "set", "--max-fee-rate", 90)["confirmations"] == 3


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["wallet", "balance"], 2, "has no wallet"),
        (["wallet", "create", "--network", "mainet", "--node", "DEAD"], 8, "not 'mainet'"),
        (["wallet", "create", "--network", "signet", "--node", "DEAD"], 6, "cannot be reached"),
        (["accounts", "--since", "31/01/2027"], 2, "write a date as"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(home, dead_url, words, code, cause):
    assert cause in automorph(*(word.replace("DEAD", dead_url) for word in words), code=code).stderr
    assert not list(home.glob("profiles/*/wallet.json"))


async def test_a_server_behind_tls_needs_a_certificate_that_is_trusted(node, node_url, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "authority.pem"))
    plain = urlsplit(node_url)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", plain.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        scheme = {"tcp": "ssl", "http": "https"}[plain.scheme]
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}{plain.path}"
        create = ("wallet", "create", "--network", "regtest", "--node", url, "--no-passphrase")
        assert "certificate verify failed" in (await run(*create, code=6)).stderr
        await run(*create, SSL_CERT_FILE=trusted)


async def test_a_terminal_and_the_gateway_pay_from_the_profiles_wallet(node, market):
    _, wallet = await market.agent("default", 500_000)
    seller = await market.seller()
    terms = {"task": "a task", "budget": PRICE, "provider": seller.agent_id}
    hire = ("hire", "a task", "--budget", str(PRICE), "--provider", seller.agent_id)
    with node.mining(0.2):
        assert (await typed(hire, ("about 616 for miners", "y"), ("Release 20,000", "y")))[0] == 0
        async with Client(StdioServerParameters(**await asyncio.to_thread(host_entry))) as model:
            asked = (await model.call_tool("hire", terms)).structured_content
            assert re.search(r"fees +1,?616", (await run("approvals", "show", asked["approval_id"])).stdout)
            await run("approvals", "approve", asked["approval_id"])
            job = (await model.call_tool("hire", terms)).structured_content
    assert job["result"] == {"untrusted": "A TASK"}
    await market.mine()
    await asyncio.to_thread(assert_accounts_match_the_chain, node, wallet)
    assert wallet.balance().confirmed == 500_000 - 2 * (PRICE + 1000 + 616)
