"""Taproot escrows and their refunds."""
