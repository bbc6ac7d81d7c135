"""One large private job, through kills of each side. Then every place is searched for its secrets."""

import hashlib
import json
import random
import signal
import sqlite3
from base64 import b64decode, b64encode
from contextlib import closing

import pytest

from automorph_sdk import InvalidBlobError
from automorph_sdk.jobs import Job
from automorph_sdk.sandbox import Sandbox
from tests.exchange import parties
from tests.exchange.other_client import http
from tests.exchange.support import SECRET, other_seller, stored
from tests.jobs.parties import Flow, Party, kill, start
from tests.jobs.support import FEE, PAYOUT, PRICE, World, call, results
from tests.support.waiting import until

NAME, INPUT = "takeover-of-acme.bin", "codename bluebird"
TEXTS = (NAME, INPUT, parties.RESULT_NAME, parties.RESULT_VALUE, parties.PROGRESS, "AGE-SECRET-KEY")
SECRETS = [SECRET, parties.RESULT_BYTES, *map(str.encode, TEXTS)]


def secrets_in(data):
    """In clear, or in base64 at any of its three alignments."""
    return [
        secret
        for secret in SECRETS
        if secret in data or any(b64encode(secret[skip:])[:-4] in data for skip in range(3))
    ]


def database_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*") if file.is_file())


def journal_bytes(path):
    with closing(sqlite3.connect(path)) as database:
        tables = database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'journal%'"
        )
        return repr(
            [database.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables.fetchall()]
        ).encode()


async def killed(process):
    await until(lambda: process.exitcode is not None, seconds=120)
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.timeout(600)
async def test_100_mb_each_way_through_kills_and_nothing_private_is_left(tmp_path):
    expected, chunk = hashlib.sha256(parties.RESULT_BYTES), SECRET + random.Random(0).randbytes(10**6)
    with (document := tmp_path / NAME).open("wb") as file:
        for number in range(100):
            file.write(piece := bytes([number]) + chunk)
            expected.update(piece)

    with Sandbox(tmp_path / "market") as sandbox:
        async with World(sandbox) as world:
            buyer, seller, loser = [await world.agent(name) for name in ("buyer", "seller", "loser")]
            buying, selling = (
                Party(sandbox.url, each.identity, tmp_path / f"{each.agent_id}.db", Flow())
                for each in (buyer, seller)
            )

            def run(target, *arguments):
                world.push_async_callback(kill, process := start(target, *arguments))
                return process

            first_seller = run(parties.seller_process, selling, tmp_path / "seller", True)
            client = await world.enter_async_context(buying.client())
            job = await Job.create(
                client, "Judge it", budget=2 * PRICE, window=0, files=[document], input=INPUT
            )
            document.unlink()
            await job.post()
            losing = await other_seller(loser, job)
            await call(
                loser, "create_bid", request_id=job.request_id, amount=PRICE + 1, message=losing.stamp("bid")
            )

            async def both_have_bid():
                return len(await job.gather(wait=0)) == 2

            await until(both_have_bid, seconds=120)
            await killed(run(parties.buyer_process, buying, tmp_path / "host 1", job.id, "funded"))
            assert len(stored(world)) == 1
            second_buyer = run(parties.buyer_process, buying, tmp_path / "host 2", job.id, "downloaded")
            await killed(first_seller)
            run(parties.seller_process, selling, tmp_path / "seller", False)
            await killed(second_buyer)
            await job.run()
            assert job.result_signed and job.result == {
                "finding": parties.RESULT_VALUE,
                "for": INPUT,
                "file": job.files[0],
            }
            with job.files[0].open("rb") as file:
                assert hashlib.file_digest(file, "sha256").digest() == expected.digest()

            assert len(stored(world)) == 3
            assert [secrets_in(path.read_bytes()[: 3 * 10**6]) for path in stored(world)] == [[]] * 3
            with pytest.raises(InvalidBlobError):
                loser.identity.signer.decrypt(json.loads(public := http(losing.listing["link"]))["sealed"])
            public += json.dumps(await call(loser, "search_requests", query=job.request_id)).encode()
            # The marketplace encrypts results itself, so what it was sent counts too.
            (result,) = await results(loser, job.request_id)
            public += b64decode(buyer.identity.signer.decrypt(result["results"]))
            assert secrets_in(public) == []

            await job.release()
            assert (stored(world), world.gain(buyer), world.gain(seller)) == ([], -PRICE - FEE, PAYOUT)
            await until(lambda: not list((tmp_path / "seller/tmp").rglob("*.bin")))

    assert secrets_in(database_bytes(buying.store))  # the search can find: the buyer keeps its result
    for data in (
        database_bytes(tmp_path / "market/marketplace.db"),
        database_bytes(selling.store),
        journal_bytes(buying.store),
    ):
        assert job.request_id.encode() in data and secrets_in(data) == []
