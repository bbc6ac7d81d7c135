"""Passes messages between a host and a server. Only tool calls, tool lists and instructions are checked."""

import asyncio
from collections.abc import AsyncIterable
from typing import Any, BinaryIO

from automorph_sdk.client.transport.base import Delivery, TransportError
from automorph_sdk.errors import AutomorphError, ConnectionFailedError, InvalidArgumentsError
from automorph_sdk.guard import Guard
from automorph_sdk.integrations.proxy.calls import Calls, Settings
from automorph_sdk.integrations.proxy.catalogue import Catalogue
from automorph_sdk.integrations.proxy.host import Host
from automorph_sdk.integrations.proxy.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PROTOCOL_META,
    HostMessage,
    Message,
    RequestId,
    as_object,
    error_response,
    message_texts,
)
from automorph_sdk.integrations.proxy.upstream import Upstream, log
from automorph_sdk.serving.lines import Overlong, id_in
from automorph_sdk.signing.jsontext import JsonObject, too_large

_TOOLS_CHANGED = "notifications/tools/list_changed"
_LISTEN = "subscriptions/listen"
#: How long requests that are under way may take to end, once either side has left.
_LAST_ANSWERS_SECONDS = 5


class Relay:
    def __init__(self, guard: Guard, settings: Settings, upstream: Upstream, output: BinaryIO) -> None:
        self._server, self._upstream, self._host = settings.server, upstream, Host(output)
        self._catalogue = Catalogue(guard, settings.server, upstream, self._forward)
        self._calls = Calls(guard, settings, self._host, upstream, self._catalogue)
        self._requests: dict[RequestId | None, asyncio.Task[None]] = {}
        #: The requests by which a stateless host listens, and whether each is for changes to the tools.
        self._subscriptions: dict[RequestId | None, bool] = {}
        self._has_session = False
        upstream.on_message, upstream.on_new_session = self._from_server, self._catalogue.forget

    async def run(self, lines: AsyncIterable[bytes | Overlong]) -> None:
        """Serve until the host's input ends. Raise if the server ends first."""
        try:
            await self._upstream.start()
        except TransportError as error:
            raise ConnectionFailedError(str(error), hint="Check the command that follows `--`.") from error
        reading = asyncio.create_task(self._read_host(lines))
        watching = asyncio.create_task(self._catalogue.await_acceptances(self._announce_tools))
        try:
            ends: list[asyncio.Future[Any]] = [reading, self._upstream.ended]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            has_died = not reading.done()
            if due := [task for key, task in self._requests.items() if key not in self._subscriptions]:
                await asyncio.wait(due, timeout=_LAST_ANSWERS_SECONDS)
        finally:
            for task in (tasks := [reading, watching, *self._requests.values()]):
                task.cancel()
            await asyncio.wait(tasks)
            await self._upstream.close()
        if has_died:
            raise ConnectionFailedError(
                f"the server {self._server} has stopped: {self._upstream.ended.result()}",
                code="server_exited",
                hint="No call was repeated. Its own messages, if any, are above.",
            )
        reading.result()

    async def _read_host(self, lines: AsyncIterable[bytes | Overlong]) -> None:
        async for line in lines:
            try:
                if isinstance(line, Overlong):
                    raise too_large()
                for message in list(map(HostMessage, message_texts(line))):
                    await self._from_host(message)
            except InvalidArgumentsError as error:
                request_id = line.id if isinstance(line, Overlong) else id_in(line, line)
                self._host.send(error_response(request_id, INVALID_REQUEST, str(error)))

    async def _from_host(self, message: HostMessage) -> None:
        if message.method is not None and message.id is not None:
            if message.id in self._requests:
                raise InvalidArgumentsError("a request with this id is under way")
            self._requests[message.id] = task = asyncio.create_task(self._serve(message))
            task.add_done_callback(lambda _: self._requests.pop(message.id))
            await asyncio.sleep(0)  # It leaves before the host's next message, unless the guard holds it.
            return
        if message.method is None:
            if self._host.take_answer(message):
                return
        elif not message.method.startswith("notifications/"):  # A lax server would run it, unguarded.
            raise InvalidArgumentsError(f"{message.method:.60} needs an id")
        try:
            if message.method == "notifications/cancelled":
                self._cancel(as_object(message.get("params")).get("requestId"))
            await self._upstream.send(message)
        except TransportError as error:
            log.warning("a message did not reach the server %s: %s", self._server, error)

    def _cancel(self, request_id: object) -> None:
        if isinstance(request_id, int | float | str) and (task := self._requests.get(request_id)):
            task.cancel()

    async def _serve(self, request: HostMessage) -> None:
        try:
            response = await self._answer(request)
        except TransportError as error:
            message = f"the server {self._server} gave no answer: {error}"
            response = error_response(request.id, INTERNAL_ERROR, message)
        except AutomorphError as error:
            code = INVALID_REQUEST if isinstance(error, InvalidArgumentsError) else INTERNAL_ERROR
            response = error_response(request.id, code, str(error))
        except Exception as error:  # The host must not wait for ever.
            log.exception("the proxy failed on %.60r", request.method)
            response = error_response(request.id, INTERNAL_ERROR, f"it failed with {type(error).__name__}")
        finally:
            self._subscriptions.pop(request.id, None)
        if response:
            self._host.send(response)

    async def _answer(self, request: HostMessage) -> Message | None:
        if request.method == "tools/call":
            return await self._calls.answer(request)
        if request.method not in ("initialize", "server/discover", "tools/list", _LISTEN):
            return await self._forward(request)
        params = as_object(request.get("params"))
        if request.method == _LISTEN:
            self._subscriptions[request.id] = bool(
                as_object(params.get("notifications")).get("toolsListChanged")
            )
            return await self._forward(request)
        response = await self._forward(request)
        if "result" not in response.members:
            return response
        result = as_object(response.get("result"))
        if request.method == "tools/list":
            return response.replace(result=await self._catalogue.with_pinned_tools(params, result))
        if request.method == "initialize":
            self._host.capabilities, self._has_session = as_object(params.get("capabilities")), True
        return response.replace(result=await self._catalogue.with_pinned_instructions(result))

    async def _forward(self, request: Message) -> Message:
        return await self._upstream.request_in_any_session(request, Delivery())

    def _from_server(self, message: Message) -> None:
        if message.method == _TOOLS_CHANGED:
            self._catalogue.forget()
        self._host.send(message)

    def _announce_tools(self) -> None:
        if self._has_session:
            self._host.send(Message.of(method=_TOOLS_CHANGED))
        for subscription in filter(self._subscriptions.get, self._subscriptions):
            params: JsonObject = {"_meta": {PROTOCOL_META + "subscriptionId": subscription}}
            self._host.send(Message.of(method=_TOOLS_CHANGED, params=params))
