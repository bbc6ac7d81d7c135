"""Esplora's HTTP API, which mempool's servers also speak."""

import asyncio
import struct
from hashlib import sha256
from typing import Annotated, TypeVar

import aiohttp
import msgspec
from embit.script import Script
from embit.transaction import Transaction, TransactionInput, TransactionOutput
from msgspec import Meta, Struct

from automorph_sdk.common.network import backoff
from automorph_sdk.money.chains.source import (
    MAX_ANSWER_BYTES,
    MAX_HISTORY,
    Hash,
    Height,
    History,
    MerkleBranch,
    refusal,
)

T = TypeVar("T")
Word = Annotated[int, Meta(ge=0, le=0xFFFFFFFF)]

_PAGE = 25
_REMEMBERED = 2000


class _Status(Struct):
    confirmed: bool
    block_height: Height | None = None

    @property
    def height(self) -> int:
        return (self.block_height or 0) if self.confirmed else 0


class _Input(Struct):
    txid: Hash
    vout: Word
    scriptsig: str
    sequence: Word


class _Output(Struct):
    scriptpubkey: str
    value: Annotated[int, Meta(ge=0, lt=1 << 62)]


class _Transaction(Struct):
    txid: Hash
    version: int
    locktime: Word
    vin: list[_Input]
    vout: list[_Output]
    status: _Status

    def serialize(self) -> bytes:
        """Without witnesses, which neither its id nor a wallet needs."""
        inputs = [
            TransactionInput(bytes.fromhex(i.txid), i.vout, Script(bytes.fromhex(i.scriptsig)), i.sequence)
            for i in self.vin
        ]
        outputs = [TransactionOutput(o.value, Script(bytes.fromhex(o.scriptpubkey))) for o in self.vout]
        return bytes(Transaction(self.version & 0xFFFFFFFF, inputs, outputs, self.locktime).serialize())


class _Block(Struct):
    height: Height
    timestamp: Word
    version: Word = 0
    previousblockhash: str | None = None
    merkle_root: str = ""
    bits: Word = 0
    nonce: Word = 0

    def header(self) -> bytes:
        hashes = (bytes.fromhex(text or "")[::-1] for text in (self.previousblockhash, self.merkle_root))
        return struct.pack("<I32s32sIII", self.version, *hashes, self.timestamp, self.bits, self.nonce)


class _Merkle(Struct):
    pos: Height
    merkle: list[Hash]


class EsploraSource:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._session: aiohttp.ClientSession | None = None
        # A history holds its transactions whole, which saves asking for each.
        self._listed: dict[str, _Transaction] = {}

    async def _request(self, path: str, body: str | None = None) -> bytes | None:
        """Return None for 404. While the server says that we ask too often, wait; the caller bounds that."""
        self._session = self._session or aiohttp.ClientSession(trust_env=True)
        attempt = 0
        while True:
            try:
                async with self._session.request(
                    "GET" if body is None else "POST", self._url + path, data=body, allow_redirects=False
                ) as response:
                    data = bytearray()
                    async for chunk in response.content.iter_any():
                        data += chunk
                        if len(data) > MAX_ANSWER_BYTES:
                            raise ValueError(f"an answer is over {MAX_ANSWER_BYTES >> 20} MiB")
            except aiohttp.ClientHttpProxyError as error:  # Its text holds the proxy's password.
                raise OSError(f"the proxy answered HTTP {error.status}") from None
            except aiohttp.ClientError as error:
                raise OSError(str(error) or type(error).__name__) from error
            if response.status != 429:
                break
            await asyncio.sleep(backoff(attempt, first=0.5))
            attempt += 1
        if response.status == 400:
            raise refusal(data.decode(errors="replace"))
        if response.status not in (200, 404):
            raise OSError(f"it answered HTTP {response.status}")
        return bytes(data) if response.status == 200 else None

    async def _require(self, path: str, body: str | None = None) -> bytes:
        if (data := await self._request(path, body)) is None:
            raise OSError(f"it has no {path}; an Esplora address usually ends in /api")
        return data

    async def _get(self, shape: type[T], path: str) -> T:
        return msgspec.json.decode(await self._require(path), type=shape)

    async def _blocks(self, start: int, count: int) -> list[_Block]:
        """A page runs down from the height that it names."""
        blocks: list[_Block] = []
        while len(blocks) < count:
            top = start + count - 1 - len(blocks)
            page = await self._get(list[_Block], f"/blocks/{top}")
            if not page or [block.height for block in page] != list(range(top, top - len(page), -1)):
                raise ValueError(f"it lists other blocks than those from {top}")
            blocks += page
        return blocks[:count][::-1]

    async def genesis(self) -> str:
        return str(msgspec.convert((await self._require("/block-height/0")).decode().strip(), Hash))

    async def height(self) -> int:
        return int(msgspec.json.decode(await self._require("/blocks/tip/height"), type=Height))

    async def block_times(self, start: int, count: int) -> list[int]:
        return [block.timestamp for block in await self._blocks(start, count)]

    async def headers(self, start: int, count: int) -> list[bytes]:
        return [block.header() for block in await self._blocks(start, count)]

    async def fee_rate(self, blocks: int) -> float | None:
        estimates = await self._get(dict[int, float], "/fee-estimates")
        sooner = [target for target in estimates if target <= blocks]
        return estimates[max(sooner) if sooner else min(estimates)] if estimates else None

    async def history(self, script: bytes) -> History:
        """The first page has the mempool, then confirmed transactions, newest first.

        Blockstream's server gives 25 confirmed ones there, and mempool's gives 25 of both kinds together.
        """
        path = f"/scripthash/{sha256(script).hexdigest()}/txs"
        history: History = {}
        page = await self._get(list[_Transaction], path)
        if len(page) >= _PAGE and not page[-1].status.confirmed:
            page = await self._get(list[_Transaction], f"{path}/mempool")
            page += await self._get(list[_Transaction], f"{path}/chain")
        while True:
            known = len(history)
            history |= {entry.txid: entry.status.height for entry in page}
            if len(self._listed) > _REMEMBERED:
                self._listed.clear()
            self._listed |= {entry.txid: entry for entry in page}
            if len(page) < _PAGE or not page[-1].status.confirmed or not known < len(history) <= MAX_HISTORY:
                return history
            page = await self._get(list[_Transaction], f"{path}/chain/{page[-1].txid}")

    async def _transaction(self, txid: str) -> _Transaction | None:
        # Not /status, which calls an unknown transaction unconfirmed.
        data = await self._request(f"/tx/{txid}")
        return None if data is None else msgspec.json.decode(data, type=_Transaction)

    async def raw_transaction(self, txid: str) -> bytes | None:
        found = self._listed.pop(txid, None) or await self._transaction(txid)
        return found.serialize() if found else None

    async def transaction_height(self, txid: str) -> int | None:
        found = await self._transaction(txid)
        return found.status.height if found else None

    async def merkle_branch(self, txid: str, height: int) -> MerkleBranch:
        proof = await self._get(_Merkle, f"/tx/{txid}/merkle-proof")
        return MerkleBranch(proof.pos, proof.merkle)

    async def broadcast(self, tx_hex: str) -> None:
        await self._require("/tx", tx_hex)

    async def drop_link(self) -> None:
        """aiohttp has closed that request's connection, and other requests still use the session."""

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()
