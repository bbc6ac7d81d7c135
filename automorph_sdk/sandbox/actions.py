"""The server's side of `SandboxControls`: what no marketplace tool can do."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct

from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.sandbox.broadcast import broadcast
from automorph_sdk.sandbox.chain import MINERS, address_of, known_chain, normal_address
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Output, Transaction
from automorph_sdk.sandbox.tools.balances import INVOICE_PREFIX
from automorph_sdk.signing.jsontext import JsonObject
from automorph_sdk.signing.keys import compress_public_key

Amount = Annotated[int, Meta(gt=0)]
Step = Annotated[int, Meta(ge=0, le=100_000_000)]


class Action(Struct, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    def run(self, market: Market) -> Any:
        raise NotImplementedError


def _public_key(market: Market, who: str) -> str | None:
    """Return the key that `who` stands for, if it is an agent's id or a public key."""
    if agent := market.db.agents.find(id=who.strip().lower()):
        return agent.public_key
    try:
        return compress_public_key(who)
    except InvalidArgumentsError:
        return None


def _address(market: Market, who: str, chain: str) -> str:
    key = _public_key(market, who)
    return address_of(key, chain) if key else normal_address(who, chain)


def _keyed_payment(market: Market, key: str) -> Transaction | None:
    return market.db.transactions.find(key=f"payment {key}")


class Status(Action):
    def run(self, market: Market) -> JsonObject:
        directory = market.settings.directory
        return {
            "pid": os.getpid(),
            "directory": directory and str(directory.resolve()),
            "height": market.chain.height,
            "time": market.chain.time,
            "registration_fee": market.settings.registration_fee,
            "payouts_fail": market.db.world.payouts_fail,
            "subscribers": list(market.connected),
        }


class Stop(Action):
    """The server stops once it has answered."""

    def run(self, market: Market) -> None:
        return None


class Advance(Action):
    blocks: Step
    seconds: Step

    def run(self, market: Market) -> int:
        world = market.db.world
        world.height += self.blocks
        world.seconds_ahead += self.seconds
        market.db.worlds.save(world)
        return world.height


class Payouts(Action):
    fail: bool

    def run(self, market: Market) -> None:
        world = market.db.world
        world.payouts_fail = self.fail
        market.db.worlds.save(world)


class Faucet(Action):
    to: str
    amount: Amount
    chain: str

    def run(self, market: Market) -> str:
        chain = known_chain(self.chain)
        return market.chain.mint(chain, Output(_address(market, self.to, chain), self.amount)).id


class Pay(Action):
    payer: str
    to: str
    amount: Amount
    chain: str
    key: str | None

    def run(self, market: Market) -> str:
        chain, invoice = known_chain(self.chain), None
        if self.to.startswith(INVOICE_PREFIX):
            invoice = market.db.invoices[self.to.removeprefix(INVOICE_PREFIX)]
            require(
                (chain, self.amount) == ("bitcoin", invoice.amount),
                f"the invoice is for {invoice.amount} sats",
            )
        address = market.fee_addresses[chain] if invoice else _address(market, self.to, chain)
        if self.key and (earlier := _keyed_payment(market, self.key)):
            asked = (earlier.chain, earlier.outputs[0].address, earlier.outputs[0].amount)
            require(asked == (chain, address, self.amount), "that key was used for a different payment")
            return earlier.id

        require(
            payer := _public_key(market, self.payer) or "", "the payer must be an agent's id or a public key"
        )
        if not market.db.agents.count(public_key=payer):
            market.chain.open_wallets(payer)  # so that a registration fee can be paid
        market.chain.adjust(chain, address_of(payer, chain), -self.amount)
        key = f"payment {self.key}" if self.key else None
        txid = market.chain.record(chain, [Output(address, self.amount)], key=key).id
        if invoice:
            require(not invoice.txid, "the invoice is already paid")
            invoice.txid = txid
            market.db.invoices.save(invoice)
        return txid


class Payment(Action):
    key: str

    def run(self, market: Market) -> str | None:
        payment = _keyed_payment(market, self.key)
        return payment.id if payment else None


class Broadcast(Action):
    tx_hex: str

    def run(self, market: Market) -> str:
        return broadcast(market, self.tx_hex)


class Balance(Action):
    of: str
    chain: str

    def run(self, market: Market) -> int:
        chain = known_chain(self.chain)
        return market.chain.balance(chain, MINERS if self.of == MINERS else _address(market, self.of, chain))


class Totals(Action):
    def run(self, market: Market) -> JsonObject:
        return market.chain.totals()


class Announce(Action):
    message: str

    def run(self, market: Market) -> int:
        for agent_id in (agents := market.reachable_agents()):
            market.notify(agent_id, "system", message=self.message)
        return len(agents)


AnyAction = (
    Status | Stop | Advance | Payouts | Faucet | Pay | Payment | Broadcast | Balance | Totals | Announce
)
