"""Events by HTTP POST: an ASGI app, and a plain function for other frameworks."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from inspect import isawaitable, iscoroutinefunction
from threading import Lock
from typing import Any

from automorph_sdk.errors import AutomorphError, InvalidArgumentsError, InvalidBlobError
from automorph_sdk.pubsub.event import Event, verify_event
from automorph_sdk.pubsub.handlers import (
    ErrorHandler,
    EventHandler,
    Handlers,
    call,
    call_blocking,
    check_callbacks,
    log_error,
    router,
)
from automorph_sdk.pubsub.recent import Recent, fingerprint
from automorph_sdk.signing.blobs import MAX_AGE
from automorph_sdk.signing.jsontext import MAX_MESSAGE_BYTES, dump_json, parse_json
from automorph_sdk.signing.signer import Signer, as_signer

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class WebhookConfig(Handlers):
    """The agent whose events arrive by webhook, the keys that verify them, and their callbacks."""

    agent_id: str
    agent_private_key: str | Signer = field(repr=False)
    #: The key pinned at registration. A webhook has no `hello` to learn it from.
    server_public_key: str
    on_error: ErrorHandler | None = None
    max_body_bytes: int = MAX_MESSAGE_BYTES

    def __post_init__(self) -> None:
        check_callbacks(self)
        if type(self.max_body_bytes) is not int or not 0 < self.max_body_bytes <= MAX_MESSAGE_BYTES:
            raise InvalidArgumentsError(f"max_body_bytes must be from 1 to {MAX_MESSAGE_BYTES}")


class _Deliveries:
    """Verifies bodies, and sees to it that each blob is handled successfully once. Thread-safe."""

    def __init__(self, config: WebhookConfig) -> None:
        self._config = config
        self._secret = as_signer(config.agent_private_key).shared_secret(config.server_public_key)
        self._lock = Lock()
        self._handled, self._failed = Recent(), Recent()
        self._running: dict[int, Future[int]] = {}

    def admit(self, body: bytes | bytearray | str) -> tuple[Event, Callable[[bool], int]] | Future[int]:
        """Return the event and the function that records its outcome, or the status of an earlier copy."""
        blob = self._blob_in(body)
        key = fingerprint(blob)
        with self._lock:
            known = key in self._handled or key in self._failed or key in self._running
        # A blob that was fresh when it first came stays acceptable, however late the sender tries again.
        event = verify_event(blob, self._config.agent_id, self._secret, None if known else MAX_AGE, None)
        status: Future[int] = Future()
        status.set_running_or_notify_cancel()  # so that no waiting copy can cancel it
        with self._lock:
            if key in self._handled:
                status.set_result(200)
                return status
            if (first := self._running.setdefault(key, status)) is not status:
                return first
        return event, partial(self._settle, key)

    def _settle(self, key: int, succeeded: bool) -> int:
        with self._lock:
            self._failed.discard(key)
            (self._handled if succeeded else self._failed).add(key)
            status = self._running.pop(key)
        status.set_result(200 if succeeded else 500)
        return status.result()

    def check_size(self, size: float) -> None:
        if size > (limit := self._config.max_body_bytes):
            raise InvalidBlobError(f"the webhook's body is over {limit} bytes", code="too_large", status=413)

    def _blob_in(self, body: bytes | bytearray | str) -> str:
        self.check_size(len(body))
        try:
            envelope = parse_json(body)
            blob = envelope.get("data") if isinstance(envelope, dict) else None
            if isinstance(blob, dict):  # the contract does not say whether the blob comes as text
                blob = dump_json(blob).decode()
        except InvalidArgumentsError as error:
            raise InvalidBlobError(f"the webhook's body is unreadable: {error}", code="malformed") from error
        if not isinstance(blob, str):
            raise InvalidBlobError("the webhook's body has no blob under `data`", code="malformed")
        return blob


def webhook_handler(config: WebhookConfig) -> Callable[[bytes | str], int]:
    """Return a function that takes a POST's body, runs the handlers, and returns the HTTP status to send.

    Make it once, at start-up: it remembers which events it has handled.
    """
    deliveries, route = _Deliveries(config), router(config)

    def handle(body: bytes | str) -> int:
        if not isinstance(body, bytes | bytearray | str):
            raise InvalidArgumentsError(f"pass the POST's raw body, not a {type(body).__name__}")
        try:
            admitted = deliveries.admit(body)
        except AutomorphError as error:
            call_blocking(config.on_error or log_error, error, None)
            return error.status or 401
        if isinstance(admitted, Future):
            return admitted.result()
        event, settle = admitted
        succeeded = False
        try:
            succeeded = all(call_blocking(handler, event, config.on_error) for handler in route(event))
        finally:
            status = settle(succeeded)
        return status

    return handle


class WebhookApp:
    """An ASGI app that takes events at any path. Sync handlers run in a worker thread."""

    def __init__(self, config: WebhookConfig) -> None:
        self._config = config
        self._deliveries, self._route = _Deliveries(config), router(config)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for step in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{step}.complete"})
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif scope["method"] != "POST":
            await _respond(send, 405)
        else:
            await _respond(send, await self._handle(scope, receive))

    async def _read(self, scope: Message, receive: Receive) -> bytearray:
        declared = dict(scope["headers"]).get(b"content-length", b"")
        self._deliveries.check_size(float(declared) if declared.isdigit() else 0)
        body = bytearray()
        while True:
            message = await receive()
            body += message.get("body", b"")
            self._deliveries.check_size(len(body))
            if not message.get("more_body"):
                return body

    async def _handle(self, scope: Message, receive: Receive) -> int:
        try:
            admitted = self._deliveries.admit(await self._read(scope, receive))
        except AutomorphError as error:
            await call(self._config.on_error or log_error, error, None)
            return error.status or 401
        if isinstance(admitted, Future):
            return await asyncio.wrap_future(admitted)
        # A thread cannot be cancelled, so its outcome must be recorded even if the sender hangs up.
        return await asyncio.shield(self._run_handlers(*admitted))

    async def _run_handlers(self, event: Event, settle: Callable[[bool], int]) -> int:
        succeeded = False
        try:
            for handler in self._route(event):
                if not await call(partial(_off_the_loop, handler), event, self._config.on_error):
                    break
            else:
                succeeded = True
        finally:
            status = settle(succeeded)
        return status


async def _off_the_loop(handler: EventHandler, event: Event) -> None:
    outcome = handler(event) if iscoroutinefunction(handler) else await asyncio.to_thread(handler, event)
    if isawaitable(outcome):
        await outcome


async def _respond(send: Send, status: int) -> None:
    text = HTTPStatus(status).phrase.encode()
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"%d" % len(text)), (b"allow", b"POST")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": text})
