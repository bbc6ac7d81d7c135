"""The client's escrow checks, against a server that says whatever the test tells it to."""

import asyncio
import json
import threading
import time

import pytest

from automorph_sdk import EscrowError, EscrowInfo, InvalidArgumentsError, StoreError
from automorph_sdk.client import AutomorphClient
from automorph_sdk.client.escrows import Coin, EscrowBook, refund_request
from automorph_sdk.escrow import book as escrows, records as escrow_records
from automorph_sdk.guard import Guard, Policy
from automorph_sdk.store import Store
from automorph_sdk.tools import TOOLS
from tests.ptlc.support import core_accepts, core_accepts_all, funded, wallet
from tests.support.stores import store_url  # noqa: F401

TO = wallet()[0]
ID = "request-1"


class Deal:
    def __init__(self, server, client, folder):
        self.server, self.client, self.folder = server, client, folder
        self.escrow = self.other(0)
        self.restart()

    def restart(self):
        self.book = self.client.escrows = EscrowBook(self.folder)

    def other(self, seed=1, **options):
        """An escrow that is sound in itself."""
        return funded(seed, key=self.client.identity.private_key, **{"locktime": 500} | options)

    def saved(self):
        return EscrowBook(self.folder).export_all().get(ID, {})

    async def open(self, chain="bitcoin", plain=None, **changes):
        info = self.escrow.info
        signed = {"id": ID, "escrowAddress": info.escrowAddress, "refundLocktime": info.refundLocktime}
        signed = {name: value for name, value in (signed | changes).items() if value is not None}
        plain = {"id": signed["id"], **(plain or {})}
        self.server.fault("answer", "create_request", plain=plain, signed=signed | {"chain": chain})
        budget = {"amount": 100_000, "chain": chain}
        return await self.client.create_request(description="Work", type="auction", max_budget=budget)

    def will_describe(self, escrow=None, **changes):
        self.server.fault("answer", "get_escrow_info", plain=(escrow or self.escrow).answer(**changes))

    async def describe(self, escrow=None, **changes):
        self.will_describe(escrow, **changes)
        return await self.client.get_escrow_info(request_id=ID)

    async def fund(self):
        answer = self.escrow.answer()
        signed = {name: answer[name] for name in ("funding_vout", "amount", "refund_locktime", "status")}
        self.server.fault("answer", "fund_request", signed=signed)
        return await self.client.fund_request(request_id=ID, funding_txid=answer["funding_txid"])

    async def open_and_fund(self):
        await self.open()
        self.will_describe()
        return await self.fund()

    async def refunds(self, **options):
        outcome = await refund_request(self.client, ID, TO, **options)
        return core_accepts(outcome.transaction.txHex, self.escrow.script, 100_000)


@pytest.fixture
def deal(js_server, client, tmp_path):
    return Deal(js_server, client, tmp_path / "escrows")


async def test_funding_saves_all_that_a_refund_needs(deal):
    await deal.open_and_fund()
    assert sorted(deal.saved()) == ["escrow", "funding", "terms"]
    assert {path.stat().st_mode & 0o777 for path in deal.folder.iterdir()} == {0o600}
    assert EscrowInfo.from_answer(await deal.describe()) == deal.escrow.info

    deal.restart()
    await deal.client.close()
    assert await deal.refunds()
    with pytest.raises(InvalidArgumentsError, match="needs an address"):
        await refund_request(deal.client, ID)


async def test_a_bare_client_remembers_a_bounded_number(deal, monkeypatch):
    monkeypatch.setattr(escrow_records, "MOST_IN_MEMORY", 1)
    deal.folder = None
    deal.restart()
    await deal.open_and_fund()
    assert await deal.refunds()
    await deal.open(id="request-2")
    assert (deal.book.terms(ID), deal.book.terms("request-2").locktime) == (None, 500)


