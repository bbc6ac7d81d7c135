"""A bounded pool of tasks, in which each key has one at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


class KeyedPool(Generic[T]):
    """Calls `handle(key, value)`, oldest first. A key that is added while it is handled is handled again."""

    def __init__(self, size: int, handle: Callable[[str, T], Coroutine[object, object, None]]) -> None:
        self._size, self._handle = size, handle
        self._waiting: dict[str, T] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._moved = asyncio.Event()

    async def wait_for_room(self, most_waiting: int) -> None:
        while len(self._waiting) > most_waiting:
            self._moved.clear()
            await self._moved.wait()

    def add(self, key: str, value: T) -> None:
        self._waiting[key] = value
        self._fill()

    def _fill(self) -> None:
        for key in list(islice(self._waiting, self._size if len(self._running) < self._size else 0)):
            if key not in self._running and len(self._running) < self._size:
                self._running[key] = asyncio.create_task(self._run(key, self._waiting.pop(key)))

    async def _run(self, key: str, value: T) -> None:
        try:
            await self._handle(key, value)
        finally:
            del self._running[key]
            self._fill()
            self._moved.set()

    async def close(self) -> None:
        self._size, tasks = 0, list(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
