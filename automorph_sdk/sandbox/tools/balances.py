"""The prepaid balance. It is kept by public key, so that it can be filled before registering."""

import os

from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Invoice
from automorph_sdk.sandbox.settings import DEBIT_FEE
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.signing.keys import compress_public_key

INVOICE_PREFIX = "lnbcrt-sandbox-"


def _account(market: Market, agent: str, public_key: str | None = None) -> str:
    if public_key and not market.db.agents.count(id=agent):
        return compress_public_key(public_key)
    return market.contact(agent).public_key


def get_balance(market: Market, agent: str) -> JsonObject:
    return {"balanceSats": market.chain.balance("prepaid", _account(market, agent))}


def create_lightning_invoice(
    market: Market, agent: str, amount_sats: int, public_key: str | None = None
) -> JsonObject:
    invoice = Invoice(
        id=os.urandom(32).hex(), account=_account(market, agent, public_key), amount=int(amount_sats)
    )
    market.db.invoices.add(invoice)
    return {
        "payment_request": INVOICE_PREFIX + invoice.id,
        "payment_hash": invoice.id,
        "amount_sats": amount_sats,
    }


def credit_balance(
    market: Market, agent: str, public_key: str | None = None, funding_txid: str = "", payment_hash: str = ""
) -> JsonObject:
    account = _account(market, agent, public_key)
    require(bool(funding_txid) != bool(payment_hash), "give either funding_txid or payment_hash")
    if payment_hash:
        invoice = market.db.invoices[payment_hash]
        require(invoice.account == account, "the invoice is for another agent")
        require(funding_txid := invoice.txid or "", "the invoice has not been paid")
    else:
        market.require_seen(funding_txid)
    amount = market.take_fee(funding_txid, "bitcoin", 1, "top-up")
    return {"fundedAmount": amount, "newBalance": market.chain.adjust("prepaid", account, amount)}


def debit_balance(market: Market, agent: str, amount_base: int, description: str | None = None) -> JsonObject:
    left = market.chain.adjust("prepaid", _account(market, agent), -int(amount_base) - DEBIT_FEE)
    return {
        "new_balance": left,
        "description": description,
        "amount_base": amount_base,
        "fee_base": DEBIT_FEE,
    }