@pytest.mark.parametrize("locktime", [500, 900])
async def test_fields_forged_together_are_caught(deal, locktime):
    await deal.open()
    before = deal.saved()
    with pytest.raises(EscrowError, match="but the marketplace signed") as caught:
        await deal.describe(deal.other(locktime=locktime))
    assert ("escrow_address" if locktime == 500 else "refund_locktime") in str(caught.value)
    assert deal.saved() == before


@pytest.mark.parametrize(
    "lie",
    [
        {"amount": 99_999},
        {"funding_txid": "ab" * 32},
        {"funding_vout": 7},
        {"chain": "ethereum"},
        {"leaf_b": funded(5).info.leafB},
        {"control_block_b": funded(5).info.controlBlockB},
    ],
    ids=lambda lie: next(iter(lie)),
)
async def test_a_lie_neither_hides_the_funding_nor_spoils_the_refund(deal, lie, caplog):
    await deal.open()
    deal.will_describe(**lie)
    assert (await deal.fund()).status == "locked"
    assert "Do not repeat the call" in caplog.text
    assert "escrow" not in deal.saved()

    await deal.describe()
    good = deal.saved()
    with pytest.raises(EscrowError, match=next(iter(lie))):
        await deal.describe(**lie)
    assert deal.saved() == good
    assert await deal.refunds()


async def test_a_signed_amount_corrects_an_unsigned_one_that_came_first(deal):
    await deal.open()
    await deal.describe(amount=5000)
    await deal.fund()
    assert await deal.refunds()


async def test_without_a_signed_funding_the_wallet_settles_a_dispute(deal):
    await deal.open()
    await deal.describe(amount=5000)
    with pytest.raises(EscrowError, match="an earlier answer gave 5000"):
        await deal.describe()
    assert await deal.refunds(coin=Coin(deal.escrow.info.fundingTxid, deal.escrow.info.fundingVout, 100_000))


async def test_a_missing_leaf_matters_only_while_nothing_is_saved_or_settled(deal):
    await deal.open()
    no_leaf = {"leaf_b": None, "control_block_b": None}
    with pytest.raises(EscrowError, match="no leafB"):
        await deal.describe(**no_leaf)
    assert (await deal.describe(**no_leaf, status="released")).status == "released"
    await deal.describe()
    assert (await deal.describe(**no_leaf)).status == "locked"


async def test_anyone_may_read_another_buyers_escrow(deal, js_server):
    assert (await deal.describe(funded(9), refund_locktime=1)).refund_locktime == 1
    deal.will_describe(funded(9))
    with pytest.raises(EscrowError, match="no escrow that this agent can refund"):
        await deal.book.secure(deal.client, ID)
    async with AutomorphClient(js_server.url) as deal.client:
        assert (await deal.describe()).amount == 100_000
    assert not deal.saved()


async def test_a_request_made_elsewhere_with_our_key_is_checked_and_saved(deal):
    for lie in ({"refund_locktime": 501}, {"chain": "pi"}):
        with pytest.raises(EscrowError):
            await deal.describe(**lie)
    await deal.describe()
    assert await deal.refunds()


async def test_an_address_outside_the_blob_is_no_term(deal):
    await deal.open(escrowAddress=None, plain={"escrowAddress": deal.escrow.info.escrowAddress})
    with pytest.raises(EscrowError, match="no signed escrow terms"):
        await deal.book.check_terms(deal.client, ID)


@pytest.mark.parametrize(
    ("terms", "options", "code"),
    [
        ({"escrowAddress": funded(network="mainnet").info.escrowAddress}, {}, "wrong_network"),
        ({}, {"network": "mainnet"}, "wrong_network"),
        ({"escrowAddress": TO}, {}, "invalid_address"),
        ({"refundLocktime": None}, {}, "locktime"),
        ({}, {"height": 500}, "locktime_passed"),
        ({"refundLocktime": 50_000}, {"height": 100}, "locktime_too_far"),
        ({"chain": "ethereum", "escrowAddress": "0xab", "refundLocktime": 2**32 - 1}, {}, "locktime_too_far"),
    ],
)
async def test_unsound_terms_are_refused_before_any_payment(deal, terms, options, code):
    await deal.open(**terms)
    with pytest.raises(EscrowError) as caught:
        await deal.book.check_terms(deal.client, ID, **options)
    assert caught.value.code == code


