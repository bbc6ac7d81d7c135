"""The parts of a Bitcoin refund: the escrow's coins, the shared transaction, and its rows in the accounts."""
