"""Signs, saves, broadcasts and bumps the wallet's payments."""

import logging
import threading
import time
from dataclasses import replace

from embit.script import Script
from embit.transaction import Transaction, TransactionInput, TransactionOutput

from automorph_sdk.errors import ConnectionFailedError, ToolError
from automorph_sdk.money.chain import FEE_TARGET
from automorph_sdk.money.chains.blocks import REPLACEABLE, read_transaction
from automorph_sdk.money.chains.server import ChainServer
from automorph_sdk.money.wallets.bitcoin.keys import PrivateKeys, PublicKeys
from automorph_sdk.money.wallets.bitcoin.planning import TransactionPlan
from automorph_sdk.money.wallets.bitcoin.state import WalletState, WalletTransaction
from automorph_sdk.money.wallets.bitcoin.storage import WalletStorage
from automorph_sdk.money.wallets.bitcoin.sync import sync

log = logging.getLogger(__name__)

_FRESH_SECONDS = {"regtest": 0.25}
_DEFAULT_FRESH_SECONDS = 10


class Outbox:
    """The wallet's link to the chain. However many jobs ask at once, the server is asked once."""

    def __init__(self, storage: WalletStorage, keys: PublicKeys, chain: ChainServer) -> None:
        self._storage, self._keys, self._chain = storage, keys, chain
        self._refreshing, self._sending = threading.Lock(), threading.Lock()
        self._fresh_until = self._wide_until = 0.0
        self._failure: ConnectionFailedError | None = None
        #: The server's estimate at the last refresh, in sat/vB.
        self.fee_rate = 0.0
        #: The node's reason for each transaction that it refused at the last try.
        self.refusals: dict[str, str] = {}

    @property
    def priced_out(self) -> frozenset[str]:
        return frozenset(txid for txid, reason in self.refusals.items() if "fee" in reason)

    def refresh(self, *, wide: bool = False, force: bool = False) -> WalletState:
        """Sync and send what is missing, unless that was just done. Return the state."""
        with self._refreshing:
            if force or time.monotonic() >= (self._wide_until if wide else self._fresh_until):
                self._failure = None
                try:
                    sync(self._storage, self._keys, self._chain, wide=wide)
                    self.fee_rate = self._chain.fee_rate(FEE_TARGET)
                    self.send_missing(again=True)
                except ConnectionFailedError as error:
                    self._failure = error
                seconds = _FRESH_SECONDS.get(self._chain.network, _DEFAULT_FRESH_SECONDS)
                self._fresh_until = time.monotonic() + seconds
                self._wide_until = self._fresh_until if wide else self._wide_until
            if failure := self._failure:
                raise ConnectionFailedError(str(failure), code=failure.code, hint=failure.hint) from failure
        return self._storage.state()

    def send_missing(self, *, again: bool = False) -> bool:
        """Broadcast, parents first, what the server has not got. Tell whether it took any.

        What it has refused is tried only with `again`.
        """
        with self._sending:
            state, sent = self._storage.state(), set[str]()
            refusals = {} if again else dict(self.refusals)
            for record in state.live.values():
                if record.height is not None or not record.is_ours or record.txid in refusals:
                    continue
                if refused := [parent.txid for parent in state.parents(record) if parent.txid in refusals]:
                    refusals[record.txid] = refusals[refused[0]]
                    continue
                try:
                    sent.add(self._chain.broadcast(record.raw.hex()))
                except ToolError as refusal:
                    refusals[record.txid] = str(refusal)
                    if record.txid not in self.refusals:
                        log.warning(
                            "transaction %s is saved, and will be sent again: %s", record.txid, refusal
                        )
            self.refusals = refusals
            if sent:
                with self._storage.locked() as state:
                    unseen = [
                        one for one in state.records.values() if one.txid in sent and one.height is None
                    ]
                    self._storage.save(state, [replace(record, height=0) for record in unseen])
            return bool(sent)

    def sign(self, state: WalletState, plan: TransactionPlan, signer: PrivateKeys) -> WalletTransaction:
        """Return the record of a planned transaction, for the caller to name and save."""
        inputs = [
            TransactionInput(bytes.fromhex(coin.outpoint[0]), coin.outpoint[1], sequence=REPLACEABLE)
            for coin in plan.inputs
        ]
        paid = [plan.recipient, *((self._keys.script(path), amount) for path, amount in plan.change)]
        outputs = [TransactionOutput(amount, Script(script)) for script, amount in paid]
        spent = [
            (coin.path, TransactionOutput(coin.amount, Script(self._keys.script(coin.path))))
            for coin in plan.inputs
        ]
        raw = signer.sign(Transaction(2, inputs, outputs), spent)
        owned = {vout: path for vout, (path, _) in enumerate(plan.change, 1)}
        txid, number = read_transaction(raw).txid, self._storage.next_number()
        return WalletTransaction(
            txid, raw, number, None, owned, -plan.recipient[1], plan.fee, signed_at=state.tip
        )
