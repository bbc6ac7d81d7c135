"""A sandbox inside this process, for tests and scripts."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Self

from automorph_sdk.common.background import run_loop
from automorph_sdk.errors import InvalidArgumentsError
from automorph_sdk.sandbox.controls import SandboxControls
from automorph_sdk.sandbox.server import serve
from automorph_sdk.sandbox.settings import Settings
from automorph_sdk.sandbox.switches import Switches, SwitchesLike, checked_time_scale


class Sandbox(SandboxControls):
    """An empty marketplace on a loopback port, served by a thread for the length of a `with` block.

    With a `directory` it keeps its state and its port there, and can be entered again. `switches` make it
    read the contract in other ways, and `time_scale` multiplies their outages, delays and rate windows.
    With `node`, the Esplora or Electrum URL of a test chain, it uses that chain and has no play money.
    """

    def __init__(
        self,
        directory: str | Path | None = None,
        *,
        port: int | None = None,
        registration_fee: int = 0,
        switches: SwitchesLike = (),
        time_scale: float = 1,
        node: str | None = None,
    ) -> None:
        super().__init__("")
        folder = Path(directory).expanduser() if directory else None
        self._settings = Settings(
            folder,
            port,
            registration_fee,
            switches=Switches().changed(switches),
            time_scale=checked_time_scale(time_scale),
            node=node,
        )

    @property
    def url(self) -> str:
        if not self._url:
            raise InvalidArgumentsError(
                "the sandbox has not started", hint="Use it as `with Sandbox() as sandbox:`."
            )
        return self._url

    def __enter__(self) -> Self:
        started: Future[str] = Future()

        async def run() -> None:
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            try:
                await serve(self._settings, self._stop, started.set_result)
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = Thread(target=run_loop, args=[run()], name="automorph-sandbox", daemon=True)
        self._thread.start()
        self._url = started.result()
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(RuntimeError):  # it has stopped already
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