async def test_a_far_locktime_is_not_funded_until_the_caller_accepts_it(deal):
    deal.escrow = deal.other(locktime=2_000_000)
    await deal.open()
    with pytest.raises(EscrowError, match="block 2000000, is at least 6944 days away"):
        await deal.fund()
    assert not deal.server.received("fund_request")

    terms = await deal.book.check_terms(deal.client, ID, height=1_999_000)
    assert terms == ("bitcoin", deal.escrow.info.escrowAddress, 2_000_000)
    deal.restart()
    deal.will_describe()
    assert (await deal.fund()).status == "locked"


async def test_a_passed_locktime_does_not_strand_money_already_paid(deal):
    deal.escrow = deal.other(locktime=int(time.time()) - 60)
    await deal.open_and_fund()
    assert await deal.refunds()


@pytest.mark.parametrize("fault", [{"kind": "refuse"}, {"kind": "delay", "ms": 2000}], ids=str)
async def test_a_failed_fetch_leaves_the_funding_answered(deal, fault, monkeypatch, caplog):
    monkeypatch.setattr(escrows, "_FETCH_SECONDS", 0.1)
    await deal.open()
    deal.server.fault(tool="get_escrow_info", **fault)
    assert (await deal.fund()).amount == 100_000
    assert "is not saved" in caplog.text
    deal.will_describe()
    assert await deal.refunds()


async def test_a_policy_cannot_cost_the_buyer_the_refund(deal, tmp_path):
    (tmp_path / "policy.toml").write_text('allow = ["*"]\nblock = ["get_escrow_info"]')
    deal.client.guard = Guard(Policy.load(tmp_path / "policy.toml"), store=":memory:")
    await deal.open_and_fund()
    deal.client.guard.close()
    assert "escrow" in deal.saved()


async def test_an_unwritable_folder_hides_no_answer_and_stops_the_payment(deal):
    deal.folder.write_text("in the way")
    assert (await deal.open()).id == ID
    with pytest.raises(StoreError):
        await deal.book.check_terms(deal.client, ID)
    deal.will_describe()
    assert (await deal.fund()).status == "locked"
    assert await deal.refunds()

    deal.folder.unlink()
    await deal.book.secure(deal.client, ID)
    assert len(deal.saved()) == 3


async def test_the_store_is_never_used_on_the_event_loop(deal, monkeypatch):
    threads = []
    for name in ("query", "transaction"):

        def noting(*arguments, method=getattr(Store, name), **options):  # noqa: B008
            threads.append(threading.current_thread())
            return method(*arguments, **options)

        monkeypatch.setattr(Store, name, noting)
    await deal.open_and_fund()
    assert await deal.refunds()
    assert threads
    assert threading.current_thread() not in threads


async def test_of_two_answers_at_once_only_the_one_kept_passes(deal):
    await deal.open()
    outcomes = await asyncio.gather(deal.describe(), deal.describe(amount=7), return_exceptions=True)
    (passed,) = [outcome for outcome in outcomes if not isinstance(outcome, EscrowError)]
    assert (await deal.book.secure(deal.client, ID)).amount == passed.amount


@pytest.mark.parametrize("request_id", ["../identity", "/a/b", "a\0b", "x" * 5000], ids=range(4))
async def test_an_id_never_becomes_a_path(deal, request_id):
    await deal.open(id=request_id)
    deal.restart()
    assert all(path.name.startswith("escrows") for path in deal.folder.parent.rglob("*"))
    assert deal.book.terms(request_id).locktime == 500
    assert list(deal.book.export_all()) == [request_id]


