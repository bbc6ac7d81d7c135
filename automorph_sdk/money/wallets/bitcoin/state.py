"""What the wallet holds, worked out from its transactions. Nothing here does I/O.

Transactions that spend the same coin are rivals, and only one of them can confirm. Every version of a
payment spends the coins of its first version, so a payment confirms at most once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from automorph_sdk.money.chains.blocks import Outpoint, ParsedTransaction, read_transaction
from automorph_sdk.money.wallets.bitcoin.keys import KeyPath

#: A rival this deep, and proved, ends a transaction for good.
DROP_DEPTH = 6
#: A transaction this deep, whose coins were all spent this deep, is no longer looked at.
SETTLED_DEPTH = 12
_COINBASE_MATURITY = 100


@dataclass(frozen=True)
class WalletTransaction:
    """A transaction that pays the wallet or spends from it."""

    txid: str
    raw: bytes
    #: Its place in the order of arrival, which puts parents first.
    number: int
    #: Where the server last saw it: a block, 0 for the mempool, or None.
    height: int | None
    #: The wallet's outputs, by index, less those that were spent long ago.
    owned: Mapping[int, KeyPath]
    #: What the wallet gains by it, apart from `fee`. A payment's is below 0.
    amount: int
    fee: int = 0
    #: The part of `fee` that bumps added.
    raised: int = 0
    #: The key, purpose and job of the payment that it makes.
    payment: str | None = None
    purpose: str | None = None
    job: str | None = None
    #: The chain's height when this wallet signed it, or None if it did not.
    signed_at: int | None = None
    #: Whether the accounts hold it.
    counted: bool = False

    @cached_property
    def parsed(self) -> ParsedTransaction:
        return read_transaction(self.raw)

    @property
    def is_ours(self) -> bool:
        return self.signed_at is not None

    @property
    def recipient(self) -> tuple[bytes, int]:
        """The script and the amount that a payment pays."""
        outputs = [output for output in self.parsed.outputs if output[1] == -self.amount]
        return self.parsed.outputs[0] if self.is_ours else outputs[0]


class WalletCoin(NamedTuple):
    outpoint: Outpoint
    amount: int
    path: KeyPath
    confirmations: int


class Balance(NamedTuple):
    """In sats. `pending` is in transactions that have yet to confirm: deposits, refunds and change."""

    confirmed: int
    pending: int


class WalletState:
    """The open records, at the chain's height `tip`."""

    def __init__(
        self,
        tip: int,
        records: Iterable[WalletTransaction],
        unused: tuple[int, int],
        synced_at: float | None = None,
    ) -> None:
        self.tip, self.synced_at = tip, synced_at
        #: The first address of each keychain that comes after all that were used.
        self.unused = unused
        self.records = {record.txid: record for record in sorted(records, key=lambda one: one.number)}
        self._spenders: dict[Outpoint, list[WalletTransaction]] = defaultdict(list)
        for record in self.records.values():
            for outpoint in () if record.parsed.is_coinbase else record.parsed.inputs:
                self._spenders[outpoint].append(record)
        #: For each transaction that cannot confirm on the present chain, the confirmed one that bars it.
        self.barred_by: dict[str, WalletTransaction] = {}
        for record in self.records.values():
            bars = [rival for rival in self.rivals(record) if rival.height]
            bars += filter(None, (self.barred_by.get(parent.txid) for parent in self.parents(record)))
            if bars and not record.height:
                self.barred_by[record.txid] = max(bars, key=self.depth)
        #: Those that are confirmed, or are expected to be.
        self.live: dict[str, WalletTransaction] = {}
        for record in self.records.values():
            if record.height or self._is_expected(record):
                self.live[record.txid] = record

    def _is_expected(self, record: WalletTransaction) -> bool:
        def rank(one: WalletTransaction) -> tuple[bool, bool, int]:
            # What the wallet signed can be sent again; another's counts only while the server has it.
            stands = one.txid not in self.barred_by and (one.is_ours or one.height == 0)
            return stands, not one.is_ours, one.number

        return (
            rank(record)[0]
            and all(parent.txid in self.live for parent in self.parents(record))
            and all(rank(rival) < rank(record) for rival in self.rivals(record))
        )

    def depth(self, record: WalletTransaction) -> int:
        return max(0, self.tip - record.height + 1) if record.height else 0

    def spenders(self, outpoint: Outpoint) -> list[WalletTransaction]:
        return self._spenders.get(outpoint, [])

    def rivals(self, record: WalletTransaction) -> list[WalletTransaction]:
        return [one for spent in record.parsed.inputs for one in self.spenders(spent) if one is not record]

    def parents(self, record: WalletTransaction) -> list[WalletTransaction]:
        return [self.records[txid] for txid, _ in record.parsed.inputs if txid in self.records]

    def children(self, record: WalletTransaction) -> list[WalletTransaction]:
        """The live ones."""
        spenders = (one for vout in record.owned for one in self.spenders((record.txid, vout)))
        return [child for child in spenders if child.txid in self.live]

    def unconfirmed_kin(
        self, record: WalletTransaction, *, up: bool = False, down: bool = False
    ) -> list[WalletTransaction]:
        """Return `record` with its unconfirmed ancestors, descendants, or all that both ways reach."""
        found, queue = {record.txid: record}, [record]
        for member in queue:
            for kin in (*(self.parents(member) if up else ()), *(self.children(member) if down else ())):
                if not kin.height and kin.txid not in found:
                    found[kin.txid] = kin
                    queue.append(kin)
        return sorted(found.values(), key=lambda one: one.number)

    def coin(self, outpoint: Outpoint) -> WalletCoin:
        record, vout = self.records[outpoint[0]], outpoint[1]
        return WalletCoin(outpoint, record.parsed.outputs[vout][1], record.owned[vout], self.depth(record))

    @cached_property
    def coins(self) -> list[WalletCoin]:
        """All that the wallet will hold once the live transactions have confirmed."""
        outpoints = ((record.txid, vout) for record in self.live.values() for vout in record.owned)
        return [
            self.coin(outpoint)
            for outpoint in outpoints
            if not any(spender.txid in self.live for spender in self.spenders(outpoint))
        ]

    def spendable_coins(self) -> Iterator[WalletCoin]:
        """Confirmed coins, and change that nothing but this wallet's own bump could take away."""
        for coin in self.coins:
            record = self.records[coin.outpoint[0]]
            if any(one.is_ours and one.txid not in self.barred_by for one in self.spenders(coin.outpoint)):
                continue
            if record.height:
                if not record.parsed.is_coinbase or coin.confirmations > _COINBASE_MATURITY:
                    yield coin
            elif all(map(self._is_sound, self.unconfirmed_kin(record, up=True))):
                yield coin

    def _is_sound(self, record: WalletTransaction) -> bool:
        rivals = [rival for rival in self.rivals(record) if rival.txid not in self.barred_by]
        return record.is_ours and record.height == 0 and not rivals

    def balance(self) -> Balance:
        confirmed = sum(coin.amount for coin in self.coins if coin.confirmations)
        return Balance(confirmed, sum(coin.amount for coin in self.coins) - confirmed)

    def is_counted(self, record: WalletTransaction) -> bool:
        """Money has left once it is signed away, and has arrived once it is confirmed."""
        return record.txid in self.live and (bool(record.height) or record.amount < 0)

    def is_dropped(self, record: WalletTransaction) -> bool:
        return record.txid in self.barred_by and self.depth(self.barred_by[record.txid]) >= DROP_DEPTH

    def is_settled(self, record: WalletTransaction) -> bool:
        return self.depth(record) >= SETTLED_DEPTH and all(
            any(self.depth(spender) >= SETTLED_DEPTH for spender in self.spenders((record.txid, vout)))
            for vout in record.owned
        )

    def still_owned(self, record: WalletTransaction) -> Mapping[int, KeyPath]:
        """Leave out the outputs whose spender is settled. Once that is closed, they would look unspent."""
        return {
            vout: path
            for vout, path in record.owned.items()
            if not any(map(self.is_settled, self.spenders((record.txid, vout))))
        }

    def is_void(self, record: WalletTransaction) -> bool:
        """A deposit that left the mempool, which the next look finds again if it comes back."""
        spent = any(self.spenders((record.txid, vout)) for vout in record.owned)
        return record.height is None and not (record.is_ours or record.counted or spent)
