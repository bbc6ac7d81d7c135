"""A job's refund needs no write to the store."""

from contextlib import contextmanager

import pytest

from automorph_sdk import StoreError
from automorph_sdk.guard import Guard
from automorph_sdk.jobs import Job, hire, retries
from automorph_sdk.ptlc import payout_address
from tests.jobs.support import PRICE
from tests.support.stores import postgres_server


@pytest.fixture
async def buyer(world):
    guard = world.enter_context(Guard(store=postgres_server().new_store_url()))
    return world.twin(await world.agent("buyer"), guard=guard)


@contextmanager
def outage():
    postgres_server().stop()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(retries, "PATIENCE_SECONDS", 0)
            yield
    finally:
        postgres_server().start()


async def test_a_refund_goes_on_and_the_job_and_journal_catch_up(world, buyer):
    await world.seller()
    job, released = [await hire(buyer, task, budget=PRICE, window=0, check=lambda _: False) for task in "ab"]
    await (await Job.load(buyer, released.id)).release()
    stranger = payout_address((await world.agent("stranger")).identity.public_key, "regtest")
    world.sandbox.advance(144)
    before = world.gain(buyer)
    with outage():
        for refused in (lambda: job.refund(stranger), released.refund):
            with pytest.raises(StoreError):
                await refused()
        assert world.gain(buyer) == before
        outcome = await job.refund()
        assert PRICE - 1000 < world.gain(buyer) - before < PRICE

    assert (await job.run()).state == "refunded"
    journal = buyer.guard.journal
    await journal.store.call(journal.flush)
    assert journal.search(f"refund {outcome.txid}", kind="intent").entries
