"""A chain as somebody's server tells it: each answer is checked, and comes in bounded time or not at all."""

import asyncio
import math
import os
import re
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from statistics import median_high
from typing import TypeVar

from automorph_sdk.common.background import BackgroundLoop
from automorph_sdk.errors import (
    AutomorphError,
    ConnectionFailedError,
    ErrorCode,
    EscrowError,
    InvalidArgumentsError,
    ToolError,
)
from automorph_sdk.money.chain import ChainCoin, Output, Tip
from automorph_sdk.money.chains.blocks import ParsedTransaction, proves_inclusion, read_transaction
from automorph_sdk.money.chains.source import MAX_HISTORY, History, Source
from automorph_sdk.ptlc.address import parse_address, script_to_address

T = TypeVar("T")
U = TypeVar("U")

_NETWORKS = {
    "000000000019d6689c085ae165831e934ff763ae46a2a6c172b3f1b60a8ce26f": "mainnet",
    "000000000933ea01ad0ee984209779baaec3ced90fa3f408719526f8d77f4943": "testnet",
    "00000000da84f2bafbbc53dee25a72ae507ff4914b867c565be350b0da8bf043": "testnet",
    "00000008819873e925422c1ff0f99f7cc9bbb232af63a077a480a3633bee1ef6": "signet",
}
_MEDIAN_SPAN = 11
#: How old the newest block may be. Mainnet has had no gap of three hours since 2011.
_STALE_SECONDS = {"mainnet": 4 * 3600}
#: For a server with no estimate. A payment that it is too low for is bumped.
_FALLBACK_FEE_RATE = 2.0
_AT_ONCE = 16
_ALREADY_KNOWN = re.compile(r"already.(in|known|have)", re.IGNORECASE)
_HINT = "Nothing was lost. Try again, or choose another server with `automorph wallet set --node URL`."


def chain_error(message: str, code: ErrorCode) -> ConnectionFailedError:
    """`code` is chain_unavailable, chain_behind or chain_untrusted."""
    return ConnectionFailedError(message, code=code, hint=_HINT)


@cache
def _loop_of(process: int) -> BackgroundLoop:
    return BackgroundLoop()


def _close(source: Source, loop: BackgroundLoop) -> None:
    if loop.usable:
        closing = loop.submit(source.close())
        if not loop.is_current():
            with suppress(TimeoutError):
                closing.result(1)


