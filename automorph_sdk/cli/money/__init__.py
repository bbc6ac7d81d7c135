"""Commands for the wallet and the accounts."""
