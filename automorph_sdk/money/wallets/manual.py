"""A person who pays from a wallet of their own."""

import os
import re
import sys
from collections.abc import Callable

from automorph_sdk.money.wallet import NotPaidError, Payment, PaymentUnknownError

_TXID = re.compile(r"(0x)?[0-9a-fA-F]{64}")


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
