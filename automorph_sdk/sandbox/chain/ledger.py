"""Play money: balances by address, and the transactions that moved them. Nothing is ever destroyed."""

import os
from time import time

from automorph_sdk.errors import ToolError
from automorph_sdk.sandbox.chain.addresses import address_of, normal_address
from automorph_sdk.sandbox.database import MarketDatabase
from automorph_sdk.sandbox.records import Account, Output, PlayTransaction, Unconfirmed
from automorph_sdk.sandbox.settings import CHAINS, WELCOME_MONEY
from automorph_sdk.signing.jsontext import JsonObject

MINERS = "miners"


def new_txid() -> str:
    return os.urandom(32).hex()


class PlayLedger:
    def __init__(self, db: MarketDatabase) -> None:
        self._db = db
        self.network = db.world.network

    def address_of(self, public_key: str, chain: str) -> str:
        return address_of(public_key, chain, self.network)

    def normal_address(self, address: str, chain: str) -> str:
        return normal_address(address, chain, self.network)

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
        self,
        chain: str,
        outputs: list[Output],
        *,
        txid: str | None = None,
        key: str | None = None,
        sender: str | None = None,
    ) -> PlayTransaction:
        """Credit outputs from `sender`, or with money that the caller has taken from somewhere."""
        if sender:
            self.adjust(chain, sender, -sum(output.amount for output in outputs))
        for output in outputs:
            self.adjust(chain, output.address, output.amount)
        transaction = PlayTransaction(
            id=txid or new_txid(), chain=chain, outputs=outputs, key=key, sender=sender, height=self.height
        )
        row = self._db.transactions.add(transaction)
        for address in {output.address for output in outputs} | {sender} - {None}:
            self._db.execute("INSERT INTO coin VALUES (?, ?)", (address, row))
        return transaction

    def mint(self, chain: str, output: Output, key: str | None = None) -> PlayTransaction:
        with self._db.changing_world() as world:
            world.minted[chain] = world.minted.get(chain, 0) + output.amount
        return self.record(chain, [output], key=key)

    def open_wallets(self, public_key: str) -> dict[str, str]:
        """Return a key's play wallets, filling them the first time."""
        wallets = {chain: self.address_of(public_key, chain) for chain in WELCOME_MONEY}
        for chain, address in wallets.items():
            if not self._db.transactions.count(key=(key := f"welcome {address}")):
                self.mint(chain, Output(address, WELCOME_MONEY[chain]), key)
        return wallets

    def spend(self, txid: str, index: int, spender: str) -> Output:
        """Use up one output. The caller records where its money goes."""
        transaction = self._db.transactions[txid]
        output = transaction.outputs[index]
        if output.spent:
            raise ToolError(f"output {txid}:{index} is already spent")
        output.spent, output.spent_by = True, spender
        if waiting := self.waiting_spend(txid, index):
            self.evict(waiting.id)
        self._db.transactions.save(transaction)
        self.adjust(transaction.chain, output.address, -output.amount)
        return output

    def waiting_spend(self, txid: str, index: int) -> Unconfirmed | None:
        """Return the transaction in the mempool that spends an output."""
        clause = "WHERE id = (SELECT spender FROM mempool_input WHERE txid = ? AND vout = ?)"
        return next(self._db.mempool.select(clause, (txid, index)), None)

    def evict(self, txid: str) -> None:
        self._db.mempool.delete(self._db.mempool[txid])
        self._db.execute("DELETE FROM mempool_input WHERE spender = ?", (txid,))

    def confirmations(self, txid: str) -> int | None:
        if transaction := self._db.transactions.find(id=txid):
            return self.height - transaction.height + 1
        return 0 if self._db.mempool.count(id=txid) else None

    def coins(self, chain: str, address: str) -> list[JsonObject]:
        """List every mined output to an address, oldest first."""
        return [
            self._coin(transaction, index)
            for transaction in self._involving(chain, address)
            for index, output in enumerate(transaction.outputs)
            if output.address == address and output.amount
        ]

    def _involving(self, chain: str, address: str) -> list[PlayTransaction]:
        found = self._db.transactions.select(
            "JOIN coin USING (seq) WHERE address = ? ORDER BY coin.seq", [address]
        )
        return [transaction for transaction in found if transaction.chain == chain]

    def history(self, chain: str, address: str) -> list[JsonObject]:
        """List the changes to a play wallet, oldest first. They sum to its balance."""
        rows: list[JsonObject] = []
        for tx in self._involving(chain, address):
            received = sum(output.amount for output in tx.outputs if output.address == address)
            sent = sum(output.amount for output in tx.outputs) if tx.sender == address else 0
            rows.append({"txid": tx.id, "chain": chain, "time": tx.created_at, "amount": received - sent})
        # Format 1 did not record who paid, so its payments make one row, with no transaction.
        if rows and (rest := self.balance(chain, address) - sum(row["amount"] for row in rows)):
            rows.insert(1, {"txid": None, "chain": chain, "time": rows[0]["time"], "amount": rest})
        return rows

    def _coin(self, transaction: PlayTransaction, index: int) -> JsonObject:
        output, waiting = transaction.outputs[index], self.waiting_spend(transaction.id, index)
        spender = waiting.id if waiting else output.spent_by
        # Format 1 did not record what spent an output, and mined everything at once.
        depth = self.confirmations(spender) if spender else 1 if output.spent else None
        return {
            "txid": transaction.id,
            "vout": index,
            "amount": output.amount,
            "confirmations": self.height - transaction.height + 1,
            "spent": depth is not None,
            "spent_by": spender,
            "spent_confirmations": depth,
        }

    def claim(self, txid: str, chain: str, address: str, least: int, purpose: str) -> tuple[int, int]:
        """Accept a transaction, once, as paying `least` or more to `address`. Return (vout, amount)."""
        transaction = self._db.transactions[txid]
        paying = [(out.amount, at) for at, out in enumerate(transaction.outputs) if out.address == address]
        if transaction.chain != chain or not paying:
            raise ToolError(f"transaction {txid} does not pay the {purpose} to {address} on {chain}")
        amount, index = max(paying)
        if transaction.claimed or transaction.outputs[index].spent:
            raise ToolError(f"transaction {txid} has already been used")
        if amount < least:
            raise ToolError(f"transaction {txid} pays {amount}, but the {purpose} is {least}")
        transaction.claimed = True
        self._db.transactions.save(transaction)
        return index, amount

    def totals(self) -> dict[str, dict[str, int]]:
        """For each chain, what was ever minted and what all addresses hold. The two are always equal."""
        totals = {chain: {"minted": self._db.world.minted.get(chain, 0), "held": 0} for chain in CHAINS}
        for account in self._db.accounts.select():
            if (chain := account.id.partition(" ")[0]) in totals:
                totals[chain]["held"] += account.amount
        return totals
