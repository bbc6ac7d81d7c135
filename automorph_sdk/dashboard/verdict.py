"""The journal's verdict, kept up to date in the background: a long chain takes seconds to check."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from automorph_sdk.errors import StoreError
from automorph_sdk.journal import Journal

_PAUSE_SECONDS = 0.5
#: Only a check from the first entry finds a later change to an old one.
_FULL_CHECK_SECONDS = 600


class Verdict:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lock = asyncio.Lock()
        self._checked_in_full = 0.0
        self.latest: dict[str, Any] = {"verdict": "checking"}

    async def check(self, *, in_full: bool) -> dict[str, Any]:
        async with self._lock:
            began = time.time()
            try:
                result = await asyncio.to_thread(self._journal.verify, incremental=not in_full)
            except StoreError as error:
                self.latest = {"verdict": "unknown", "message": str(error)}
                raise
            if in_full:
                self._checked_in_full = began
            self.latest = result._asdict() | {"checked_in_full": self._checked_in_full}
            return self.latest

    async def keep_checking(self) -> None:
        while True:
            began = time.monotonic()
            with suppress(StoreError):
                await self.check(in_full=time.time() - self._checked_in_full > _FULL_CHECK_SECONDS)
            # After a failure each check starts from the first entry, which must not take a whole core.
            rest = 0 if self.latest["verdict"] == "trusted" else 10 * (time.monotonic() - began)
            await asyncio.sleep(_PAUSE_SECONDS + min(rest, _FULL_CHECK_SECONDS))
