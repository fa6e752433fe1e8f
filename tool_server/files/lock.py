"""A read/write lock that holds among the tasks of one process, and among processes."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from authz.system import platform
from authz.system.files import writing_to

_POLL_SECONDS = 0.005


@asynccontextmanager
async def file_lock(path: Path, shared: bool) -> AsyncIterator[None]:
    with writing_to(path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not platform.try_lock(descriptor, shared):
            await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


@dataclass(eq=False)
class _Place:
    shared: bool
    arrival: int
    turn: asyncio.Event = field(default_factory=asyncio.Event)


class ReadWriteLock:
    """First come, first served within a process, so that a stream of readers cannot starve a writer.

    But while a writer still waits for readers that came before it, new readers pass it. Otherwise one slow read and one
    write would stop every other read.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._arrivals = itertools.count()
        self._queue: list[_Place] = []
        """The holders, and then those who wait."""

    @asynccontextmanager
    async def held(self, shared: bool) -> AsyncIterator[None]:
        place = _Place(shared, next(self._arrivals))
        self._queue.insert(0 if shared and self._may_pass() else len(self._queue), place)
        try:
            self._admit()
            await place.turn.wait()
            async with file_lock(self._file, shared):
                yield
        finally:
            self._queue.remove(place)
            self._admit()

    def _may_pass(self) -> bool:
        first = next((position for position, place in enumerate(self._queue) if not place.shared), 0)
        return any(reader.arrival < self._queue[first].arrival for reader in self._queue[:first])

    def _admit(self) -> None:
        for position, place in enumerate(self._queue):
            if place.shared or position == 0:
                place.turn.set()
            if not place.shared:
                return
