"""What a command needs to run unattended: logs, a health endpoint, metrics and a clean stop."""

import asyncio
import logging
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from automorph_sdk.common import observer
from automorph_sdk.errors import AutomorphError, InvalidArgumentsError

log = logging.getLogger(f"{observer.SCOPE}.service")

Figures = Mapping[Any, float]


class Gauge(NamedTuple):
    """A figure that is read only when metrics are collected, on the collector's thread."""

    name: str
    unit: str
    description: str
    labels: tuple[str, ...]
    #: Returns the figure for each tuple of the labels' values.
    read: Callable[[], Figures]


class Service:
    def __init__(self, *, health: tuple[str, int] | None = None, log_format: str | None = None) -> None:
        #: Whether stderr is read by a program, so that nothing but log records belongs there.
        self.logs_json = log_format == "json"
        self._health = health
        self._stopping = False
        if log_format:
            observer.log_to_stderr(logging.getLogger(observer.SCOPE).level or logging.INFO, self.logs_json)
            logging.lastResort = observer.StderrHandler(self.logs_json)  # for other libraries' warnings
            logging.lastResort.setLevel(logging.WARNING)

    @asynccontextmanager
    async def running(
        self, name: str, check: Callable[[], Awaitable[object]], gauges: Iterable[Gauge] = ()
    ) -> AsyncIterator[None]:
        """Serve health and metrics around a block. SIGTERM or Ctrl-C cancels it, and it then ends normally.

        The service is healthy while `check` raises no `AutomorphError`.
        """
        async with AsyncExitStack() as stack:
            stack.enter_context(self._stopped_by_signals())
            stack.enter_context(_reporting(gauges))
            url = self._health and await self._serve_health(stack, *self._health, check)
            observer.service(name, "started", url)
            yield
        observer.service(name, "stopped")

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()

        def stop(*_: object) -> None:
            for number in numbers:  # A second signal ends the process at once.
                signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(cancel)

        def cancel() -> None:
            self._stopping = True
            task.cancel()

        earlier = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        except asyncio.CancelledError:
            if not self._stopping or task.uncancel():
                raise
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    async def _serve_health(
        self, stack: AsyncExitStack, host: str, port: int, check: Callable[[], Awaitable[object]]
    ) -> str:
        from aiohttp import web

        async def health(_: web.Request) -> web.Response:
            try:
                if not self._stopping:
                    await check()
            except AutomorphError as error:  # Its message could name the database to anyone who asks.
                return web.json_response({"status": "failing", "code": error.code}, status=503)
            status, code = ("stopping", 503) if self._stopping else ("ok", 200)
            return web.json_response({"status": status}, status=code)

        app = web.Application()
        app.router.add_get("/health", health)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            message = f"cannot serve health on {host}:{port}: {error.strerror}"
            raise InvalidArgumentsError(message, hint="Give --health another port.") from error
        return f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/health"


# OpenTelemetry keeps the first callback that it is given for a name, so callbacks look the gauge up here.
_gauges: dict[str, Gauge | None] = {}


@contextmanager
def _reporting(gauges: Iterable[Gauge]) -> Iterator[None]:
    from opentelemetry.metrics import get_meter

    ours = {gauge.name: gauge for gauge in gauges}
    for name in ours.keys() - _gauges.keys():
        callbacks = [partial(_observe, name)]
        get_meter(observer.SCOPE).create_observable_gauge(
            name, callbacks, ours[name].unit, ours[name].description
        )
    _gauges.update(ours)
    try:
        yield
    finally:
        _gauges.update(dict.fromkeys(ours))


def _observe(name: str, _options: object) -> list[Any]:
    from opentelemetry.metrics import Observation

    if not (gauge := _gauges.get(name)):
        return []
    try:
        figures = gauge.read()
    except AutomorphError as error:
        log.warning("cannot read the metric %s: %s", name, error)
        return []
    labels = [f"automorph.{label}" for label in gauge.labels]
    return [Observation(float(value), dict(zip(labels, key, strict=True))) for key, value in figures.items()]
