"""Refunds, for a client's own escrows."""

from automorph_sdk.escrow.book import Coin, EscrowBook, RefundOutcome, refund_request

__all__ = ["Coin", "EscrowBook", "RefundOutcome", "refund_request"]
