"""The WebSocket on which an agent gets its events."""

import asyncio
from contextlib import suppress

import orjson
from aiohttp import WSMsgType, web

from automorph_sdk.errors import AutomorphError
from automorph_sdk.sandbox.delivery import Mailbox
from automorph_sdk.sandbox.market import Market, require
from automorph_sdk.sandbox.service import MarketService
from automorph_sdk.signing.blobs import MAX_AGE, read_blob, verify_blob
from automorph_sdk.signing.jsontext import parse_json

_MAX_FRAME_BYTES = 64 * 1024
_SUBSCRIBE_SECONDS = 30


async def serve_subscriber(service: MarketService, request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(max_msg_size=_MAX_FRAME_BYTES, compress=False, timeout=1)
    await socket.prepare(request)
    with suppress(ConnectionError, TimeoutError):
        await socket.send_json({"type": "hello", "hmacServerKey": service.market.public_key})
        try:
            await _converse(service, request, socket)
        except AutomorphError as error:
            await socket.send_json({"type": "error", "message": str(error)})
    return socket


async def _converse(service: MarketService, request: web.Request, socket: web.WebSocketResponse) -> None:
    if not request.transport:
        return
    # Cutting off a subscriber that is too far behind tells it of the gap; dropping events would not.
    mailbox = Mailbox(on_overflow=request.transport.abort)
    subscribers, agent_id = service.courier.subscribers, ""
    writer = asyncio.create_task(_write(socket, mailbox))
    try:
        while (
            message := await socket.receive(None if agent_id else _SUBSCRIBE_SECONDS)
        ).type is WSMsgType.TEXT:
            frame = parse_json(message.data)
            kind = frame.get("type") if isinstance(frame, dict) else None
            if kind == "ping":
                mailbox.put(b'{"type":"pong"}')
            elif kind == "subscribe":
                require(not agent_id, "this socket is already subscribed")
                agent_id = _subscriber(service.market, frame.get("signed_blob"))
                subscribers.setdefault(agent_id, set()).add(mailbox)
                mailbox.put(orjson.dumps({"type": "subscribed", "agentId": agent_id}))
    finally:
        writer.cancel()
        if agent_id:
            subscribers[agent_id].discard(mailbox)
            if not subscribers[agent_id]:
                del subscribers[agent_id]


async def _write(socket: web.WebSocketResponse, mailbox: Mailbox) -> None:
    with suppress(ConnectionError):
        while True:
            await socket.send_frame(await mailbox.get(), WSMsgType.TEXT)


def _subscriber(market: Market, blob: str) -> str:
    agent_id = str(read_blob(blob).get("agent_id"))
    require(agent_id.isascii(), "agent not found")
    fields = verify_blob(blob, agent_id, market.contact(agent_id).secret, max_age=MAX_AGE)["data"]
    require(fields.get("action") == "subscribe", 'the blob\'s action must be "subscribe"')
    return agent_id
