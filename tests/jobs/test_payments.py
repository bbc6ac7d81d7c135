"""Wallets, the guard and leases: no payment is made twice, or unadmitted."""

import asyncio
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, strategies as st

from automorph_sdk import (
    AutomorphError,
    FeeRequiredError,
    HaltedError,
    InvalidArgumentsError,
    JobError,
    PolicyBlockError,
    generate_key_pair,
)
from automorph_sdk.client import register_new_agent
from automorph_sdk.guard import ApprovalPendingError, Budget, Guard, Policy
from automorph_sdk.jobs import (
    Job,
    JobStore,
    ManualWallet,
    NotPaidError,
    Payment,
    PurchaseRecord,
    PurchaseState,
    SandboxWallet,
    hire,
    queue,
    retries,
)
from automorph_sdk.jobs.records import JobRecord, Step
from automorph_sdk.sandbox import Sandbox
from tests.jobs.proxy import Proxy
from tests.jobs.support import FEE, PAYOUT, PRICE, RICHES, PlainWallet, accept, bid_and_choose, call, spent
from tests.support.waiting import until


class FlakyWallet(PlainWallet):
    """Fails once, on the escrow: before the money leaves, or after."""

    def __init__(self, sandbox, error, sends, purpose="escrow"):
        super().__init__(sandbox)
        self.error, self.sends, self.purpose, self.txid = error, sends, purpose, None

    def pay(self, payment):
        if payment.purpose != self.purpose or not self.error:
            return super().pay(payment)
        error, self.error = self.error, None
        self.txid = super().pay(payment) if self.sends else None
        raise error


@pytest.mark.parametrize("sends", [True, False])
async def test_where_the_wallet_cannot_say_the_job_stops_and_asks(world, buyer, funded, guarded, sends):
    wallet, client = FlakyWallet(world.sandbox, TimeoutError(), sends), guarded()
    with pytest.raises(JobError, match=r"the escrow of 10,000 sats to bcrt1.* may have been paid") as raised:
        await funded(client, wallet=wallet)
    job = raised.value.job
    # The sandbox's wallet has no record of it either, which proves nothing.
    for other in (job, await Job.load(client, job.id)):
        with pytest.raises(JobError, match="may have been paid"):
            await other.run()
    assert (job.state, len(wallet.paid)) == ("unsure", 1 + sends)
    await job.resolve(wallet.txid)
    await job.fund()
    assert (job.state, world.gain(buyer), spent(client)) == ("working", -PRICE - FEE, PRICE + FEE)


async def test_a_job_cancelled_after_its_fee_counts_only_the_fee(world, buyer, funded, guarded):
    client = guarded()
    with pytest.raises(NotPaidError) as raised:
        await funded(client, wallet=FlakyWallet(world.sandbox, NotPaidError("no"), sends=False))
    await raised.value.job.cancel()
    assert (world.gain(buyer), spent(client), client.guard.budgets.reservations()) == (-FEE, FEE, [])


async def test_a_wrong_transaction_id_can_be_corrected(world, funded):
    class Mistyping(PlainWallet):
        def pay(self, payment):
            self.txid = super().pay(payment)
            return "ab" * 32 if payment.purpose == "escrow" else self.txid

    with pytest.raises(JobError, match="does not accept the payment") as raised:
        await funded(wallet=(wallet := Mistyping(world.sandbox)), timeout=0)
    job = raised.value.job
    assert job.actions == ("fund", "correct", "pay_again")
    await job.correct(wallet.txid)
    await job.fund()
    assert (job.state, len(wallet.paid)) == ("working", 2)


async def test_a_budget_stops_both_payments_or_neither(world, buyer, funded, guarded):
    client = guarded(budget=[Budget(unit="bitcoin", total=PRICE + FEE - 1)])
    with pytest.raises(PolicyBlockError) as raised:
        await funded(client, budget=PRICE)
    await raised.value.job.cancel()
    assert (world.gain(buyer), spent(client)) == (0, 0)


async def test_a_halted_job_pays_nothing_until_resumed(world, buyer, bidder, guarded):
    client = guarded()
    with client.guard.run("outer"):
        job = await Job.create(client, "a task", budget=50_000)
    await bid_and_choose(job, bidder)
    for run in ("outer", job.id):
        client.guard.halt(run)
        with pytest.raises(HaltedError):
            await job.fund()
        client.guard.resume(run)
    assert world.gain(buyer) == 0
    await job.cancel()
    client.guard.journal.flush()
    assert [(run.parent, run.status) for run in client.guard.runs() if run.id == job.id] == [
        ("outer", "completed")
    ]


async def test_a_halt_between_the_fee_and_the_escrow_stops_the_escrow(world, buyer, funded, guarded):
    class Slow(PlainWallet):
        def pay(self, payment):
            if not self.paid:
                client.guard.halt()
            return super().pay(payment)

    client = guarded()
    with pytest.raises(HaltedError) as raised:
        await funded(client, wallet=Slow(world.sandbox))
    assert world.gain(buyer) == -FEE
    client.guard.resume()
    await raised.value.job.fund()
    assert (world.gain(buyer), spent(client)) == (-PRICE - FEE, PRICE + FEE)


