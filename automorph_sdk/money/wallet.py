"""What a wallet must do, and the two that ship: the sandbox's, and a person with a wallet of their own."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote

from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.common.network import SANDBOX, backoff
from automorph_sdk.common.sandbox_launcher import control, sandbox_url
from automorph_sdk.errors import (
    AutomorphError,
    InvalidArgumentsError,
    JobError,
    OutcomeUnknownError,
    ToolError,
)

if TYPE_CHECKING:
    from automorph_sdk.client.async_client import AutomorphClient

_TXID = re.compile(r"(0x)?[0-9a-fA-F]{64}")


@dataclass(frozen=True)
class Payment:
    #: The same on every try of this payment, and never that of another.
    key: str
    chain: str
    address: str
    #: In base units.
    amount: int
    #: "escrow", "bid fee" or "registration fee".
    purpose: str
    #: The public key of the agent that pays.
    payer: str

    def __str__(self) -> str:
        return f"the {self.purpose} of {describe_amount(self.amount, self.chain)} to {self.address}"

    @property
    def uri(self) -> str:
        """BIP 21 on Bitcoin and Litecoin, EIP 681 on Ethereum, and elsewhere the bare address."""
        address = quote(self.address, safe="")
        if self.chain in ("bitcoin", "litecoin"):
            coins = Decimal(self.amount).scaleb(-8).normalize()
            return f"{self.chain}:{address}?amount={coins:f}&label={quote(f'Automorph {self.purpose}')}"
        return f"ethereum:{address}?value={self.amount}" if self.chain == "ethereum" else address


class NotPaidError(JobError):
    """Raised by a wallet that is certain that nothing left it. After any other error, money may have."""

    code = "not_paid"
    hint = "This payment was not made, so it is safe to try again."


class PaymentUnknownError(JobError):
    """`payment` may have left, and only a person can say."""

    code = "payment_unknown"
    hint = "Look in the wallet. Then try again with a ManualWallet at a terminal, which asks what you found."
    payment: Payment

    @classmethod
    def about(cls, payment: Payment) -> PaymentUnknownError:
        error = cls(f"{payment} may have been paid, and the wallet cannot say")
        error.payment = payment
        return error


class Wallet(Protocol):
    """Only `pay` is required. Each method may be sync or async.

    `find(payment)` returns the id of the transaction made under `payment.key`, or None if there is none.
    A wallet that has it must pay at most once per key; without it, a person is asked after a crash.
    `now(chain)` returns the block height on Bitcoin, and Unix seconds elsewhere.
    `broadcast(tx_hex)` sends a Bitcoin refund. `network` names the Bitcoin network that it pays on.
    """

    def pay(self, payment: Payment, /) -> str | Awaitable[str]:
        """Send the payment in a transaction of its own, and return that transaction's id."""


def check_wallet(wallet: object) -> None:
    if wallet is not None and not callable(getattr(wallet, "pay", None)):
        raise InvalidArgumentsError(
            f"a wallet needs a pay(payment) method, which {type(wallet).__name__} lacks"
        )


class SandboxWallet:
    """The play money of whichever agent pays, in the sandbox at `url`."""

    network = "regtest"

    def __init__(self, url: str = SANDBOX) -> None:
        self._url = url

    def _control(self, action: str, **arguments: Any) -> Any:
        return control(sandbox_url() if self._url == SANDBOX else self._url, action, **arguments)

    def pay(self, payment: Payment) -> str:
        terms = {"to": payment.address, "amount": payment.amount, "chain": payment.chain}
        try:
            return str(self._control("pay", payer=payment.payer, key=payment.key, **terms))
        except ToolError as error:
            raise NotPaidError(str(error), hint="`automorph sandbox faucet N` mints play money.") from error

    def find(self, payment: Payment) -> str | None:
        return self._control("payment", key=payment.key) or None

    def now(self, chain: str) -> int:
        return int(self._control("status")["height" if chain == "bitcoin" else "time"])

    def broadcast(self, tx_hex: str) -> str:
        return str(self._control("broadcast", tx_hex=tx_hex))


async def sandbox_wallet(client: AutomorphClient) -> SandboxWallet | None:
    """Return the play wallet if the client's server is a sandbox on this machine.

    What a server says about itself counts for nothing: it must be on loopback and serve the play chain.
    """
    if not isinstance(client.server, str):
        return None
    wallet = SandboxWallet(client.server)
    if client.server == SANDBOX:
        return wallet
    for attempt in range(client.options.retries + 1):
        try:
            await asyncio.to_thread(wallet.now, "bitcoin")
            return wallet
        except OutcomeUnknownError:  # no answer is not yet a no
            await asyncio.sleep(backoff(attempt))
        except (AutomorphError, LookupError, TypeError, ValueError):
            break
    return None


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def ask_at_terminal(question: str) -> str:
    """Return the line that is typed, which is empty at the end of input."""
    print(question, end="", file=sys.stderr, flush=True)
    # Not through sys.stdin, whose lock, held by a waiting thread, would abort the exit after Ctrl-C.
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")


class ManualWallet:
    """Shows each payment with a QR code on stderr, and asks a person for the transaction's id."""

    def __init__(self, ask: Callable[[str], str] | None = None) -> None:
        self._ask = ask

    def _can_ask(self) -> bool:
        return bool(self._ask) or has_terminal()

    def _ask_for_txid(self, payment: Payment) -> str | None:
        while line := (self._ask or ask_at_terminal)("Transaction id (or `no` if you have not paid): "):
            if (answer := line.strip().lower()) in ("n", "no"):
                return None
            if _TXID.fullmatch(answer):
                return answer
            print("A transaction id has 64 hexadecimal digits.", file=sys.stderr)
        raise PaymentUnknownError.about(payment)

    def pay(self, payment: Payment) -> str:
        import segno

        if not self._can_ask():
            raise NotPaidError(
                "paying by hand takes a terminal", hint="Resume in a terminal, or pass another wallet."
            )
        print(f"\nPay {payment}, in a transaction of its own:\n{payment.uri}", file=sys.stderr)
        segno.make(payment.uri, micro=False).terminal(sys.stderr, compact=True, border=2)
        if txid := self._ask_for_txid(payment):
            return txid
        raise NotPaidError(f"{payment} was declined")

    def find(self, payment: Payment) -> str | None:
        if not self._can_ask():
            raise PaymentUnknownError.about(payment)
        print(f"\nLook in your wallet: has {payment} been paid already?", file=sys.stderr)
        return self._ask_for_txid(payment)
