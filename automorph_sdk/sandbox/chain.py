"""Play money: balances by address, and the transactions that moved them. Nothing is ever destroyed."""

import os
from functools import lru_cache
from hashlib import sha256
from time import time

from automorph_sdk.errors import EscrowError, ToolError
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.ptlc.payout import payout_address
from automorph_sdk.sandbox.database import Database
from automorph_sdk.sandbox.records import Account, Output, Transaction
from automorph_sdk.sandbox.settings import CHAINS, NETWORK, WELCOME_MONEY

MINERS = "miners"


def known_chain(name: str, choices: tuple[str, ...] = CHAINS) -> str:
    if (chain := name.strip().lower()) not in choices:
        raise ToolError(f"the chain must be one of {', '.join(choices)}")
    return chain


@lru_cache(maxsize=4096)
def address_of(public_key: str, chain: str) -> str:
    """Return the play wallet of a key, which is also where its payouts go."""
    if chain == "bitcoin":
        return payout_address(public_key, NETWORK)
    return made_up_address(public_key, chain)


def made_up_address(seed: str, chain: str) -> str:
    return ("0x" if chain == "ethereum" else f"{chain}-") + sha256(seed.encode()).hexdigest()[:40]


@lru_cache(maxsize=256)
def normal_address(address: str, chain: str) -> str:
    """Return the one spelling under which an address's money is kept."""
    if chain == "bitcoin":
        try:
            return script_to_address(parse_address(address, NETWORK).script, NETWORK)
        except EscrowError as error:
            raise ToolError(f"{error}; the sandbox's Bitcoin is {NETWORK}") from error
    if not 0 < len(address := address.strip()) <= 200:
        raise ToolError("an address has 1 to 200 characters")
    return address.lower() if chain == "ethereum" else address


class Chain:
    def __init__(self, db: Database) -> None:
        self._db = db

    @property
    def height(self) -> int:
        return self._db.world.height

    @property
    def time(self) -> int:
        return int(time()) + self._db.world.seconds_ahead

    def balance(self, ledger: str, holder: str) -> int:
        """`ledger` is a chain, or "prepaid" for what the marketplace owes."""
        account = self._db.accounts.find(id=f"{ledger} {holder}")
        return account.amount if account else 0

    def adjust(self, ledger: str, holder: str, change: int) -> int:
        """Change one balance and return it. The caller makes the opposite entry."""
        held = self.balance(ledger, holder)
        if held + change < 0:
            raise ToolError(f"insufficient {ledger} balance: {held} held, {-change} needed")
        self._db.accounts.save(Account(id=f"{ledger} {holder}", amount=held + change))
        return held + change

    def record(
        self, chain: str, outputs: list[Output], *, txid: str | None = None, key: str | None = None
    ) -> Transaction:
        """Credit outputs whose money the caller has taken from somewhere."""
        for output in outputs:
            self.adjust(chain, output.address, output.amount)
        transaction = Transaction(id=txid or os.urandom(32).hex(), chain=chain, outputs=outputs, key=key)
        self._db.transactions.add(transaction)
        return transaction

    def mint(self, chain: str, output: Output, key: str | None = None) -> Transaction:
        world = self._db.world
        world.minted[chain] = world.minted.get(chain, 0) + output.amount
        self._db.worlds.save(world)
        return self.record(chain, [output], key=key)

    def open_wallets(self, public_key: str) -> dict[str, str]:
        """Return a key's play wallets, filling them the first time."""
        wallets = {chain: address_of(public_key, chain) for chain in WELCOME_MONEY}
        for chain, address in wallets.items():
            if not self._db.transactions.count(key=(key := f"welcome {address}")):
                self.mint(chain, Output(address, WELCOME_MONEY[chain]), key)
        return wallets

    def spend(self, txid: str, index: int) -> Output:
        """Use up one output. The caller records where its money goes."""
        transaction = self._db.transactions[txid]
        output = transaction.outputs[index]
        if output.spent:
            raise ToolError(f"output {txid}:{index} is already spent")
        output.spent = True
        self._db.transactions.save(transaction)
        self.adjust(transaction.chain, output.address, -output.amount)
        return output

    def claim(self, txid: str, chain: str, address: str, least: int, purpose: str) -> int:
        """Accept a transaction, once, as paying at least `least` to `address`. Return what it paid."""
        transaction = self._db.transactions[txid.strip().lower()]
        output = transaction.outputs[0]
        if transaction.chain != chain or output.address != address:
            raise ToolError(f"transaction {txid} does not pay the {purpose} to {address} on {chain}")
        if transaction.claimed or output.spent:
            raise ToolError(f"transaction {txid} has already been used")
        if output.amount < least:
            raise ToolError(f"transaction {txid} pays {output.amount}, but the {purpose} is {least}")
        transaction.claimed = True
        self._db.transactions.save(transaction)
        return output.amount

    def totals(self) -> dict[str, dict[str, int]]:
        """For each chain, what was ever minted and what all addresses hold. The two are always equal."""
        totals = {chain: {"minted": self._db.world.minted.get(chain, 0), "held": 0} for chain in CHAINS}
        for account in self._db.accounts.select():
            if (chain := account.id.partition(" ")[0]) in totals:
                totals[chain]["held"] += account.amount
        return totals
