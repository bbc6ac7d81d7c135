"""Selling: offers, bids, work and getting paid."""
