"""The profile's wallet, as far as it can be read with no passphrase."""

import time
from pathlib import Path
from typing import Any

from automorph_sdk.errors import AutomorphError
from automorph_sdk.money.wallets.default import profile_wallet

_SYNC_SECONDS = 30.0


class WalletView:
    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._next_sync: float | None = None
        self._problem: str | None = None

    def read(self) -> dict[str, Any]:
        """The first reading gives the saved balance, so that a slow node does not hold up the page."""
        if not (wallet := profile_wallet(self._directory) if self._directory else None):
            return {"wallet": None}
        if self._next_sync is None:
            self._next_sync = time.monotonic()
        elif time.monotonic() > self._next_sync:
            self._next_sync = time.monotonic() + _SYNC_SECONDS
            try:
                wallet.balance()
                self._problem = None
            except AutomorphError as error:
                self._problem = str(error)
        facts = {"network": wallet.network, "address": wallet.address(), "synced_at": wallet.synced_at}
        return {"wallet": facts | wallet.balance(sync=False)._asdict() | {"problem": self._problem}}
