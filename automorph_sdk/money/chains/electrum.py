"""The Electrum protocol, version 1.4: JSON-RPC, a line each, over TCP or TLS."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from itertools import count as numbers
from time import monotonic
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from automorph_sdk.errors import ToolError
from automorph_sdk.money.chains.blocks import block_hash, block_time, read_transaction
from automorph_sdk.money.chains.source import MAX_ANSWER_BYTES, Hash, Height, History, MerkleBranch, refusal

T = TypeVar("T")

_HEADER_BYTES = 80
_OUTPUTS_TRIED = 3
#: ElectrumX 2 holds an answer for up to a second, until it has a kilobyte to send. This asks for one.
_FILLER = ("blockchain.block.headers", 0, 7)
_LEAST_PATIENCE = 0.005


class _Reply(Struct):
    id: int | None = None
    result: Any = None
    error: Any = None


class _Tip(Struct):
    height: Height


class _Headers(Struct):
    hex: str


class _Entry(Struct):
    tx_hash: Hash
    #: -1 in the mempool, with a parent that is there too.
    height: Annotated[int, Meta(ge=-1)]


class _Merkle(Struct):
    pos: Height
    merkle: list[Hash]


class _Connection:
    """Any number of requests share it, and all fail when it does."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._ids = numbers()
        self._waiting: dict[int | None, asyncio.Future[_Reply]] = {}
        #: How long an answer may take before it is taken to be held back. None if the server holds none.
        self._patience: float | None = None
        self._next_filler = 0.0
        self.reading = asyncio.create_task(self._read(reader))

    async def greet(self) -> None:
        began = monotonic()
        if "ElectrumX 2" in str(await self.ask("server.version", "automorph", "1.4")):
            self._patience = _LEAST_PATIENCE + 2 * (monotonic() - began)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        failure: Exception = ConnectionResetError("it closed the connection")
        try:
            while line := await reader.readline():
                reply = msgspec.json.decode(line, type=_Reply)
                if (waiter := self._waiting.get(reply.id)) and not waiter.done():
                    waiter.set_result(reply)
        except (OSError, ValueError) as error:
            failure = error
        finally:
            self._writer.transport.abort()
            for waiter in self._waiting.values():
                if not waiter.done():
                    waiter.set_exception(failure)

    async def ask(self, method: str, *params: object) -> Any:
        if self.reading.done():
            raise ConnectionResetError("it closed the connection")
        number, patience = self._send(method, *params), self._patience
        waiter = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            while patience and not (await asyncio.wait([waiter], timeout=patience))[0]:
                if monotonic() >= self._next_filler:
                    self._next_filler = monotonic() + patience / 2
                    self._send(*_FILLER)
                patience *= 2
            reply = await waiter
        finally:
            del self._waiting[number]
        if reply.error is not None:
            raise refusal(reply.error.get("message") if isinstance(reply.error, dict) else reply.error)
        return reply.result

    def _send(self, method: str, *params: object) -> int:
        number = next(self._ids)
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        self._writer.write(msgspec.json.encode(request) + b"\n")
        return number


class ElectrumSource:
    def __init__(self, host: str, port: int, tls: bool) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()

    async def _ask(self, shape: type[T], method: str, *params: object) -> T:
        async with self._connecting:
            if self._connection is None or self._connection.reading.done():
                streams = await asyncio.open_connection(
                    self._host, self._port, ssl=self._tls or None, limit=MAX_ANSWER_BYTES
                )
                self._connection = _Connection(*streams)
                await self._connection.greet()
            connection = self._connection
        return msgspec.convert(await connection.ask(f"blockchain.{method}", *params), shape)

    async def genesis(self) -> str:
        return block_hash((await self.headers(0, 1))[0])

    async def height(self) -> int:
        return (await self._ask(_Tip, "headers.subscribe")).height

    async def block_times(self, start: int, count: int) -> list[int]:
        return [block_time(header) for header in await self.headers(start, count)]

    async def headers(self, start: int, count: int) -> list[bytes]:
        data = bytes.fromhex((await self._ask(_Headers, "block.headers", start, count)).hex)
        if len(data) != count * _HEADER_BYTES:
            raise refusal(f"it has no block {start + count - 1}")
        return [data[at : at + _HEADER_BYTES] for at in range(0, len(data), _HEADER_BYTES)]

    async def fee_rate(self, blocks: int) -> float | None:
        coins_per_kilobyte = await self._ask(float, "estimatefee", blocks)
        return None if coins_per_kilobyte == -1 else round(coins_per_kilobyte * 1e5, 3)

    async def history(self, script: bytes) -> History:
        entries = await self._ask(list[_Entry], "scripthash.get_history", sha256(script).digest()[::-1].hex())
        return {entry.tx_hash: max(0, entry.height) for entry in entries}

    async def raw_transaction(self, txid: str) -> bytes | None:
        with suppress(ToolError):
            return bytes.fromhex(await self._ask(str, "transaction.get", txid))
        return None

    async def transaction_height(self, txid: str) -> int | None:
        """The protocol gives a height only in the history of an address, which may be too long to serve."""
        if (raw := await self.raw_transaction(txid)) is None:
            return None
        scripts = [script for script, amount in read_transaction(raw).outputs if amount]
        for script in scripts[::-1][:_OUTPUTS_TRIED]:
            with suppress(ToolError):
                return (await self.history(script)).get(txid, 0)
        raise refusal(f"it serves the history of no output of {txid}")

    async def merkle_branch(self, txid: str, height: int) -> MerkleBranch:
        proof = await self._ask(_Merkle, "transaction.get_merkle", txid, height)
        return MerkleBranch(proof.pos, proof.merkle)

    async def broadcast(self, tx_hex: str) -> None:
        await self._ask(str, "transaction.broadcast", tx_hex)

    async def drop_link(self) -> None:
        await self.close()

    async def close(self) -> None:
        if self._connection:
            self._connection.reading.cancel()
            await asyncio.wait([self._connection.reading])