async def test_an_escrow_that_was_funded_by_hand_is_not_paid_again(world, buyer, bidder, guarded, proxy):
    job = await Job.create(client := guarded(proxy.url), "a task", budget=50_000)
    await bid_and_choose(job, bidder)
    fee, escrow = map(PlainWallet(world.sandbox).pay, await job.quote())
    await call(client, "fund_request", request_id=job.request_id, funding_txid=escrow, bid_fee_txid=fee)
    proxy.refusals["get_escrow_info"] = lambda _: "too many calls"
    await job.fund()
    assert (job.state, world.gain(buyer), spent(client)) == ("working", -PRICE - FEE, PRICE + FEE)


async def test_a_wallets_own_words_stay_out_of_our_errors(world, funded, monkeypatch):
    class Node(PlainWallet):
        def now(self, _chain):
            raise OSError("401 for http://me:hunter2@127.0.0.1:8332")

    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    for wallet in (Node(world.sandbox), FlakyWallet(world.sandbox, OSError("hunter2"), sends=False)):
        with pytest.raises(AutomorphError, match="OSError") as raised:
            await funded(wallet=wallet)
        assert "hunter2" not in str(raised.value) and "hunter2" in str(raised.value.__cause__)


async def test_after_each_pending_approval_the_same_step_is_taken_again(world, guarded):
    seller, asked = await world.seller(), []
    reviewed = ["create_request", "update_bid_status", "pay", "fund_request", "release_escrow"]
    client = guarded(review=reviewed)
    with client.guard.acting(wait=False, details={"token": "t"}):
        job = await Job.create(client, "a task", budget=50_000, window=0)
        while job.state != "released":
            job = await Job.load(client, job.id)
            try:
                await job.run()
                await job.release()
            except ApprovalPendingError as pending:
                assert job.record.approval == pending.approval_id
                asked.append(client.guard.approvals.get(pending.approval_id).action)
                client.guard.approvals.approve(pending.approval_id)
    assert (asked, job.record.details) == (reviewed, {"token": "t"})
    assert (world.gain(seller.client), spent(client)) == (PAYOUT, PRICE + FEE)


async def test_workers_on_one_store_never_take_the_same_job(world, buyer, store_url):
    await world.seller(concurrency=8)
    wallet = PlainWallet(world.sandbox)
    for number in range(6):
        await Job.create(buyer, f"task {number}", budget=PRICE, window=0, store=store_url)
    judged, refusals = [], []

    async def work(client):
        for job in await Job.unfinished(client, wallet=wallet, store=store_url):
            try:
                await job.run(check=lambda result: judged.append(result) or True)
            except JobError as error:
                refusals.append(error.code)

    await asyncio.gather(*(work(world.twin(buyer)) for _ in range(3)))
    assert sorted(judged) == [f"TASK {number}" for number in range(6)]
    assert (len(wallet.paid), set(refusals)) == (12, {"job_busy"})


@pytest.mark.parametrize("stall", [("get_bid", 2, "after"), ("pay", 0, "after")])
async def test_a_worker_that_lost_its_lease_does_not_pay(world, buyer, bidder, store_url, stall):
    proxy = await world.enter_async_context(Proxy(world.sandbox.url))
    slow = await Job.create(world.twin(buyer, proxy.url), "a task", budget=50_000, store=store_url)
    await bid_and_choose(slow, bidder)

    async def overtake():
        jobs = JobStore(store_url)
        with jobs.store, jobs.store.transaction() as tx:
            tx.execute("UPDATE job_processes SET alive_until = 0")
        await (await Job.load(world.twin(buyer), slow.id, store=store_url)).fund()

    proxy.hooks[stall] = overtake
    with pytest.raises(JobError) as raised:
        await slow.fund()
    assert raised.value.code in ("lease_lost", "job_busy")
    assert len([name for name, _ in proxy.seen if name == "pay"]) == (stall[0] == "pay")
    assert world.gain(buyer) == -PRICE - FEE


async def test_a_waiting_worker_keeps_its_lease(world, buyer, funded, monkeypatch, tmp_path):
    monkeypatch.setattr(queue, "LEASE_SECONDS", 0.1)
    job, jobs = await funded(store=tmp_path / "jobs.db"), JobStore(tmp_path / "jobs.db")
    waiting = asyncio.create_task(job.collect())

    def lease():
        return jobs.store.one(
            "SELECT alive_until FROM job_processes JOIN job_index ON process = job_processes.id"
        )

    first = await until(lease)
    await until(lambda: lease()[0] > first[0] + 0.1)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert lease() is None


def test_jobs_are_listed_and_found_without_a_client(store_url):
    jobs, facts = JobStore(store_url), {"agent": "a", "buyer": "a", "task": "\0\ud800", "chain": "ethereum"}
    for number, name in enumerate(["abcd01", "abcd02", "ffff03"]):
        times = {"created": number + 0.5, "updated": 0}
        jobs.add(
            PurchaseRecord(
                id=name, state=PurchaseState.DRAFT, budget=10**20, request_id=f"R{name}", **facts, **times
            )
        )
    assert [record.id for record in jobs.list(1, before=2.5)] == ["abcd02"]
    assert jobs.get(" FFFF ") == jobs.get("Rffff03") == jobs.list()[0]
    for name, message in (("abcd", "several"), ("abc", "no job"), ("%%%%", "no job"), ("ab\0cd", "no job")):
        with pytest.raises(JobError, match=message):
            jobs.get(name)
    jobs.store.close()


