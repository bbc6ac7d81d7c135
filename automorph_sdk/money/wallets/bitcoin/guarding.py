"""Takes what the wallet pays past its profile's guard, unless the ledger shows that a job has done so."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from automorph_sdk.actions.own import RAISE_FEE, WALLET_SEND
from automorph_sdk.client.saved.settings import ProfileSettings
from automorph_sdk.common import observer
from automorph_sdk.common.home import store_location
from automorph_sdk.errors import GuardError, InvalidArgumentsError
from automorph_sdk.guard.context import committing
from automorph_sdk.guard.guard import Guard
from automorph_sdk.ledger.ledger import Ledger
from automorph_sdk.ledger.rows import MAIN, LedgerRow, rows_where
from automorph_sdk.money import bookings
from automorph_sdk.money.bills import ledger_fields
from automorph_sdk.money.payments import brake_reason
from automorph_sdk.money.tables import declare_bills
from automorph_sdk.money.wallet import NotPaidError, Payment, is_paying_for_job
from automorph_sdk.ptlc.address import parse_address, script_to_address
from automorph_sdk.store import Store, Transaction


class _AdmittedMeanwhile(Exception):
    """Another caller has had the same payment admitted, so it is counted already."""


class _Attempt:
    """One caller's try at a payment that belongs to no job.

    The payment's row names every try that may yet make it, and only the last to be refused frees the row.
    """

    def __init__(self, store: Store, payment: Payment, wallet_id: str) -> None:
        self.id = os.urandom(8).hex()
        self._store, self._payment, self._wallet_id = store, payment, wallet_id

    def is_for(self, row: LedgerRow) -> bool:
        wanted = (self._payment.address, self._payment.amount, self._wallet_id)
        return (row.address, row.amount, row.wallet) == wanted

    def join(self) -> bool:
        """Rely on the row that another caller has made. Return False if there is none."""
        with self._store.transaction() as tx:
            rows = [row for row in Ledger.of(tx).rows(self._payment.key) if self.is_for(row)]
            for row in rows:
                Ledger.of(tx).change(row, attempt=f"{row.attempt} {self.id}")
        return bool(rows)

    @contextmanager
    def leaving_if_refused(self) -> Iterator[None]:
        try:
            yield
        except (NotPaidError, GuardError):
            self._leave()
            raise

    def _leave(self) -> None:
        with self._store.transaction() as tx:
            rows = Ledger.of(tx).rows(self._payment.key)
            tries = str(rows[0].attempt).split() if rows and rows[0].state == "reserved" else []
            if self.id not in tries:
                return
            if others := " ".join(each for each in tries if each != self.id):
                bookings.change(tx, self._payment.key, attempt=others)
            else:
                Ledger.of(tx).free(self._payment.key)


class WalletGuard:
    """A payment counts as admitted while the ledger has a reserved row with its key, address and amount."""

    def __init__(self, directory: Path, store: Store, network: str) -> None:
        self._directory, self._store, self._network = directory, store, network
        declare_bills(store)

    def _open(self) -> Guard:
        notify = ProfileSettings(self._directory).get("notify_url")
        policy = self._directory / "policy.toml"
        return Guard(store=store_location(self._directory), policy_file=policy, notify=notify)

    @cached_property
    def _halts(self) -> Guard:
        return Guard(store=self._store, notify="")

    def _brake(self, guard: Guard) -> str | None:
        return None if is_paying_for_job.get() else brake_reason(guard, self._network)

    def _row(self, key: str) -> LedgerRow | None:
        return next(iter(rows_where(self._store, "id = ? AND scope = ?", key, MAIN)), None)

    def _admitted_row(self, payment: Payment) -> LedgerRow | None:
        row, wanted = self._row(payment.key), ("reserved", payment.address, payment.amount)
        return row if row and (row.state, row.address, row.amount) == wanted else None

    def require_allowed(self, payments: Sequence[Payment], miner_fee: int) -> None:
        """Raise if the guard would let only some of these through, which would strand the rest."""
        if unseen := [payment for payment in payments if not self._admitted_row(payment)]:
            cost = sum(payment.amount for payment in unseen) + miner_fee
            with self._open() as guard:
                for payment in unseen:
                    decision = guard.check(
                        WALLET_SEND, _arguments(payment, miner_fee), spend=(cost, "bitcoin")
                    )
                    if decision.effect == "block":
                        cause = "; ".join(decision.reasons)
                        raise NotPaidError(
                            f"the wallet's profile refuses {payment}: {cause}", code=decision.code
                        )

    @contextmanager
    def paying(
        self, payment: Payment, wallet_id: str, miner_fee: Callable[[], int], *, has_failed: bool = False
    ) -> Iterator[None]:
        """Admit a payment for the block, unless that has been done. `has_failed` is for a second try."""
        attempt = _Attempt(self._store, payment, wallet_id)
        if (row := self._admitted_row(payment)) and (row.action != WALLET_SEND.name or attempt.join()):
            with attempt.leaving_if_refused() if row.action == WALLET_SEND.name else nullcontext():
                self._halts.require_not_halted(WALLET_SEND)
                yield
            return
        if has_failed:
            self._forget_failed(payment)
        with self._open() as guard, sending(guard, payment, wallet_id, miner_fee(), self._brake(guard)):
            yield

    def _forget_failed(self, payment: Payment) -> None:
        with self._store.transaction() as tx:
            if any(row.action == WALLET_SEND.name for row in Ledger.of(tx).rows(payment.key)):
                Ledger.of(tx).free(payment.key)

    def note_sent(self, payment: Payment, txid: str, miner_fee: int) -> None:
        """Post a payment that no job follows. A job posts its own."""
        row = self._row(payment.key)
        if row and (row.action, row.state) == (WALLET_SEND.name, "reserved"):
            with self._store.transaction() as tx:
                bookings.post(tx, row, txid)
                bookings.change(tx, payment.key, miner_fee=miner_fee)
            observer.payment(payment.job, payment.purpose, payment.amount, payment.chain, txid)

    def note_failed(self, keys: Sequence[str]) -> None:
        """Give back to the budgets the payments that can never confirm, and that no job follows."""
        for row in filter(None, map(self._row, keys)):
            if (row.action, row.state) == (WALLET_SEND.name, "posted"):
                with self._store.transaction() as tx:
                    bookings.set_miner_fee(tx, row.id, 0)
                    bookings.change(tx, row.id, state="voided")

    def described(self, payment: Payment) -> Payment:
        """Return a payment with the purpose and the job that the ledger has for it."""
        row = self._row(payment.key)
        return replace(payment, purpose=row.purpose, job=row.run) if row and row.purpose else payment

    def bumping(self, payment: Payment, cost: int, bump: Callable[[], int]) -> int:
        """Call `bump`, which returns what it cost, once that is admitted."""
        reserved = "job = ? AND action = ? AND state = 'reserved'"
        if any(
            row.amount >= cost
            for row in rows_where(self._store, reserved, payment.key.lower(), RAISE_FEE.name)
        ):
            self._halts.require_not_halted(RAISE_FEE)
            return bump()
        arguments, paid = {"purpose": payment.purpose, "miner_fee": cost, "chain": "bitcoin"}, 0
        with self._open() as guard, committing(lambda _: None):  # A job that calls this has another store.
            brake = self._brake(guard)
            ticket = guard.admit(
                RAISE_FEE, arguments, spend=(cost, "bitcoin"), job=payment.key, require_approval=brake
            )
            try:
                return (paid := bump())
            finally:
                ticket.succeeded(cost=paid) if paid else ticket.cancel()


@contextmanager
def sending(
    guard: Guard, payment: Payment, wallet_id: str, miner_fee: int, require_approval: str | None
) -> Iterator[None]:
    """Admit a payment that belongs to no job, and give it its ledger row, for the block that makes it."""
    attempt, ticket = _Attempt(guard.store, payment, wallet_id), None

    def require_new(tx: Transaction) -> None:
        for row in Ledger.of(tx).rows(payment.key):
            if attempt.is_for(row):
                raise _AdmittedMeanwhile
            raise InvalidArgumentsError(f"the key {payment.key!r:.80} was used for another payment")

    fields = {"miner_fee": miner_fee, "wallet": wallet_id, "attempt": attempt.id, "is_managed": 1}
    while not ticket:
        with suppress(_AdmittedMeanwhile), committing(require_new):
            ticket = guard.admit(
                WALLET_SEND,
                _arguments(payment, miner_fee),
                spend=(payment.amount + miner_fee, "bitcoin"),
                payments=[ledger_fields(payment, run=payment.job, escrow=0, **fields)],
                require_approval=require_approval,
            )
        if not ticket and attempt.join():  # If that row has been freed since, it is admitted anew.
            break
    try:
        with attempt.leaving_if_refused():
            yield
    except BaseException as error:
        if ticket:
            ticket.cancel() if isinstance(error, NotPaidError | GuardError) else ticket.failed(error)
        raise
    if ticket:
        ticket.succeeded()


def _arguments(payment: Payment, miner_fee: int) -> dict[str, object]:
    """One spelling of the address, so that a policy's recipients mean the same however it was given."""
    address = parse_address(payment.address)
    to = script_to_address(address.script, address.network)
    return {"to": to, "amount": payment.amount, "miner_fee": miner_fee, "chain": "bitcoin"}
