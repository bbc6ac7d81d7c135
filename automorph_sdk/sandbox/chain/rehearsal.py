"""Keeps a sandbox in step with a real test chain. The tools read only what this has written down."""

import asyncio
import logging
import re
from contextlib import suppress

from automorph_sdk.errors import AutomorphError, ToolError
from automorph_sdk.money.chain import AsyncChain, Chain, ChainCoin
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.records import Escrow, Output
from automorph_sdk.signing.blobs import read_blob
from automorph_sdk.signing.jsontext import JsonObject

log = logging.getLogger(__name__)

_PAYMENT_FIELDS = {
    "fund_request": ("funding_txid", "bid_fee_txid"),
    "register_agent": ("fee_txid",),
    "credit_balance": ("funding_txid",),
}
_PAYING_OUT = ("release_escrow", "claim_payment")
_TXID = re.compile(r"[0-9a-f]{64}")
_PAYOUT_BLOCKS = 2
_FEE_RATES = (1, 50)
_LOCAL_POLL_SECONDS, _PUBLIC_POLL_SECONDS = 0.5, 15
_UNSETTLED = """WHERE json_extract(CAST(doc AS TEXT), '$.status') IN ('funded', 'locked', 'approved')
    OR json_extract(CAST(doc AS TEXT), '$.payout') IS NOT NULL"""


class Rehearsal:
    def __init__(self, market: Market, node: Chain) -> None:
        self._market, self._node = market, AsyncChain(node)

    async def before(self, tool: str, sent: JsonObject) -> None:
        """Look up what a call depends on. Its arguments are not verified yet, and only say where."""
        fields = _unverified(sent)
        try:
            for name in _PAYMENT_FIELDS.get(tool, ()):
                if txid := fields.get(name):
                    await self._find_payment(str(txid).strip().lower())
            if tool == "create_request":
                await self._read_tip()
            if tool in _PAYING_OUT and (escrow := self._escrow(fields)) and not escrow.payout:
                await self._prepare_payout(escrow)
        except ToolError:
            raise
        except AutomorphError as error:
            raise ToolError(f"the sandbox cannot ask its node, so nothing changed: {error}") from error

    async def after(self, tool: str, sent: JsonObject) -> None:
        if tool in _PAYING_OUT and (escrow := self._escrow(_unverified(sent))):
            await self._send_payout(escrow)

    def _escrow(self, fields: JsonObject) -> Escrow | None:
        request_id = str(fields.get("request_id"))
        return self._market.db.escrows.find(id=request_id) if request_id.isascii() else None

    async def _find_payment(self, txid: str) -> None:
        depth = await self._node.confirmations(txid) if _TXID.fullmatch(txid) else None
        require(depth is not None, f"transaction {txid[:80]!a} not found on {self._node.network}")
        require(depth, f"transaction {txid} has 0 confirmations; 1 is required")
        outputs = [Output(address or "", amount) for address, amount in await self._node.outputs(txid) or ()]
        with self._market.transaction():
            if outputs and not self._market.db.transactions.count(id=txid):
                self._market.chain.record("bitcoin", outputs, txid=txid)

    async def _read_tip(self) -> None:
        if (height := (await self._node.tip()).height) != self._market.chain.height:
            with self._market.transaction(), self._market.db.changing_world() as world:
                world.height = height

    async def _prepare_payout(self, escrow: Escrow) -> None:
        if escrow.status in ("locked", "approved"):
            coin = await self._coin(escrow)
            require(coin, "the escrow's funding is no longer on the chain")
            require(not (coin and coin.spent_by), "the escrow's coin has been spent by a refund")
            least, most = _FEE_RATES
            self._market.payout_fee_rate = min(max(await self._node.fee_rate(_PAYOUT_BLOCKS), least), most)

    async def _coin(self, escrow: Escrow) -> ChainCoin | None:
        coins = await self._node.coins(self._market.db.requests[escrow.id].escrow_address or "")
        return next(
            (c for c in coins if (c.txid, c.vout) == (escrow.funding_txid, escrow.funding_vout)), None
        )

    async def _send_payout(self, escrow: Escrow) -> None:
        """A payout is saved first, and sent again for as long as the chain lacks it."""
        try:
            if escrow.payout:
                await self._node.broadcast(escrow.payout)
        except AutomorphError as error:
            log.warning("The payout of %s was not sent, and will be tried again: %s", escrow.id, error)

    async def watch(self) -> None:
        """Follow the chain until cancelled."""
        pause = _LOCAL_POLL_SECONDS if self._node.network == "regtest" else _PUBLIC_POLL_SECONDS
        failing = False
        while True:
            try:
                await self._read_tip()
                for escrow in list(self._market.db.escrows.select(_UNSETTLED)):
                    await self._follow(escrow)
                failing = False
            except AutomorphError as error:
                if not failing:
                    log.warning("The sandbox cannot follow its node, and keeps trying: %s", error)
                failing = True
            await asyncio.sleep(pause)

    async def _follow(self, escrow: Escrow) -> None:
        market = self._market
        matured = (market.db.requests[escrow.id].refund_locktime or 0) <= market.chain.height
        if not (escrow.payout or matured) or not (coin := await self._coin(escrow)):
            return
        if not coin.spent_by:
            await self._send_payout(escrow)
        elif coin.spent_confirmations:
            with market.transaction():
                escrow = market.db.escrows[escrow.id]
                escrow.payout = None
                market.db.escrows.save(escrow)
                if coin.spent_by != market.db.transactions[coin.txid].outputs[coin.vout].spent_by:
                    market.mark_refunded(escrow)


def _unverified(sent: JsonObject) -> JsonObject:
    with suppress(AutomorphError):
        if isinstance(blob := sent.get("signed_blob"), str):
            return {**sent, **read_blob(blob)}
    return sent
