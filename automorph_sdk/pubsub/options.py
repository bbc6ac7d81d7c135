"""The settings of one subscription."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

from automorph_sdk.common.names import refuse_unknown_options
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.pubsub.addresses import socket_url
from automorph_sdk.pubsub.event import Gap
from automorph_sdk.pubsub.handlers import ErrorHandler, check_callbacks

Status = Literal["connecting", "connected", "disconnected"]


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """Times are in seconds. Callbacks may be sync or async, and run in order with the events."""

    #: The WebSocket's address, where it is not the one beside the client's MCP endpoint.
    url: str | None = field(default=None, repr=False)
    #: After a gap, poll for what was missed.
    catch_up: bool = True
    #: Catch up on the first connection too, from this time on.
    since: float | datetime | None = None
    #: Reading pauses while this many events wait for the consumer.
    max_queued: int = 10_000
    #: A server that stays silent this long after a ping counts as dead.
    ping_interval: float = 30.0
    reconnect_delay: float = 0.5
    reconnect_max_delay: float = 30.0
    on_status: Callable[[Status], object] | None = None
    #: Gets rejected events, lost connections and failed callbacks. They are logged otherwise.
    on_error: ErrorHandler | None = None
    #: Told after each reconnection, once catching up is over. Gaps are logged otherwise.
    on_gap: Callable[[Gap], object] | None = None

    def __post_init__(self) -> None:
        check_callbacks(self)
        if self.url is not None:
            socket_url(self.url)
        for name in ("max_queued", "ping_interval", "reconnect_delay", "reconnect_max_delay"):
            if not isinstance(value := getattr(self, name), int | float) or not 0 < value < math.inf:
                raise InvalidArgumentsError(f"{name} must be a positive, finite number")
        # The upper bound catches milliseconds, in which nothing would ever be caught up.
        if not isinstance(self.since, datetime | None) and not (
            isinstance(self.since, int | float) and 0 <= self.since < 1e11
        ):
            raise InvalidArgumentsError("since must be a datetime, or seconds since the epoch")

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        refuse_unknown_options(keywords, [option.name for option in fields(cls)])
        return cls(**keywords)
