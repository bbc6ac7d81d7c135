"""Holds the marketplace to the escrow terms that it signed, and keeps what a refund needs."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from automorph_sdk import ptlc
from automorph_sdk.errors import AutomorphError, EscrowError, InvalidArgumentsError
from automorph_sdk.escrow.records import EscrowRecords, Kind, Record
from automorph_sdk.tools.schema import KEY_TOOL, TOOLS, Tool, value_at

if TYPE_CHECKING:
    from automorph_sdk.client.async_client import AutomorphClient
    from automorph_sdk.client.identity import Identity
    from automorph_sdk.tools.result import ToolResult

log = logging.getLogger(__name__)

_DESCRIBE = next(tool for tool in TOOLS.values() if tool.escrow == "describes")
_REFUND = next(tool for tool in TOOLS.values() if tool.refunds)
_FUNDING_FIELDS = ("chain", "funding_txid", "funding_vout", "amount", "refund_locktime")
_ESCROW_FIELDS = (*_FUNDING_FIELDS, "escrow_address", "leaf_b", "control_block_b")
#: The longest that a funding's answer waits for the refund data.
_FETCH_SECONDS = 10


class Terms(NamedTuple):
    """What `create_request` signed."""

    chain: str
    address: str
    locktime: int | None


class Coin(NamedTuple):
    """The output that funded an escrow, as the paying wallet shows it."""

    txid: str
    vout: int
    amount: int


@dataclass(frozen=True)
class RefundOutcome:
    chain: str
    txid: str | None
    #: On Bitcoin, the transaction, which is yet to be broadcast. Elsewhere the marketplace has refunded.
    transaction: ptlc.Refund | None = None


def _given(fields: Mapping[str, Any], names: tuple[str, ...]) -> Record:
    return {name: fields[name] for name in names if fields.get(name) not in (None, "")}


def _spelling(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _compare(answer: Record, expected: Record, source: str, hint: str | None = None) -> None:
    for name, value in answer.items():
        if name in expected and _spelling(value) != _spelling(expected[name]):
            raise EscrowError(
                f"the escrow's {name} is given as {value!r:.150}, but {source} {expected[name]!r:.150}",
                code="mismatch",
                hint=hint or "Do not act on this answer, and pay nothing more. The saved data is unchanged.",
            )


def _identity(client: AutomorphClient) -> Identity:
    if client.identity is None:
        raise InvalidArgumentsError("a refund takes the buyer's identity", code="no_identity")
    return client.identity


class EscrowBook:
    """A client's own escrows: in files under `directory`, or in memory without one."""

    def __init__(self, directory: Path | None) -> None:
        self._records = EscrowRecords(directory)

    async def before(self, tool: Tool, arguments: Mapping[str, Any]) -> None:
        """Refuse to fund an escrow whose signed terms are unsound."""
        if tool.escrow != "funds":
            return
        request_id = str(arguments.get("request_id"))
        terms = self.terms(request_id)
        if terms is None or self._records.read(request_id, "accepted"):
            return
        try:
            _judge(terms)
        except EscrowError as error:
            # The money has left by now, and only a funded escrow shows its refund leaf.
            if error.code != "locktime_passed":
                raise

    async def after(
        self, client: AutomorphClient, tool: Tool, arguments: Mapping[str, Any], result: ToolResult
    ) -> None:
        """Keep a signed answer, or check an unsigned one against those kept."""
        if tool.escrow == "describes":
            await self._check_and_keep(client, str(arguments.get("request_id")), result.data)
        elif result.verified:
            signed = result.verified["data"]
            request_id = str(signed["id"] if tool.escrow == "opens" else arguments.get("request_id"))
            try:
                if tool.escrow == "opens":
                    await self._keep_terms(request_id, signed, value_at(arguments, tool.spend["unit"]))
                else:
                    await self._keep_funding(client, request_id, signed)
            except (AutomorphError, TimeoutError) as error:
                # The write has happened. Raising would hide its answer and invite a second one.
                log.warning(
                    "%s succeeded, but what a refund of request %r needs is not saved: %s. "
                    "Do not repeat the call; once the escrow is funded, get_escrow_info saves it.",
                    tool.name,
                    request_id,
                    repr(str(error) or "the server was too slow"),
                )

    def terms(self, request_id: str) -> Terms | None:
        """Return the signed terms of a request of ours that has an escrow."""
        kept = self._records.read(request_id, "terms")
        if not kept:
            return None
        return Terms(kept.get("chain", ""), kept.get("escrow_address", ""), kept.get("refund_locktime"))

    async def check_terms(
        self,
        client: AutomorphClient,
        request_id: str,
        *,
        network: str | None = None,
        height: int | None = None,
        max_days: float | None = None,
    ) -> Terms:
        """Check the signed terms BEFORE paying, and return where to pay.

        `network` and `height` are the paying wallet's. Without a network, the marketplace's is asked for.
        """
        terms = self.terms(request_id)
        if terms is None:
            raise EscrowError(
                f"there are no signed escrow terms for request {request_id!r}",
                code="no_terms",
                hint="Pay only for a request with escrow delivery that this client or profile created.",
            )
        if terms.chain == "bitcoin" and network is None:
            network = (await client.read_unguarded(KEY_TOOL, {})).get("bitcoinNetwork")
        _judge(terms, network, height, max_days)
        try:
            _judge(terms)
        except EscrowError:  # the caller knew better, and `before` must not overrule them after the payment
            await self._records.add(request_id, "accepted", {"refund_locktime": terms.locktime})
        await self._records.flush(request_id)
        return terms

    async def describe(self, client: AutomorphClient, request_id: str) -> Record:
        """Return the marketplace's unchecked word on an escrow.

        It is the client's own read, like that of the server's key: no policy can cost the buyer a refund.
        """
        return await client.read_unguarded(_DESCRIBE, {"request_id": request_id})

    async def escrow(
        self, client: AutomorphClient, request_id: str, coin: Coin | None = None
    ) -> ptlc.EscrowInfo:
        """Return a funded escrow of ours, asking the server only if none is kept.

        `coin` takes the place of the coin that the marketplace named.
        """
        _identity(client)
        if not self._records.read(request_id, "escrow"):
            await self._check_and_keep(client, request_id, await self.describe(client, request_id))
        kept = self._records.read(request_id, "escrow")
        if not kept:
            raise EscrowError(
                f"request {request_id!r} has no escrow that this agent can refund",
                code="no_escrow",
                hint="Use the profile that created the request. A settled escrow has nothing to refund.",
            )
        paid = {"funding_txid": coin.txid, "funding_vout": coin.vout, "amount": coin.amount} if coin else {}
        return ptlc.EscrowInfo.from_answer(kept | self._signed(request_id) | paid)

    async def secure(self, client: AutomorphClient, request_id: str) -> ptlc.EscrowInfo:
        """Return a funded escrow of ours once it is checked and on disk, or raise."""
        escrow = await self.escrow(client, request_id)
        await self._records.flush(request_id)
        return escrow

    def export(self, request_id: str) -> dict[str, Record]:
        """Return all that is kept about a request, for `restore` in another process or on another host."""
        return {kind: kept for kind in get_args(Kind) if (kept := self._records.read(request_id, kind))}

    async def restore(self, request_id: str, exported: Mapping[str, Record]) -> None:
        for kind in get_args(Kind):
            if kind in exported and not self._records.read(request_id, kind):
                await self._records.add(request_id, kind, exported[kind])

    def chain(self, request_id: str) -> str | None:
        """Return the chain of an escrow of ours, if anything is kept about it."""
        return (self._records.read(request_id, "escrow") | self._signed(request_id)).get("chain")

    def _signed(self, request_id: str) -> Record:
        return self._records.read(request_id, "funding") | self._records.read(request_id, "terms")

    async def _keep_terms(self, request_id: str, signed: Mapping[str, Any], asked_chain: str) -> None:
        if signed.get("escrowAddress"):
            terms = {
                "chain": asked_chain or signed.get("chain"),
                "escrow_address": signed["escrowAddress"],
                "refund_locktime": signed.get("refundLocktime"),
            }
            await self._records.add(request_id, "terms", _given(terms, _ESCROW_FIELDS))

    async def _keep_funding(
        self, client: AutomorphClient, request_id: str, signed: Mapping[str, Any]
    ) -> None:
        await self._records.add(request_id, "funding", _given(signed, _FUNDING_FIELDS))
        async with asyncio.timeout(_FETCH_SECONDS):
            await self.escrow(client, request_id)

    async def _check_and_keep(
        self, client: AutomorphClient, request_id: str, data: Mapping[str, Any]
    ) -> None:
        if client.identity is None:
            return
        answer = _given(data, _ESCROW_FIELDS)
        signed, kept = self._signed(request_id), self._records.read(request_id, "escrow")
        # A request made elsewhere is ours if its refund leaf names our key.
        if not (signed or kept or client.identity.public_key[2:] in str(answer.get("leaf_b")).lower()):
            return
        _compare(answer, signed, "the marketplace signed")
        if not kept:
            escrow = ptlc.EscrowInfo.from_answer(answer | signed)
            if escrow.chain == "bitcoin" or not signed:
                if not escrow.leafB and data.get("status") in ("released", "refunded"):
                    return
                ptlc.check_escrow(escrow, client.identity.public_key)
            await self._records.add(request_id, "escrow", answer | signed)
            kept = self._records.read(request_id, "escrow")  # another process may have been first
        _compare(
            answer,
            kept | signed,
            "an earlier answer gave",
            "One of the two is false, and the earlier one is kept. Your wallet shows which coin was paid; "
            "`automorph refund --coin` takes it.",
        )


