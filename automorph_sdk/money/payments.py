"""Makes payments at most once, whatever fails: past the guard, and with the intent on disk first."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from automorph_sdk.common.callbacks import call_back
from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    InvalidArgumentsError,
    JobError,
    OutcomeUnknownError,
)
from automorph_sdk.money.wallet import ManualWallet, NotPaidError, Payment, PaymentUnknownError, Wallet

if TYPE_CHECKING:
    from automorph_sdk.guard import Guard
    from automorph_sdk.guard.ticket import AsyncTicket
    from automorph_sdk.store import Store

_TABLE = "CREATE TABLE bills (id TEXT PRIMARY KEY, doc TEXT NOT NULL)"
_ACTION = "pay"
_PLAIN_WORD = re.compile(r"[!-~]{1,200}")


@dataclass
class Bill:
    """Payments that the guard admits together, made in order. The last is the main one."""

    payments: list[Payment]
    txids: list[str]
    #: The kind of wallet that was handed the next payment, while the outcome is not known.
    in_doubt: str | None = None

    @property
    def due(self) -> list[Payment]:
        return self.payments[len(self.txids) :]


def declare_bills(store: Store) -> None:
    store.declare("payments", _TABLE)


class Cashier:
    """Pays the bill `name`. Calls must be made inside the guard's run of that name.

    `fence` runs inside each write to the store, and raises if this worker may no longer pay.
    """

    def __init__(
        self, name: str, store: Store, guard: Guard | None, fence: Callable[[], object] = lambda: None
    ) -> None:
        self._name, self._store, self._guard, self._fence = name, store, guard, fence
        self._doc: str | None = None

    async def load(self) -> Bill | None:
        row = await self._store.call(self._store.one, "SELECT doc FROM bills WHERE id = ?", (self._name,))
        self._doc = row[0] if row else None
        if self._doc is None:
            return None
        fields = json.loads(self._doc)
        return Bill([Payment(**payment) for payment in fields.pop("payments")], **fields)

    async def recover(self, wallet: Wallet | None) -> Bill | None:
        """Return the bill as an earlier try left it, with every doubt settled by the wallet."""
        bill = await self.load()
        if bill and bill.in_doubt:
            # That one wallet has no record of a payment says nothing of another. A person can look in any.
            knows = bill.in_doubt == type(wallet).__name__ or isinstance(wallet, ManualWallet)
            if not (knows and (find := getattr(wallet, "find", None))):
                raise PaymentUnknownError.about(bill.due[0])
            await self.resolve(bill, await ask_wallet(find, bill.due[0]))
        elif bill:
            await self._square_budgets(bill)
        return bill

    async def resolve(self, bill: Bill, txid: str | None) -> None:
        """Record that the doubtful payment was made by `txid`, or with None that it was not made."""
        if txid is not None:
            bill.txids.append(_checked_txid(txid))
        bill.in_doubt = None
        await self._save(bill)
        await self._square_budgets(bill)

    async def correct(self, bill: Bill, txids: Mapping[str, str | None]) -> None:
        """Replace the transactions of a paid bill, by purpose."""
        bill.txids = [
            _checked_txid(txids.get(payment.purpose) or txid)
            for payment, txid in zip(bill.payments, bill.txids, strict=True)
        ]
        await self._save(bill)

    async def pay(self, bill: Bill, wallet: Wallet, request_id: str | None = None) -> None:
        """Make the payments that are due."""
        if not bill.due:
            return
        for payment in bill.due:
            if not _PLAIN_WORD.fullmatch(payment.address):
                raise NotPaidError(f"the {payment.purpose}'s address {payment.address!r:.80} is malformed")
        await self._save(bill, durable=False)
        ticket = await self._admit(bill, request_id)
        try:
            while bill.due:
                if ticket and bill.txids:  # a wallet can take minutes over each payment
                    await ticket.require_not_halted()
                await self._send(bill, wallet)
        finally:
            # With a payment in doubt and none known, the reservation stays until the doubt is settled.
            if ticket and bill.txids:
                await ticket.succeeded()
            elif ticket and not bill.in_doubt:
                await ticket.cancel()

    async def _admit(self, bill: Bill, request_id: str | None) -> AsyncTicket | None:
        """One admission covers the bill, so that no budget or approval can strand half of it."""
        if self._guard is None:
            return None
        *fees, main = bill.due
        arguments: dict[str, object] = {"address": main.address, "amount": main.amount, "chain": main.chain}
        arguments |= {"fee_address": fees[0].address, "fee": fees[0].amount} if fees else {}
        arguments |= {"request_id": request_id} if request_id else {}
        # Once part of a bill is paid, the budgets have counted all of it.
        spend = None if bill.txids else (sum(payment.amount for payment in bill.due), main.chain)
        return await self._guard.admit_async(_ACTION, arguments, spend=spend, job=request_id)

    async def _send(self, bill: Bill, wallet: Wallet) -> None:
        payment = bill.due[0]
        await self._save(Bill(bill.payments, bill.txids, in_doubt=type(wallet).__name__))
        bill.in_doubt = type(wallet).__name__
        try:
            bill.txids.append(_checked_txid(await call_back(wallet.pay, payment)))
        except NotPaidError:
            bill.in_doubt = None
            await self._save(bill)
            raise
        except Exception as error:
            raise OutcomeUnknownError(
                f"{payment} may have been paid: {_failure(error)}", code="wallet"
            ) from error
        bill.in_doubt = None
        # Not fenced: whoever holds the job now is better off knowing that the money left.
        await self._save(bill, fenced=False)

    async def _save(self, bill: Bill, *, durable: bool = True, fenced: bool = True) -> None:
        """Replace the version that was read. Of two processes that pay one bill, only one gets to."""
        doc = json.dumps(asdict(bill))

        def write() -> None:
            with self._store.transaction(durable=durable) as tx:
                if fenced:
                    self._fence()
                if not tx.execute(
                    "INSERT INTO bills VALUES (?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET doc = excluded.doc WHERE bills.doc = ?",
                    (self._name, doc, self._doc or ""),
                ):
                    raise JobError("another process is making this payment", code="job_busy")
            self._doc = doc

        await self._store.call(write)

    async def _square_budgets(self, bill: Bill) -> None:
        await square_reservations(self._guard, self._name, _ACTION, ran=bool(bill.txids))


async def square_reservations(
    guard: Guard | None, run: str, action: str, *, ran: bool, job: str | None = None
) -> None:
    """Tell the budgets how a run's interrupted `action` ended."""

    def square(guard: Guard) -> None:
        for held in guard.budgets.reservations(run):
            with suppress(InvalidArgumentsError):  # a person has just settled it
                if held.action == action and ran:
                    guard.budgets.settle(held.id, job)
                elif held.action == action:
                    guard.budgets.free(held.id)

    if guard:
        await guard.store.call(square, guard)


async def ask_wallet(method: Callable[..., Any], argument: object) -> Any:
    """Call a wallet's method that is safe to call again."""
    try:
        return await call_back(method, argument)
    except AutomorphError:
        raise
    except Exception as error:
        raise ConnectionFailedError(
            f"the wallet failed: {_failure(error)}", code="wallet", hint="Check the wallet, and try again."
        ) from error


def _failure(error: Exception) -> str:
    """A wallet's own words may quote its node's password, and ours reach models and logs."""
    return str(error) if isinstance(error, AutomorphError) else type(error).__name__


def _checked_txid(txid: object) -> str:
    if not (isinstance(txid, str) and _PLAIN_WORD.fullmatch(txid.strip())):
        raise InvalidArgumentsError(f"{txid!r:.80} is not a transaction id")
    return txid.strip()
