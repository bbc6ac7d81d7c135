"""The bash client beside a guard, on other marketplaces, and with input that would lose money."""

import json
import os
import random
import shutil
import sqlite3
from base64 import b32encode
from binascii import crc_hqx
from contextlib import closing
from pathlib import Path

import pytest

from automorph_sdk import InvalidArgumentsError, generate_key_pair
from automorph_sdk.client.addresses import checked_address
from automorph_sdk.client.profile import Profile
from automorph_sdk.guard import Policy
from automorph_sdk.ptlc.address import script_to_address
from automorph_sdk.sandbox import Sandbox
from tests.bash.client import run_client, try_client
from tests.bash.test_interop import batch
from tests.sandbox.wire import Agent, send
from tests.support.cli import AUTOMORPH, automorph, automorph_json

ETHEREUM = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
REQUEST = {"description": "Work", "type": "auction", "max_budget": {"amount": 5000, "chain": "bitcoin"}}
BUDGET = 'allow = ["*"]\n[[budget]]\nunit = "bitcoin"\ntotal = 8000\n'


@pytest.fixture
def sandbox(home, monkeypatch):
    """The home's sandbox, with an agent that bash registered, and no `automorph` on PATH."""
    folders = [folder for folder in os.get_exec_path() if not shutil.which("automorph", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    with Sandbox(home / "sandbox") as sandbox:
        run_client("register", "buyer")
        yield sandbox


def call(tool, **arguments):
    return json.loads(run_client("call", tool, json.dumps(arguments)))


def fails(status, words, *command):
    done = try_client(*(command or ("call", "create_request", json.dumps(REQUEST))))
    assert (done.returncode, done.stdout) == (status, b"") and words in done.stderr.decode(), done.stderr


def posted(sandbox):
    return send(sandbox.url, "search_requests")["count"]


def funded(sandbox, chain="bitcoin"):
    seller, buyer = Agent(sandbox), Profile().describe().agent_id
    terms = {"type": "direct", "selected_provider": seller.id, "max_budget": {"amount": 5000, "chain": chain}}
    request = call("create_request", **REQUEST | terms, fee_excluded=True)
    txid = sandbox.pay(buyer, request["escrowAddress"], 5000, chain)
    call("fund_request", request_id=request["id"], funding_txid=txid)
    return request["id"]


def test_a_halt_stops_writes_but_not_reads_or_refunds(sandbox):
    request_id = funded(sandbox, "pi")
    for scope in ([], ["--profile", "default"]):
        automorph("halt", *scope)
        fails(11, "is halted")
        automorph("resume", *scope)
    call("add_agent_tags", tags=["web"])
    automorph("halt")
    sandbox.advance(seconds=86_400)
    assert call("refund_escrow", request_id=request_id)["status"] == "refunded"
    assert call("search_requests")["count"] == 1


def test_every_other_place_of_a_guard_is_seen(sandbox, monkeypatch):
    profile = Profile()
    (misnamed := profile.directory / "Policy.toml.txt").touch()
    fails(9, "has a policy")
    misnamed.unlink()
    with closing(profile.open_guard()) as guard:
        guard.publish(Policy(block=["create_request"]))
        fails(9, "published policy")
        guard.unpublish()
    with closing(sqlite3.connect(profile.store)) as store, store:  # as version 1 of the store has a halt
        store.execute("INSERT INTO guard_halts VALUES ('', 'why', 0)")
    fails(11, "is halted")
    monkeypatch.setenv("AUTOMORPH_STORE", str(profile.directory / "other.db"))
    fails(9, "AUTOMORPH_STORE")
    assert posted(sandbox) == 0


def test_with_automorph_on_path_a_write_passes_the_guard(sandbox, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(AUTOMORPH).parent), prepend=os.pathsep)
    Profile().policy_path.write_text(BUDGET)
    assert call("create_request", **REQUEST)["escrowAddress"]
    fails(9, "budget")
    assert posted(sandbox) == 1


def test_python_refunds_what_bash_funded_with_no_marketplace(sandbox, dead_url):
    request_id, address = funded(sandbox), call("get_wallets")["wallets"][0]["address"]
    refund = automorph_json("refund", request_id, "--to", address, "--server", dead_url)
    sandbox.advance(144)
    sandbox.broadcast(refund["txHex"])
    assert call("get_escrow_info", request_id=request_id)["status"] == "refunded"


def test_a_refund_leaf_that_is_not_in_the_address_is_not_kept(sandbox):
    request_id = funded(sandbox)
    files = {kind: Profile().directory / f"escrows/{request_id}.{kind}.json" for kind in ("terms", "escrow")}
    genuine = json.loads(files["escrow"].read_text())
    other = genuine["control_block_b"][:-2] + f"{int(genuine['control_block_b'][-2:], 16) ^ 1:02x}"
    changes = [{}, {"control_block_b": other}, {"leaf_b": "51"}, {"amount": 1}]
    files["escrow"].unlink()
    key = Profile().load().identity.private_key
    cases = [
        ["keepEscrow", str(Profile().directory), request_id, genuine | change] for change in changes[::-1]
    ]
    assert batch(cases, key) == [4, 4, 4, None]
    assert json.loads(files["escrow"].read_text()) == genuine


def test_addresses_are_checked_before_signing(sandbox):
    mainnet = script_to_address(b"\x00\x14" + bytes(20), "mainnet")
    for chain, address, words in [
        ("ethereum", ETHEREUM[:-1] + "e", "EIP 55"),
        ("bitcoin", mainnet, "not regtest"),
    ]:
        fails(2, words, "call", "register_wallet", json.dumps({"chain": chain, "address": address}))
    claim = {"request_id": funded(sandbox), "claim_to_address": ETHEREUM}
    fails(2, "not a Bitcoin address", "call", "claim_payment", json.dumps(claim))
    assert call("register_wallet", chain="ethereum", address=f" {ETHEREUM}\n")["address"] == ETHEREUM


def test_both_clients_judge_addresses_alike():
    rng, stellar = random.Random(3), b"\x30" + bytes(range(32))
    scripts = [b"\x00\x14" + rng.randbytes(20), b"\x51\x20" + rng.randbytes(32), b"\x52\x02ab"]
    scripts.append(b"\xa9\x14" + rng.randbytes(20) + b"\x87")
    sound = [
        script_to_address(script, network) for script in scripts for network in ("main", "signet", "regtest")
    ]
    sound += [ETHEREUM, b32encode(stellar + crc_hqx(stellar, 0).to_bytes(2, "little")).decode(), "alice"]

    def variants(text):
        at = rng.randrange(len(text))
        typo = text[:at] + rng.choice("acq27AG") + text[at + 1 :]
        return [text, text.upper(), text.lower(), typo, text[:-1], f" bitcoin:{text}?amount=1"]

    def in_python(*case):
        try:
            return checked_address(*case)
        except InvalidArgumentsError as error:
            return error.exit_code

    places = [("bitcoin", network) for network in ("mainnet", "testnet", "regtest", None)]
    places += [("ethereum", None), ("pi", None), ("dogecoin", None)]
    cases = [(chain, text, network) for each in sound for text in variants(each) for chain, network in places]
    assert batch([["checkedAddress", *case] for case in cases]) == [in_python(*case) for case in cases]


def test_a_mistyped_profile_gets_no_agent(sandbox, home):
    fails(2, "has no agent", "whoami", "--profile", "Prod")
    fails(2, "has no agent", "call", "list_tags", "--profile", "Prod", "--server", sandbox.url)
    assert not (home / "profiles/Prod").exists()
    done = try_client("call", "get_agent", "--profile", "trial", "--server", "sandbox")
    assert done.returncode == 0 and b"play money" in done.stderr


def test_a_last_slash_and_a_rate_limit(sandbox):
    sandbox.switch("rate_limit=3", time_scale=0.01)
    run_client("call", "create_request", json.dumps(REQUEST), "--server", f"{sandbox.url}/")
    sandbox.switch("rate_limit=off", "body_limit=2000")
    fails(3, "too large", "call", "create_request", json.dumps(REQUEST | {"description": "é" * 1000}))
    assert posted(sandbox) == 1


def test_server_public_key_is_a_pin(sandbox, monkeypatch):
    monkeypatch.setenv("SERVER_PUBLIC_KEY", generate_key_pair()["publicKey"])
    fails(5, "SERVER_PUBLIC_KEY")
    fails(5, "SERVER_PUBLIC_KEY", "register", "new", "--profile", "new")
    monkeypatch.setenv("SERVER_PUBLIC_KEY", send(sandbox.url, "get_about")["hmacServerKey"].upper())
    assert call("create_request", **REQUEST)["id"]


def test_an_encrypted_key_is_named(sandbox):
    Profile().encrypt_key("correct horse")
    fails(2, "key is encrypted")


def test_registration_names_its_chain_and_leaves_a_margin(sandbox):
    sandbox.switch("fee_chain_required", "rising_fee")
    register = ("register", "new", "--profile", "new")
    fails(3, "Pay 525", *register)
    txid = sandbox.faucet(send(sandbox.url, "get_about")["bitcoinFeeAddress"], 525)
    run_client(*register, "--fee-txid", txid)
