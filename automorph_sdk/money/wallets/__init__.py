"""The wallets that ship."""
