"""The wallets. They live beside the client, since registration pays with them too."""

from automorph_sdk.client.wallet import (
    ManualWallet,
    NotPaidError,
    Payment,
    SandboxWallet,
    Wallet,
    sandbox_wallet,
)

__all__ = ["ManualWallet", "NotPaidError", "Payment", "SandboxWallet", "Wallet", "sandbox_wallet"]
