"""One ledger row for each payment, which the job, the budget and the accounts all read."""

import pytest

from automorph_sdk import HaltedError, InvalidArgumentsError, JobError, Worker
from automorph_sdk.errors import ConnectionFailedError, StoreError
from automorph_sdk.guard import Guard
from automorph_sdk.jobs import Job, JobStore, SandboxWallet, failures, handle, hire
from automorph_sdk.jobs.reputation import SellerRecords
from automorph_sdk.ledger.ledger import Ledger
from automorph_sdk.ledger.rows import rows_where
from automorph_sdk.money import Accounts
from automorph_sdk.ptlc import payout_address
from automorph_sdk.signing.keys import generate_key_pair
from automorph_sdk.store import Transaction
from tests.jobs.support import FEE, PRICE, PlainWallet, accept, bid_and_choose, spent, steps
from tests.jobs.test_payments import FlakyWallet
from tests.support.waiting import until


async def test_a_job_takes_eight_commits_and_leaves_a_row_for_each_payment(
    world, buyer, store_url, monkeypatch
):
    await world.seller()
    guard = world.enter_context(Guard(store=store_url))
    client, commits, end = world.twin(buyer, guard=guard), [], Transaction._end
    await hire(client, "the first job creates the tables", budget=50_000, window=0, check=accept)
    # Time alone adds commits: a heartbeat, a slow check, or a backlog that has waited a second.
    monkeypatch.setattr(handle, "_BRIEF_SECONDS", 60)
    monkeypatch.setattr(guard.store, "flush", lambda: None)
    monkeypatch.setattr("automorph_sdk.jobs.lease.Leases._report", lambda _: None)
    monkeypatch.setattr(
        Transaction, "_end", lambda tx, commit: (commits.append(tx._link.database), end(tx, commit))
    )
    job = await hire(client, "a task", budget=50_000, window=0, check=accept)
    assert commits.count(guard.store._database) == 8
    rows = rows_where(guard.store, "run = ?", job.id)
    assert {(row.purpose, row.amount, row.state) for row in rows} == {
        ("bid fee", FEE, "posted"),
        ("escrow", PRICE, "posted"),
    }
    assert sorted(row.amount for row in Accounts(guard.store).rows(job=job.id)) == [-PRICE, -FEE]
    assert (JobStore(guard.store).get(job.id).fee, spent(client)) == (FEE, 2 * (PRICE + FEE))


@pytest.mark.parametrize("number", range(1, 9))
async def test_any_commit_of_a_job_may_land_without_its_answer(world, buyer, store_url, number, monkeypatch):
    await world.seller()
    guard = world.enter_context(Guard(store=store_url))
    client, wallet, jobs = world.twin(buyer, guard=guard), PlainWallet(world.sandbox), JobStore(guard.store)
    run, exchange, commits, marks = Transaction._run, client._exchange, [], []

    def lose_the_answer(tx, sql, params, fetch=False):
        result = run(tx, sql, params, fetch)
        if tx._link.database is guard.store._database:
            if sql.startswith(("INSERT INTO job_documents", "UPDATE job_documents")):
                tx.attachments["saves the job"] = True
            elif sql == "COMMIT" and "saves the job" in tx.attachments:
                commits.append(sql)
                if len(commits) == number:
                    raise tx._link.failure(OSError("the connection was lost"))
        return result

    async def compare_marks(tool, arguments, *rest):
        if tool.name == "create_request":
            marks.append((jobs.list()[0].request["bid_end_date"], arguments["bid_end_date"]))
        return await exchange(tool, arguments, *rest)

    monkeypatch.setattr(Transaction, "_run", lose_the_answer)
    monkeypatch.setattr(client, "_exchange", compare_marks)
    job = await hire(client, "a task", budget=PRICE, window=0, check=accept, wallet=wallet)
    guard.store.flush()
    assert len(commits) >= number
    [(saved, sent)] = marks  # After a crash, the saved mark is what finds the request.
    assert (saved, [each.id for each in jobs.list(state="released")]) == (sent, [job.id])
    assert (len(wallet.paid), spent(client), guard.budgets.reservations()) == (2, PRICE + FEE, [])
    assert sorted(row.amount for row in Accounts(guard.store).rows(job=job.id)) == [-PRICE, -FEE]
    assert SellerRecords(guard.store).list()[0].accepted == 1
    assert guard.journal.verify()


