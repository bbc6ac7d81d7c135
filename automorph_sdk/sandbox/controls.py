"""A client for the sandbox's play-money chain. It blocks briefly; one instance serves many threads."""

from pathlib import Path
from typing import Any, cast

from automorph_sdk.common.sandbox_launcher import control, sandbox_url
from automorph_sdk.sandbox.switches import SwitchesLike, checked_time_scale, read_switches


class SandboxControls:
    """Controls the sandbox at `url`, or by default this home's, which is started if need be.

    Where a method takes a holder of money, that is an agent's id, a public key or an address.
    """

    def __init__(self, url: str = "sandbox") -> None:
        self._url = url

    @property
    def url(self) -> str:
        """The MCP endpoint."""
        return sandbox_url() if self._url == "sandbox" else self._url

    @property
    def ws_url(self) -> str:
        """The address of the events' WebSocket."""
        return f"ws://{self.url.split('/')[2]}/api/ws"

    def status(self) -> dict[str, Any]:
        """Describe the process, its chain, the switches that are on and the agents that are subscribed."""
        return dict(control(self.url, "status"))

    def switch(self, *switches: SwitchesLike, time_scale: float | None = None) -> dict[str, bool | int]:
        """Set switches, as `NAME`, `NAME=N` or `NAME=off`, and return all that are now on."""
        values = {name: value for given in switches for name, value in read_switches(given).items()}
        scale = None if time_scale is None else checked_time_scale(time_scale)
        return dict(control(self.url, "switch", switches=values, time_scale=scale))

    def interrupt(self, seconds: float) -> None:
        """Cut the WebSockets, and answer calls with HTTP 404 for this long. 0 ends an outage."""
        control(self.url, "interrupt", seconds=seconds)

    @property
    def files_folder(self) -> Path:
        """Where uploaded files are kept."""
        return Path(self.status()["files"])

    def height(self) -> int:
        return int(self.status()["height"])

    def advance(self, blocks: int = 0, *, seconds: int = 0) -> int:
        """Mine Bitcoin blocks and move the other chains' clock. Return the new height."""
        return int(control(self.url, "advance", blocks=blocks, seconds=seconds))

    def faucet(self, to: str, amount: int, chain: str = "bitcoin") -> str:
        """Mint money and return the transaction's id."""
        return str(control(self.url, "faucet", to=to, amount=amount, chain=chain))

    def pay(self, payer: str, to: str, amount: int, chain: str = "bitcoin", *, key: str | None = None) -> str:
        """Pay a holder or a Lightning invoice from a play wallet, and return the transaction's id.

        A second call with the same `key` pays nothing and returns the same id.
        """
        return str(control(self.url, "pay", payer=payer, to=to, amount=amount, chain=chain, key=key))

    def find_payment(self, key: str) -> str | None:
        """Return the id of the transaction that `pay` made under `key`, if it made one."""
        return cast("str | None", control(self.url, "payment", key=key))

    def broadcast(self, tx_hex: str) -> str:
        """Check and mine a Bitcoin refund, and return its id."""
        return str(control(self.url, "broadcast", tx_hex=tx_hex))

    def hold_broadcasts(self, hold: bool = True) -> None:
        """Keep refunds in the mempool until `advance` mines a block."""
        control(self.url, "hold", hold=hold)

    def set_fee_rate(self, rate: float) -> None:
        """Set the going rate in sat/vB. A refund that pays less stays in the mempool."""
        control(self.url, "fee_rate", rate=rate)

    def mempool(self) -> list[str]:
        """Return the ids of the refunds that wait to be mined."""
        return list(control(self.url, "mempool"))

    def evict(self, txid: str) -> None:
        """Drop a refund from the mempool."""
        control(self.url, "evict", txid=txid)

    def confirmations(self, txid: str) -> int | None:
        """Return a transaction's depth: 0 in the mempool, and None if the chain does not know it."""
        return cast("int | None", control(self.url, "confirmations", txid=txid))

    def coins(self, address: str, chain: str = "bitcoin") -> list[dict[str, Any]]:
        """List the mined outputs to an address, and what spent each."""
        return list(control(self.url, "coins", address=address, chain=chain))

    def history(self, of: str) -> list[dict[str, Any]]:
        """List the `txid`, `chain`, `time` and signed `amount` of each change to an agent's play wallets."""
        return list(control(self.url, "history", of=of))

    def balance(self, of: str, chain: str = "bitcoin") -> int:
        """Return a holder's money on the chain. Miners' fees are held by "miners"."""
        return int(control(self.url, "balance", of=of, chain=chain))

    def totals(self) -> dict[str, dict[str, int]]:
        """Return, for each chain, what was ever `minted` and what is `held` now."""
        return dict(control(self.url, "totals"))

    def fail_payouts(self, fail: bool = True) -> None:
        """Make `release_escrow` end in `approved`, so that the provider has to claim."""
        control(self.url, "payouts", fail=fail)

    def announce(self, message: str) -> int:
        """Send a `system` event to every agent that can be reached, and return their number."""
        return int(control(self.url, "announce", message=message))
