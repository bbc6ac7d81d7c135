"""The payments of one job or registration, as the store keeps them."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from automorph_sdk.errors import StoreError
from automorph_sdk.money.accounts import declare_accounts
from automorph_sdk.money.wallet import Payment
from automorph_sdk.store.damage import reading_saved

if TYPE_CHECKING:
    from automorph_sdk.store import Store

_TABLE = "CREATE TABLE bills (id TEXT PRIMARY KEY, doc TEXT NOT NULL)"
_VERSION = 2
_PAYMENT_FIELDS = {member.name for member in fields(Payment)}


@dataclass
class Bill:
    """Payments that the guard admits together, made in order. The last is the main one."""

    payments: list[Payment]
    #: The transaction of each payment that has been made, in order.
    txids: list[str]
    #: The id of the wallet that was handed the next payment, while the outcome is not known.
    in_doubt: str | None = None
    #: Those of `txids` that can never confirm, whose payments are due again.
    dropped: list[str] = field(default_factory=list)
    #: What miners take: the estimate that the guard admitted, and once all is confirmed, the fact.
    miner_fee: int = 0
    #: Whether the guard has admitted and counted the rest, which the wallet was too busy to pay at once.
    admitted: bool = False
    #: What a newer release saved beside these fields.
    unknown: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def due(self) -> list[Payment]:
        return [payment for payment in self.payments if self.txid(payment.purpose) is None]

    @property
    def is_counted(self) -> bool:
        """Once a bill is begun, the budgets have counted all of it."""
        return bool(self.txids) or self.admitted

    @property
    def cost(self) -> int:
        return sum(payment.amount for payment in self.payments) + self.miner_fee

    def txid(self, purpose: str) -> str | None:
        """Return the transaction that paid for `purpose`, unless there is none or it can never confirm."""
        for payment, txid in zip(self.payments, self.txids, strict=False):
            if payment.purpose == purpose and txid not in self.dropped:
                return txid
        return None

    def record(self, payment: Payment, txid: str) -> None:
        index = self.payments.index(payment)
        self.txids[index : index + 1] = [txid]
        self.dropped = [dropped for dropped in self.dropped if dropped in self.txids and dropped != txid]

    def to_json(self) -> str:
        known = vars(self).copy()
        unknown = known.pop("unknown")
        extras = dict(enumerate(unknown.get("payments", [])))
        known["payments"] = [extras.get(index, {}) | vars(item) for index, item in enumerate(self.payments)]
        return json.dumps(unknown | known | {"version": _VERSION})

    @classmethod
    @reading_saved("a bill")
    def from_json(cls, text: str) -> Bill:
        """Version 1 has no number, and its `in_doubt` is a class's name, which is no real wallet's id."""
        saved = json.loads(text)
        if saved.pop("version", 1) > _VERSION:
            raise StoreError(
                "a bill was saved by a newer release", code="newer_format", hint="Upgrade the SDK."
            )
        payments = [
            Payment(**{name: item.pop(name) for name in _PAYMENT_FIELDS & item.keys()})
            for item in saved["payments"]
        ]
        known = {
            name: saved.pop(name)
            for name in {"txids", "in_doubt", "dropped", "miner_fee", "admitted"} & saved.keys()
        }
        return cls(payments, **known, unknown=saved)


def declare_bills(store: Store) -> None:
    """Create the tables that a `Cashier` writes to."""
    store.declare("payments", _TABLE)
    declare_accounts(store)


def read_bill(store: Store, name: str) -> Bill | None:
    """Return the bill of the job `name`. If it is `in_doubt`, the doubtful payment is `due[0]`."""
    row = store.one("SELECT doc FROM bills WHERE id = ?", (name,))
    return Bill.from_json(row[0]) if row else None
