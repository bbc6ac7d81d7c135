"""What an event stream needs of the client that it belongs to."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar, runtime_checkable

from automorph_sdk.common.client_options import ClientOptions
from automorph_sdk.tools.result import ToolResult

T = TypeVar("T")


class SubscribingClient(Protocol):
    """An `AutomorphClient`."""

    #: An `Identity`, or None.
    identity: Any
    options: ClientOptions
    on_close: set[Callable[[], object]]

    @property
    def agent_id(self) -> str: ...

    @property
    def server(self) -> object: ...

    @property
    def closed(self) -> bool: ...

    async def http_url(self) -> str | None: ...

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult: ...


@runtime_checkable
class BlockingSubscribingClient(Protocol):
    """A `SyncAutomorphClient`."""

    @property
    def async_client(self) -> SubscribingClient: ...

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T: ...
