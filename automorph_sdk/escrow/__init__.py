"""The escrow book, and refunds."""