@given(st.text(st.characters()), st.integers(0, 10**30), st.floats(0, 1e10))
def test_a_record_survives_the_store(text, amount, at):
    same = dict.fromkeys(("id", "agent", "buyer", "task", "chain"), text)
    record = PurchaseRecord(
        state=PurchaseState.DRAFT,
        budget=amount,
        created=at,
        updated=at,
        steps=[Step(at, "s", text)],
        **same,
    )
    assert JobRecord.from_json(record.to_json()) == record


@given(st.integers(1, 21 * 10**14), st.text(min_size=1))
def test_a_bip21_uri_holds_the_exact_amount(amount, address):
    query = parse_qs(urlsplit(Payment("k", "bitcoin", address, amount, "escrow", "").uri).query)
    (coins,) = query["amount"]
    assert Decimal(coins) * 10**8 == amount and coins.replace(".", "").isdigit()


async def test_the_manual_wallet_shows_a_code_and_takes_a_transaction_id(world, buyer, funded, capsys):
    mistakes = ["oops"]

    def person(_question):
        if mistakes:
            return mistakes.pop()
        shown = capsys.readouterr().err
        assert "▀" in shown
        uri = urlsplit(next(line for line in shown.splitlines() if line.startswith("bitcoin:")))
        sats = int(Decimal(parse_qs(uri.query)["amount"][0]) * 10**8)
        return f" {world.sandbox.pay(buyer.agent_id, uri.path, sats).upper()}\r\n"

    job = await funded(wallet=ManualWallet(person))
    assert (job.state, job.record.play_money, world.gain(buyer)) == ("working", True, -PRICE - FEE)


@pytest.mark.parametrize(
    ("ask", "state"), [(None, "chosen"), (lambda _: "No", "chosen"), (lambda _: "", "unsure")]
)
async def test_the_manual_wallet_with_no_payment(funded, ask, state):
    with pytest.raises(JobError) as raised:
        await funded(wallet=ManualWallet(ask))
    assert raised.value.job.state == state


async def test_an_empty_play_wallet_is_a_clear_error(world, buyer):
    await world.seller(price=2 * RICHES)
    with pytest.raises(NotPaidError, match="insufficient") as raised:
        await hire(buyer, "a task", budget=2 * RICHES, window=0)
    world.sandbox.faucet(buyer.agent_id, 2 * RICHES)
    assert (await raised.value.job.run(check=accept)).state == "released"
    assert world.gain(buyer) == -FEE


@pytest.fixture
def charging():
    with Sandbox(registration_fee=500) as sandbox:
        yield sandbox


async def register(url, **arguments):
    client, agent_id, _ = await register_new_agent("agent", url, **arguments)
    await client.close()
    return agent_id


@pytest.mark.parametrize("saved", [{"profile": "p"}, {"private_key": "11" * 32}])
async def test_a_registration_fee_is_paid_once(charging, saved):
    async def cut():
        return True

    async with Proxy(charging.url) as proxy:
        proxy.hooks["register_agent", 1, "before"] = cut
        proxy.drop_answer("pay")
        for _ in range(2):
            with pytest.raises(Exception, match="may have"):
                await register(proxy.url, wallet=SandboxWallet(proxy.url), **saved)
        agent_id = await register(proxy.url, wallet=SandboxWallet(proxy.url), **saved)
    assert charging.balance(agent_id) == RICHES - 550
    assert [name for name, _ in proxy.seen].count("pay") == 1


async def test_a_registration_fee_in_doubt_is_left_to_a_person(charging):
    wallet = FlakyWallet(charging, TimeoutError(), True, "registration fee")
    for _ in range(2):
        with pytest.raises(Exception, match="may have been paid"):
            await register(charging.url, wallet=wallet, profile="p")
    agent_id = await register(charging.url, wallet=ManualWallet(lambda _: wallet.txid), profile="p")
    assert charging.balance(agent_id) == RICHES - 550


async def test_a_registration_fee_needs_a_saved_key_a_record_a_fair_price_and_leave(charging):
    wallet, key = PlainWallet(charging), generate_key_pair()["privateKey"]
    with Guard(Policy(allow=["*"], budget=[Budget(unit="bitcoin", total=499)]), store=":memory:") as guard:
        for kind, message, arguments in (
            (InvalidArgumentsError, "key that you have saved", {}),
            (InvalidArgumentsError, "paid twice", {"private_key": key}),
            (FeeRequiredError, "costs 500", {"profile": "p", "max_fee": 499}),
            (PolicyBlockError, "allows 499", {"private_key": key, "guard": guard}),
        ):
            with pytest.raises(kind, match=message):
                await register(charging.url, wallet=wallet, **arguments)
    assert wallet.paid == []
