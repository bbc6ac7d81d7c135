"""Who is believed about a payment in doubt, and what a stored bill keeps."""

import json

import pytest

from automorph_sdk.errors import OutcomeUnknownError, StoreError
from automorph_sdk.money import Bill, Cashier, Payment, PaymentUnknownError, WalletAdapter, declare_bills
from automorph_sdk.store import Store

ESCROW = Payment("job escrow", "bitcoin", "address", 5000, "escrow", "key")


class Forgetful:
    """Pays, and loses the answer."""

    def __init__(self, name=None):
        self.id, self.paid = name, {}

    def pay(self, payment):
        self.paid[payment.key] = "txid"
        raise TimeoutError

    def find(self, payment):
        return self.paid.get(payment.key)


@pytest.fixture
def store():
    declare_bills(store := Store(":memory:"))
    return store


async def in_doubt(store, wallet):
    with pytest.raises(OutcomeUnknownError):
        await Cashier("job", store, None).pay(Bill([ESCROW], []), wallet)
    return Cashier("job", store, None)


@pytest.mark.parametrize("names", [(None, None), ("a", "b"), ("a", None)])
async def test_another_wallet_of_the_same_class_is_not_believed(store, names):
    first, second = map(Forgetful, names)
    cashier = await in_doubt(store, first)
    with pytest.raises(PaymentUnknownError):
        await cashier.recover(second)
    assert (await cashier.recover(first)).txids == ["txid"]


async def test_a_wallet_with_the_same_id_is_believed(store):
    first, restarted = Forgetful("a"), Forgetful("a")
    restarted.paid = first.paid
    assert (await (await in_doubt(store, first)).recover(restarted)).txids == ["txid"]


async def test_a_first_version_bill_names_a_class_which_proves_nothing(store):
    payment = {
        name: getattr(ESCROW, name) for name in ("key", "chain", "address", "amount", "purpose", "payer")
    }
    with store.transaction() as tx:
        doc = json.dumps({"payments": [payment], "txids": [], "in_doubt": "Forgetful"})
        tx.execute("INSERT INTO bills VALUES ('job', ?)", (doc,))
    with pytest.raises(PaymentUnknownError):
        await Cashier("job", store, None).recover(Forgetful())


def test_a_bill_keeps_fields_that_it_does_not_know():
    saved = json.loads(Bill([ESCROW], ["txid"]).to_json()) | {"later": 1}
    saved["payments"][0]["memo"] = "kept"
    assert json.loads(Bill.from_json(json.dumps(saved)).to_json()) == saved
    with pytest.raises(StoreError, match="newer"):
        Bill.from_json(json.dumps(saved | {"version": 3}))


async def test_a_wallet_with_only_pay_has_plain_answers():
    class Plain:
        chain = "bitcoin"  # a word of its own, not a Chain

        def pay(self, _payment):
            return "txid"

    wallet = WalletAdapter.of(Plain())
    assert (wallet.chain, wallet.network, wallet.can_broadcast, wallet.is_play) == (None, None, False, False)
    assert (await wallet.now("bitcoin"), await wallet.miner_fee([ESCROW])) == (None, 0)
    assert wallet.id == WalletAdapter.of(wallet.wallet).id != WalletAdapter.of(Plain()).id


def test_no_link_is_offered_for_a_network_that_is_not_named():
    assert Payment("k", "ethereum", "0xabc", 10**18, "escrow", "").uri == "0xabc"