async def test_a_result_is_saved_while_a_slow_check_runs(world, guarded):
    await world.seller()
    jobs = JobStore((client := guarded()).guard.store)

    async def check(_result):
        (record,) = await until(lambda: jobs.list(state="delivered"))
        return (jobs.result(record.id), record.needs) == ("A TASK", None)

    assert (await hire(client, "a task", budget=PRICE, window=0, check=check)).state == "released"


async def test_a_guarded_client_keeps_its_jobs_in_the_guards_store(world, buyer, tmp_path):
    client = world.twin(buyer, guard=world.enter_context(Guard(store=tmp_path / "state.db")))
    with pytest.raises(InvalidArgumentsError, match=r"keeps its budgets in .*state\.db"):
        await Job.create(client, "a task", budget=PRICE, store=tmp_path / "jobs.db")
    job = await Job.create(client, "a task", budget=PRICE, store=str(tmp_path / "state.db"))
    assert (await Job.load(client, job.id)).state == "draft"


async def test_a_payment_in_doubt_is_settled_only_by_its_job_and_with_an_id_that_can_be_its(
    world, funded, guarded
):
    wallet, client = FlakyWallet(world.sandbox, TimeoutError(), sends=True), guarded()
    with pytest.raises(JobError) as raised:
        await funded(client, wallet=wallet)
    job, jobs = raised.value.job, JobStore(client.guard.store)
    for settle in (client.guard.budgets.free, client.guard.budgets.settle):
        with pytest.raises(InvalidArgumentsError, match="only its owner settles"):
            settle(job.record.doubt.key)
    for txid, cause in {job.record.bill.txid("bid fee"): "paid the bid fee", "abc": "64 hex"}.items():
        with pytest.raises(InvalidArgumentsError, match=cause):
            await job.resolve(txid)
        with pytest.raises(InvalidArgumentsError, match=cause):
            jobs.record_decision(job.id, "paid", txid)
    await job.resolve(f" {wallet.txid.upper()}\n")
    await job.fund()
    assert (job.state, len(wallet.paid)) == ("working", 2)


async def test_a_refund_to_a_stranger_is_a_payment(world, buyer, funded, guarded):
    client, stranger = guarded(), payout_address(generate_key_pair()["publicKey"], "regtest")
    given_away, kept = [await funded(client, timeout=0) for _ in range(2)]
    world.sandbox.advance(144)
    client.guard.halt()
    with pytest.raises(HaltedError):
        await given_away.refund(stranger)
    await kept.refund()
    assert (kept.state, world.sandbox.coins(stranger), spent(client)) == ("refunded", [], -world.gain(buyer))
    client.guard.resume()
    with pytest.raises(InvalidArgumentsError, match="the link asks for an amount"):
        await given_away.refund(f"bitcoin:{stranger}?amount=0.5")
    await given_away.refund(stranger)
    assert (given_away.state, spent(client)) == ("refunded", -world.gain(buyer))
    assert spent(client) > PRICE + 2 * FEE
    assert client.guard.budgets.reservations() == []


async def test_a_worker_says_when_the_chain_has_been_out_of_reach_for_long(
    world, bidder, guarded, monkeypatch, caplog
):
    class Unreachable(SandboxWallet):
        is_down = True

        def now(self, chain):
            if self.is_down:
                raise ConnectionFailedError("the chain server does not answer", code="chain_unavailable")
            return super().now(chain)

    monkeypatch.setattr(failures, "LONG_OUTAGE_SECONDS", 0.2)
    jobs, wallet = JobStore((client := guarded()).guard.store), Unreachable(world.sandbox.url)
    job = await Job.create(client, "a task", budget=PRICE)
    await bid_and_choose(job, bidder)
    async with job._purchase.held():
        await job._purchase.save(queue="default")
    async with Worker(client, wallet=wallet):
        assert await until(lambda: jobs.get(job.id).problem) == "the chain server does not answer"
        wallet.is_down = False
        await until(lambda: (jobs.get(job.id).state, jobs.get(job.id).problem) == ("working", None))
    assert "the chain server does not answer" in caplog.text


async def test_an_intent_that_was_never_committed_is_not_taken_for_sent(world, guarded, proxy, monkeypatch):
    await world.seller()
    reserve, outages = Ledger.reserve, [StoreError("the store did not answer in time")]

    def flaky(*arguments):
        if outages:
            raise outages.pop()
        return reserve(*arguments)

    monkeypatch.setattr(Ledger, "reserve", flaky)
    job = await hire(guarded(proxy.url), "a task", budget=PRICE, window=0, check=accept)
    assert (job.state, steps(job)[0], proxy.answered["search_requests"], outages) == (
        "released",
        "posted",
        0,
        [],
    )