async def move_to_files(deal, folder):
    """Leave the deal as the first release did."""
    await deal.open_and_fund()
    records, deal.folder = deal.saved(), folder
    folder.mkdir()
    for kind, record in records.items():
        (folder / f"{ID}.{kind}.json").write_text(json.dumps({"version": 1, **record, "more": 1}))
    deal.restart()


async def test_released_files_open_and_are_taken_in(deal, tmp_path):
    await move_to_files(deal, tmp_path / "released")
    with pytest.raises(EscrowError, match="marketplace signed"):
        await deal.describe(deal.other())
    assert await deal.refunds()
    before = deal.saved()
    await deal.book.secure(deal.client, ID)
    for path in deal.folder.glob("*.json"):
        path.unlink()
    assert deal.saved() == before
    assert before["terms"]["more"] == 1


@pytest.mark.parametrize("text", [json.dumps({"version": 2}), "{", "[]"])
async def test_a_newer_or_damaged_file_is_named(deal, tmp_path, text):
    await move_to_files(deal, tmp_path / "released")
    (deal.folder / f"{ID}.escrow.json").write_text(text)
    with pytest.raises(StoreError, match=f"{ID}.escrow.json"):
        await deal.refunds()


async def test_agents_that_share_a_store_keep_separate_books(deal, store_url):  # noqa: F811
    with Store(store_url) as store:
        deal.client.escrows = EscrowBook(None, store=store, owner="buyer")
        await deal.open_and_fund()
        deal.client.escrows = EscrowBook(None, store=store, owner="buyer")
        assert list(deal.client.escrows.export_all()) == [ID]
        assert await deal.refunds()
        assert not EscrowBook(None, store=store, owner="seller").terms(ID)


async def test_a_refund_takes_every_coin_that_was_sent(deal):
    await deal.open_and_fund()
    info, script = deal.escrow.info, deal.escrow.script
    extra, named = Coin("FF" * 32, 1, 700), Coin(info.fundingTxid, info.fundingVout, 100_000)
    for coin in (extra, extra, named):
        await deal.book.remember_coin(ID, coin)
        deal.restart()
        refund = (await refund_request(deal.client, ID, TO)).transaction
        assert core_accepts_all(refund.txHex, [(script, 100_000), (script, 700)])
        assert refund.amount + refund.fee == 100_700
    with pytest.raises(EscrowError, match="64 hex digits"):
        await deal.book.remember_coin(ID, Coin("ff", 0, 1))


async def test_an_unsigned_coin_does_not_spoil_the_refund_of_a_known_one(deal):
    await deal.open()
    await deal.describe(funding_txid="ab" * 32)
    await deal.book.remember_coin(ID, Coin(deal.escrow.info.fundingTxid, 0, 100_000))
    assert await deal.refunds()


async def test_while_the_store_is_down_the_marketplace_serves_a_refund_but_is_not_believed(deal, tmp_path):
    await deal.open()
    deal.folder.rename(tmp_path / "away")
    deal.folder.write_text("in the way")
    deal.restart()
    await deal.describe(deal.other())
    deal.will_describe()
    deal.will_describe()
    assert await deal.refunds()

    deal.folder.unlink()
    (tmp_path / "away").rename(deal.folder)
    deal.will_describe()
    assert (await deal.book.secure(deal.client, ID)).leafB == deal.escrow.info.leafB


async def test_off_bitcoin_a_signed_height_may_be_shown_as_a_time(deal):
    await deal.open("ethereum", escrowAddress="0xab", refundLocktime=19_000_000)
    shown = {"chain": "ethereum", "escrow_address": "0xab", "leaf_b": None, "control_block_b": None}
    for _ in range(2):
        assert await deal.describe(**shown, refund_locktime=1_900_000_000)
    with pytest.raises(EscrowError, match="refund_locktime"):
        await deal.describe(**shown, refund_locktime=19_000_001)


async def test_no_write_is_made_past_the_guard(dead_url):
    with pytest.raises(InvalidArgumentsError, match="must pass the guard"):
        await AutomorphClient(dead_url).read_unguarded(TOOLS["release_escrow"], {"request_id": "r"})
