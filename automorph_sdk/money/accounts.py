"""Every movement of the agent's money. On each chain, the rows sum to what the agent holds."""

from __future__ import annotations

import csv
import time
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TextIO, cast, get_args

from automorph_sdk.common.times import timestamp

if TYPE_CHECKING:
    from automorph_sdk.store import Store

Kind = Literal[
    "deposit",
    "escrow",
    "bid_fee",
    "registration_fee",
    "miner_fee",
    "refund",
    "payout",
    "platform_fee",
    "send",
    "sweep",
]

# Amounts are text, since wei do not fit 64 bits.
_TABLES = """
CREATE TABLE account_rows (
    key TEXT PRIMARY KEY, kind TEXT NOT NULL, amount TEXT NOT NULL, chain TEXT NOT NULL, txid TEXT, job TEXT,
    holder TEXT NOT NULL, play_money INTEGER NOT NULL, note TEXT NOT NULL, time REAL NOT NULL
);
CREATE INDEX account_rows_by_time ON account_rows (time);
CREATE INDEX account_rows_by_txid ON account_rows (txid);
CREATE INDEX account_rows_by_job ON account_rows (job);
CREATE TABLE account_days (
    day INTEGER, chain TEXT, play_money INTEGER, spent TEXT NOT NULL, earned TEXT NOT NULL,
    PRIMARY KEY (day, chain, play_money)
)
"""
_DAY = 86_400
_TRANSFERS = ("deposit", "send", "sweep")
_EARNINGS = ("payout", "platform_fee")
#: What a bare transfer is called, once a row of one of these kinds names its transaction.
_EXPLAINED_BY = {"deposit": ("refund", "payout"), "send": ("escrow", "bid_fee", "registration_fee")}
_COLUMNS = ("time", "job", "kind", "chain", "txid", "amount", "play_money", "note")


class Movement(NamedTuple):
    """One row of the accounts. `amount` is in base units, and below 0 for money that left."""

    #: A movement is recorded once: another with the same key takes its place.
    key: str
    kind: Kind
    amount: int
    chain: str
    txid: str | None = None
    job: str | None = None
    #: The agent's public key, or the id of the wallet that recorded it.
    holder: str = ""
    play_money: bool = False
    note: str = ""
    #: Unix seconds. With 0, the time at which it is first recorded.
    time: float = 0

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"time": timestamp(datetime.fromtimestamp(self.time, UTC))}
        return {name: fields[name] for name in _COLUMNS}


class DayTotal(NamedTuple):
    """One UTC day. `spent` is escrows and fees less refunds; `earned` is payouts less the platform's fees."""

    day: date
    chain: str
    play_money: bool
    spent: int
    earned: int


def kind_of_payment(purpose: str) -> Kind:
    kind = purpose.replace(" ", "_")
    return cast(Kind, kind) if kind in get_args(Kind) else "send"


def declare_accounts(store: Store) -> None:
    store.declare_lazily("accounts", _TABLES)


class Accounts:
    """The accounts in `store`. Every method blocks, so from async code use `store.call`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        declare_accounts(store)

    def record(self, *movements: Movement) -> None:
        """Save movements, all or none. One of amount 0 leaves no row.

        Money that was seen to move is a deposit or a send only until a job's row names its transaction.
        """
        with self._store.transaction() as tx:
            for new in movements:
                earlier = self._remove(new.key)
                peers = self._select("txid = ?", new.txid)
                self.forget(*(peer.key for peer in peers if new.kind in _EXPLAINED_BY.get(peer.kind, ())))
                if not new.amount or any(peer.kind in _EXPLAINED_BY.get(new.kind, ()) for peer in peers):
                    continue
                new = new._replace(time=earlier[0].time if earlier else new.time or time.time())
                stored = new._asdict() | {"amount": str(new.amount), "play_money": int(new.play_money)}
                tx.execute(f"INSERT INTO account_rows VALUES ({_marks(stored)})", tuple(stored.values()))
                self._add_to_day(new, new.amount)

    def forget(self, *keys: str) -> None:
        """Remove the rows of a transaction that was replaced, or that a reorganisation undid."""
        with self._store.transaction():
            for key in keys:
                self._remove(key)

    def rows(
        self,
        *,
        since: float | None = None,
        before: float | None = None,
        job: str | None = None,
        txid: str | None = None,
        holders: Collection[str] | None = None,
        newest: int | None = None,
    ) -> list[Movement]:
        """Return movements, oldest first; or, with `newest`, that many, newest first."""
        tests = {"time >= ?": since, "time < ?": before, "job = ?": job, "txid = ?": txid}
        given = {test: value for test, value in tests.items() if value is not None}
        conditions = ["1 = 1", *given]
        if holders is not None:
            conditions.append(f"holder IN ({_marks(holders) or 'NULL'})")
        order = "time, key" if newest is None else f"time DESC, key DESC LIMIT {int(newest)}"
        return self._select(f"{' AND '.join(conditions)} ORDER BY {order}", *given.values(), *holders or ())

    def by_day(self, since: float = 0) -> list[DayTotal]:
        """Return what was spent and earned on each day, oldest first, however many rows there are."""
        found = self._store.query(
            "SELECT day, chain, play_money, spent, earned FROM account_days WHERE day >= ? ORDER BY 1, 2, 3",
            (int(since // _DAY),),
        )
        return [
            DayTotal(
                datetime.fromtimestamp(day * _DAY, UTC).date(), chain, bool(play), int(spent), int(earned)
            )
            for day, chain, play, spent, earned in found
        ]

    def _select(self, condition: str, *params: object) -> list[Movement]:
        found = self._store.query(
            f"SELECT {', '.join(Movement._fields)} FROM account_rows WHERE {condition}", params
        )
        return [
            Movement(key, kind, int(amount), chain, txid, job, holder, bool(play), note, at)
            for key, kind, amount, chain, txid, job, holder, play, note, at in found
        ]

    def _remove(self, key: str) -> list[Movement]:
        with self._store.transaction() as tx:
            removed = self._select("key = ?", key)
            for movement in removed:
                tx.execute("DELETE FROM account_rows WHERE key = ?", (movement.key,))
                self._add_to_day(movement, -movement.amount)
        return removed

    def _add_to_day(self, movement: Movement, change: int) -> None:
        if movement.kind in _TRANSFERS:
            return
        day = (int(movement.time // _DAY), movement.chain, int(movement.play_money))
        with self._store.transaction() as tx:
            find = "SELECT spent, earned FROM account_days WHERE day = ? AND chain = ? AND play_money = ?"
            spent, earned = map(int, tx.one(find, day) or (0, 0))
            sums = (spent, earned + change) if movement.kind in _EARNINGS else (spent - change, earned)
            tx.execute(
                "INSERT INTO account_days VALUES (?, ?, ?, ?, ?) ON CONFLICT (day, chain, play_money) "
                "DO UPDATE SET spent = excluded.spent, earned = excluded.earned",
                (*day, *map(str, sums)),
            )


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def write_csv(movements: Iterable[Movement], file: TextIO) -> None:
    """Write movements as CSV, in which no text can be taken for a spreadsheet's formula."""
    writer = csv.writer(file)
    writer.writerow(_COLUMNS)
    for movement in movements:
        writer.writerow(_as_text(cell) for cell in movement.as_json().values())


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # A line break, a tab or a semicolon would start a new cell in some spreadsheets.
    text = "".join(character if character.isprintable() else " " for character in cell).replace(";", ",")
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
