"""Wallets, chains, payments and accounts."""