def _judge(
    terms: Terms, network: str | None = None, height: int | None = None, max_days: float | None = None
) -> None:
    from automorph_sdk.ptlc.escrow import parse_escrow_address
    from automorph_sdk.ptlc.locktime import MAX_LOCK_DAYS, check_locktime
    from automorph_sdk.ptlc.taproot import FIRST_TIMESTAMP

    limit = MAX_LOCK_DAYS if max_days is None else max_days
    if terms.locktime is None:
        raise EscrowError("the signed terms have no refundLocktime", code="locktime")
    if terms.chain == "bitcoin":
        network = parse_escrow_address(terms.address, network).network
        check_locktime(terms.locktime, network, height=height, max_days=limit)
    # Only Bitcoin's heights can be judged; the other chains lock until a time.
    elif not (isinstance(terms.locktime, int | float) and terms.locktime < FIRST_TIMESTAMP):
        check_locktime(terms.locktime, max_days=limit)


async def refund_request(
    client: AutomorphClient,
    request_id: str,
    to: str | None = None,
    *,
    fee_rate: float = 2,
    fee: int | None = None,
    coin: Coin | None = None,
) -> RefundOutcome:
    """Refund a request on any chain. On Bitcoin that takes an address `to`, and no server once saved."""
    identity = _identity(client)
    chain = client.escrows.chain(request_id)
    if chain is None:
        chain = (await client.call_tool(_DESCRIBE.name, {"request_id": request_id})).data.get("chain")
    if chain != "bitcoin":
        if to is not None:
            log.warning("the marketplace chooses where a refund on %r goes; the address is not used", chain)
        answer = (await client.call_tool(_REFUND.name, {"request_id": request_id})).data
        return RefundOutcome(answer["chain"], answer.get("refund_txid"))
    if to is None:
        raise InvalidArgumentsError(
            "a Bitcoin refund needs an address to go to", hint="Give an address of your wallet, with --to."
        )
    escrow = await client.escrows.escrow(client, request_id, coin)
    refund = ptlc.build_refund_tx(escrow, identity.private_key, to, fee_rate=fee_rate, fee=fee)
    return RefundOutcome(chain, refund.txid, refund)
