"""The blocking client: the async one, driven on a thread of its own."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.common.background import BackgroundLoop, in_event_loop, run_loop
from automorph_sdk.tools.generated.methods import SyncToolMethods

if TYPE_CHECKING:
    from automorph_sdk.client.connection import Server
    from automorph_sdk.client.identity import Identity
    from automorph_sdk.common.client_options import Options
    from automorph_sdk.guard import Guard
    from automorph_sdk.pubsub.stream import BlockingEventStream
    from automorph_sdk.signing.jsontext import JsonObject
    from automorph_sdk.signing.signer import Signer
    from automorph_sdk.tools.result import ToolResult

T = TypeVar("T")


class SyncAutomorphClient(SyncToolMethods):
    """`AutomorphClient`'s methods, blocking. Safe to share between threads, and usable in a notebook."""

    def __init__(
        self,
        server: Server,
        identity: Identity | None = None,
        *,
        guard: Guard | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._adopt(AutomorphClient(server, identity, guard=guard, **options))

    def _adopt(self, client: AutomorphClient) -> Self:
        self.async_client = client
        self._loop: BackgroundLoop | None = None
        self._lock = threading.Lock()
        return self

    @classmethod
    def wrap(cls, client: AutomorphClient) -> Self:
        """Return a blocking front on `client`. Closing either closes both."""
        return cls.__new__(cls)._adopt(client)

    @classmethod
    def from_profile(
        cls,
        name: str | None = None,
        *,
        server: str | None = None,
        signer: Signer | None = None,
        **options: Unpack[Options],
    ) -> Self:
        return cls.wrap(AutomorphClient.from_profile(name, server=server, signer=signer, **options))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(agent_id={self.agent_id!r})"

    @property
    def identity(self) -> Identity | Any:
        return self.async_client.identity

    @property
    def agent_id(self) -> str:
        return self.async_client.agent_id

    @property
    def guard(self) -> Guard | None:
        return self.async_client.guard

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine that uses `async_client`, and wait for it."""
        with self._lock:
            if self._loop is None or not self._loop.usable:
                self._loop = BackgroundLoop()
                weakref.finalize(self, self._loop.stop)  # also runs at exit
            loop = self._loop
        return loop.run(coroutine)

    def connect(self) -> Self:
        try:
            self.run(self.async_client.connect())
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Close from any thread, any number of times."""
        with self._lock:
            if self._loop and self._loop.is_current():
                self._loop.submit(self.async_client.close())
                return
            # Taken away, so that no other thread stops it under us.
            loop, self._loop = self._loop, None
        if not (loop and loop.usable):
            if not in_event_loop():  # no new thread, which Python 3.12 would refuse at exit
                run_loop(self.async_client.close())
                return
            loop = BackgroundLoop()
        try:
            loop.run(self.async_client.close())
        finally:
            loop.stop()

    def __enter__(self) -> Self:
        return self.connect()

    def __exit__(self, *_: object) -> None:
        self.close()

    def call_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> ToolResult:
        return self.run(self.async_client.call_tool(name, arguments, timeout=timeout))

    def call_raw(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        signed_input: bool = False,
        signed_output: bool = False,
        timeout: float | None = None,
    ) -> ToolResult:
        call = self.async_client.call_raw
        return self.run(
            call(name, arguments, signed_input=signed_input, signed_output=signed_output, timeout=timeout)
        )

    def fetch_server_public_key(self) -> str:
        return self.run(self.async_client.fetch_server_public_key())

    def list_tools(self) -> list[JsonObject]:
        return self.run(self.async_client.list_tools())

    def events(self, **options: Any) -> BlockingEventStream:
        from automorph_sdk.pubsub.stream import BlockingEventStream

        return BlockingEventStream(self, **options)
