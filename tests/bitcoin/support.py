"""Wallets and payments that the tests of real bitcoin share."""

import uuid

from automorph_sdk.common.home import profile_directory, store_location
from automorph_sdk.money import Accounts, BitcoinWallet, Payment
from automorph_sdk.store import Store
from tests.support.bitcoin import new_address
from tests.support.waiting import wait_until


def funded_wallet(node, *amounts, url=None, profile="default", **options):
    wallet, _ = BitcoinWallet.create(
        profile, network="regtest", node=url or node.esplora_url, encrypt=False, **options
    )
    for amount in amounts:
        node.send(wallet.address(), amount)
    node.mine()
    return wallet


def payment(amount=10_000, job=None):
    return Payment(str(uuid.uuid4()), "bitcoin", new_address(), amount, "escrow", "", job)


def progress(wallet, paid):
    """The wallet's view of a payment, after a fresh look at the chain."""
    wallet.pending_payments()
    return wallet.progress(paid)


def rows(profile="default", **filters):
    with Store(store_location(profile_directory(profile))) as store:
        return Accounts(store).rows(**filters)


def spent(client):
    return sum(line.spent_total for line in client.guard.budgets.status())


def assert_accounts_match_the_chain(node, wallet, profile="default", addresses=40):
    """The node's own scan of the wallet's descriptors is the judge."""
    held = node.held(*wallet.descriptors, count=addresses)
    wait_until(lambda: wallet.balance() == (held, 0))
    assert sum(row.amount for row in rows(profile)) == held


def drop_broadcasts(node):
    node.esplora.tamper = lambda path, _body, answer: None if path == "/api/tx" else answer()


def pretend_mainnet(node):
    """Have the Esplora adapter give mainnet's first block as its own."""
    genesis = "000000000019d6689c085ae165831e934ff763ae46a2a6c172b3f1b60a8ce26f"
    node.esplora.tamper = lambda path, _body, answer: (
        (200, genesis) if path.endswith("height/0") else answer()
    )
