"""The sandbox's play chain."""

from typing import Any

from automorph_sdk.common.network import SANDBOX
from automorph_sdk.common.sandbox_launcher import control, sandbox_url
from automorph_sdk.money.chain import ChainCoin, Output, Tip


class PlayChain:
    """The `Chain` of the sandbox at `url`."""

    network = "regtest"

    def __init__(self, url: str = SANDBOX) -> None:
        self._url = url

    def control(self, action: str, **arguments: Any) -> Any:
        """Ask the sandbox for one of its control actions."""
        return control(sandbox_url() if self._url == SANDBOX else self._url, action, **arguments)

    def tip(self) -> Tip:
        status = self.control("status")
        return Tip(int(status["height"]), int(status.get("median_time", status["time"])))

    def fee_rate(self, blocks: int) -> float:
        return float(self.control("status")["fee_rate"])

    def confirmations(self, txid: str) -> int | None:
        depth: int | None = self.control("confirmations", txid=txid)
        return depth

    def outputs(self, txid: str) -> list[Output] | None:
        found = self.control("outputs", txid=txid)
        return None if found is None else [Output(output["address"], output["amount"]) for output in found]

    def coins(self, address: str) -> list[ChainCoin]:
        return [
            ChainCoin(
                coin["txid"],
                coin["vout"],
                coin["amount"],
                coin["confirmations"],
                coin["spent_by"],
                coin["spent_confirmations"] or 0,
            )
            for coin in self.control("coins", address=address)
        ]

    def broadcast(self, tx_hex: str) -> str:
        return str(self.control("broadcast", tx_hex=tx_hex))