class ChainServer:
    """The `Chain` of an Electrum or Esplora server. `connect_chain` makes one."""

    def __init__(self, name: str, source: Callable[[], Source], network: str | None, timeout: float) -> None:
        #: The server's address, with no path or password.
        self.name = name
        self._new_source, self._network, self._timeout = source, network, timeout
        self._links: dict[int, tuple[Source, BackgroundLoop]] = {}
        self._lock = threading.Lock()
        self._network_checked = False

    @property
    def network(self) -> str:
        if self._network is None:
            self.height()
        return str(self._network)

    def height(self) -> int:
        return self._ask(lambda source: source.height())

    def tip(self) -> Tip:
        height = self.height()
        count = min(_MEDIAN_SPAN, height + 1)
        times = self._ask(lambda source: source.block_times(height + 1 - count, count))
        if (age := time.time() - max(times)) > _STALE_SECONDS.get(self.network, math.inf):
            raise chain_error(
                f"the chain server {self.name} is behind: its newest block, {height}, is "
                f"{age // 3600:.0f} hours old by this machine's clock",
                "chain_behind",
            )
        return Tip(height, median_high(times))

    def block_time(self, height: int) -> int:
        return self._ask(lambda source: source.block_times(height, 1))[0]

    def fee_rate(self, blocks: int) -> float:
        rate = self._ask(lambda source: source.fee_rate(blocks))
        if rate is not None and not 0 <= rate < math.inf:
            raise self.untrusted(f"it gives a fee rate of {rate}")
        return _FALLBACK_FEE_RATE if rate is None else max(1.0, rate)

    def confirmations(self, txid: str) -> int | None:
        txid = _checked_txid(txid)
        height = self._ask(lambda source: source.transaction_height(txid))
        return height and self._depth(height, self.height())

    def outputs(self, txid: str) -> list[Output] | None:
        txid = _checked_txid(txid)
        if (raw := self._ask(lambda source: _raw_transaction(source, txid))) is None:
            return None
        return [Output(self._address(script), amount) for script, amount in read_transaction(raw).outputs]

    def coins(self, address: str) -> list[ChainCoin]:
        return self.script_coins(parse_address(address, self.network).script)

    def script_coins(self, script: bytes) -> list[ChainCoin]:
        (history,) = self.histories([script])
        tip = self.height()
        found = [read_transaction(raw) for raw in self.transactions(history).values()]
        spenders = {spent: spender.txid for spender in found for spent in spender.inputs}

        def coin(funding: ParsedTransaction, vout: int, amount: int) -> ChainCoin:
            spender = spenders.get((funding.txid, vout))
            depths = (self._depth(history.get(txid or "", 0), tip) for txid in (funding.txid, spender))
            return ChainCoin(funding.txid, vout, amount, next(depths), spender, next(depths))

        return [
            coin(funding, vout, amount)
            for funding in found
            for vout, (paid, amount) in enumerate(funding.outputs)
            if paid == script
        ]

    def broadcast(self, tx_hex: str) -> str:
        try:
            txid = read_transaction(bytes.fromhex(tx_hex)).txid
        except ValueError as error:
            raise InvalidArgumentsError(f"cannot broadcast: {error}") from error
        try:
            self._ask(lambda source: source.broadcast(tx_hex))
        except ToolError as refusal:
            if not _ALREADY_KNOWN.search(str(refusal)):
                raise
        return txid

    def histories(self, scripts: Sequence[bytes]) -> list[History]:
        """Return, for each script, the height of every transaction that pays it or spends from it."""
        histories = self._ask_each(lambda source, script: source.history(script), scripts)
        if any(len(history) > MAX_HISTORY for history in histories):
            raise self.untrusted(f"it lists over {MAX_HISTORY:,} transactions for one address")
        return histories

    def transactions(self, history: History) -> dict[str, bytes]:
        """Return a history's transactions, each checked against its id. One may have left the mempool."""
        found = dict(zip(history, self._ask_each(_raw_transaction, list(history)), strict=True))
        for txid, raw in found.items():
            if raw is None and history[txid]:
                raise self.untrusted(f"it lists {txid} as confirmed, and does not give it")
        return {txid: raw for txid, raw in found.items() if raw is not None}

    def require_proof(self, txid: str, height: int, depth: int) -> None:
        """Raise unless the server can prove that `txid` is in block `height`, and `depth` blocks deep."""

        async def check(source: Source) -> None:
            branch, headers = await source.merkle_branch(txid, height), await source.headers(height, depth)
            if not proves_inclusion(txid, *branch, headers, str(self._network)):
                raise ValueError(f"its proof that {txid} is confirmed is false")

        self._ask(check)

    def untrusted(self, cause: object) -> ConnectionFailedError:
        return chain_error(f"the chain server {self.name} cannot be trusted: {cause}", "chain_untrusted")

    def _depth(self, height: int, tip: int) -> int:
        if height > tip:
            raise self.untrusted(f"it has a transaction in block {height}, and its newest block is {tip}")
        return height and tip - height + 1

    def _address(self, script: bytes) -> str | None:
        with suppress(EscrowError):
            return script_to_address(script, self.network)
        return None

    def _ask_each(self, question: Callable[[Source, U], Awaitable[T]], items: Sequence[U]) -> list[T]:
        async def ask_batch(source: Source, batch: Sequence[U]) -> list[T]:
            tasks = [asyncio.ensure_future(question(source, item)) for item in batch]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        answers: list[T] = []
        for start in range(0, len(items), _AT_ONCE):
            answers += self._ask(partial(ask_batch, batch=items[start : start + _AT_ONCE]))
        return answers

    def _ask(self, question: Callable[[Source], Awaitable[T]]) -> T:
        with self._lock:
            if (process := os.getpid()) not in self._links:  # A connection must not cross a fork.
                self._links[process] = self._new_source(), _loop_of(process)
                weakref.finalize(self, _close, *self._links[process])
            source, loop = self._links[process]
        return loop.run(self._bounded(source, question))

    async def _bounded(self, source: Source, question: Callable[[Source], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self._timeout):
                if not self._network_checked:
                    self._check_network(await source.genesis())
                return await question(source)
        except AutomorphError:
            raise
        except OSError as error:
            cause: object = error
            if isinstance(error, TimeoutError):
                cause = f"no answer in {self._timeout:g} s"
                await source.drop_link()
            message = f"the chain server {self.name} cannot be reached: {cause}"
            raise chain_error(message, "chain_unavailable") from error
        except (ValueError, RecursionError) as error:
            raise self.untrusted(f"{error!s:.200}") from error

    def _check_network(self, genesis: str) -> None:
        """A first block that is no public network's is a private chain's, as regtest is."""
        served = _NETWORKS.get(genesis, "regtest")
        if self._network not in (None, served):
            raise InvalidArgumentsError(
                f"the chain server {self.name} is on {served}, not {self._network}",
                code="wrong_network",
                hint="Name a server of the wallet's network.",
            )
        self._network, self._network_checked = served, True


async def _raw_transaction(source: Source, txid: str) -> bytes | None:
    raw = await source.raw_transaction(txid)
    if raw is not None and read_transaction(raw).txid != txid:
        raise ValueError(f"it gives another transaction for {txid}")
    return raw


def _checked_txid(txid: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", txid := txid.strip().lower()):
        raise InvalidArgumentsError(f"{txid!r:.80} is not a Bitcoin transaction's id")
    return txid
