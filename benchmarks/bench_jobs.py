"""Whole jobs on the sandbox. Buyer, seller and sandbox are three processes, each with its state on disk."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
from harness import Case, ours, peer
from market import PRICE, fresh_home, market, task_text

AUTOMORPH = str(Path(sys.executable).with_name("automorph"))
#: The peer has no events to wait for. After this pause its first look finds the bid, or the result.
PEER_PAUSE_SECONDS = 0.04


async def whole_jobs(url, at_once=1, repeats=1):
    """From posting to the release, with no bidding window, under a profile's guard and store."""
    from automorph_sdk import hire, register_new_agent

    async def job():
        task = task_text(repeats)
        done = await hire(client, task, budget=2000, window=0, check=lambda text: text == task * repeats)
        assert done.state == "released"

    client, _, _ = await register_new_agent("buyer", url, profile=f"buyer{os.getpid()}")
    async with client:
        yield lambda: asyncio.gather(*(job() for _ in range(at_once)))


def blocking_job(url):
    from automorph_sdk import hire_sync, register_new_agent_sync

    client, _, _ = register_new_agent_sync("buyer", url, profile=f"buyer{os.getpid()}")
    with client:
        yield lambda: hire_sync(client, task_text(), budget=2000, window=0, check=bool)


async def peer_job(url, agent, durable):
    """The fewest calls that buy a result with the published client. If `durable`, each is a DBOS step."""
    import httpx
    from automorph_sdk.ecies import decrypt_with_private_key
    from mcp import ClientSession
    from mcp.client.streamable_http import streamable_http_client

    from automorph_sdk.client import AutomorphClient

    async def call(tool, **arguments):
        answer = await client.call_tool(tool, {"agent": agent["agentId"], **arguments})
        assert not answer["isError"], answer
        return answer["verified"]["data"] if answer.get("verified") else answer["structuredContent"]

    async def pay(to, amount):
        order = {"action": "pay", "payer": agent["agentId"], "to": to, "amount": amount}
        order |= {"chain": "bitcoin", "key": None}
        return (await wallet.post(url.replace("/api/mcp", "/api/sandbox"), json=order)).json()["result"]

    async def wait_for(tool, field, request_id):
        while True:
            await asyncio.sleep(PEER_PAUSE_SECONDS)
            for row in (await call(tool, request_id=request_id))[field]:
                if field == "bids" or row["status"] == "complete":
                    return row

    async def job():
        budget = {"amount": 2000, "chain": "bitcoin"}
        request = await call("create_request", description=task_text(), type="auction", max_budget=budget)
        bid = await wait_for("get_bids_by_request", "bids", request["id"])
        await call("update_bid_status", bid_id=bid["id"], status="accepted")
        assert (await call("get_bid", bid_id=bid["id"]))["amount"] == PRICE
        txids = {
            "bid_fee_txid": await pay(fee_address, 1000),
            "funding_txid": await pay(request["escrowAddress"], PRICE),
        }
        await call("fund_request", request_id=request["id"], **txids)
        await call("get_escrow_info", request_id=request["id"])
        result = await wait_for("get_results_by_request", "results", request["id"])
        assert (
            json.loads(base64.b64decode(decrypt_with_private_key(agent["privateKey"], result["results"])))
            == task_text()
        )
        await call("release_escrow", request_id=request["id"])

    with tempfile.TemporaryDirectory() as folder:
        if durable:
            from dbos import DBOS

            database = f"sqlite:///{folder}/dbos.sqlite"
            DBOS(config={"name": "buyer", "system_database_url": database, "log_level": "ERROR"})
            call, pay, job = DBOS.step()(call), DBOS.step()(pay), DBOS.workflow()(job)
            DBOS.launch()
        async with (
            streamable_http_client(url) as (read, write, *_),
            ClientSession(read, write) as session,
            httpx.AsyncClient(trust_env=False) as wallet,
        ):
            await session.initialize()
            client = AutomorphClient(agent["agentId"], agent["privateKey"], agent["publicKey"], session)
            client.init_with_server_key(agent["serverPublicKey"])
            fee_address = (await call("get_about"))["bitcoinFeeAddress"]
            yield job
        if durable:
            DBOS.destroy()


def new_agent(url):
    from automorph_sdk import register_new_agent_sync

    client, agent_id, _ = register_new_agent_sync("peer", url)
    with client:
        keys = client.identity
        return {
            "agentId": agent_id,
            "privateKey": keys.private_key,
            "publicKey": keys.public_key,
            "serverPublicKey": keys.server_public_key,
        }


def first_command():
    def work():
        with fresh_home():
            words = [AUTOMORPH, "hire", "Count these words.", "--budget", "50000", "--yes"]
            subprocess.run(words, check=True, capture_output=True)

    yield work


def cases():
    with market() as url:
        rivals = [
            (peer(peer_job, url, new_agent(url), True, name="automorph-sdk 0.1.0 on DBOS"), 4),
            (peer(peer_job, url, new_agent(url), False), 1),
        ]
        yield Case("a guarded, durable job: the buyer", ours(whole_jobs, url), rivals, turns=15)
        yield Case("a whole job", ours(whole_jobs, url), clock="wall", under=0.25)
        yield Case("a whole job, blocking", ours(blocking_job, url), clock="wall", under=0.25)
        yield Case(
            "a whole job, with a 1 MB result", ours(whole_jobs, url, 1, 10_000), clock="wall", under=0.25
        )
        yield Case("200 jobs at once", ours(whole_jobs, url, 200), clock="wall", turns=1)
    yield Case("`automorph hire` on a fresh home", ours(first_command), clock="wall", under=10, turns=3)


if __name__ == "__main__":
    harness.main(cases)
