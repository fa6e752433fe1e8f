"""A read/write lock that holds among the tasks of one process, and among processes."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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


class ReadWriteLock:
    """First come, first served within a process, so that a stream of readers cannot starve a writer."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._queue: deque[tuple[asyncio.Event, bool]] = deque()
        """The holders, and then those who wait."""

    @asynccontextmanager
    async def held(self, shared: bool) -> AsyncIterator[None]:
        place = (asyncio.Event(), shared)
        self._queue.append(place)
        try:
            self._admit()
            await place[0].wait()
            async with file_lock(self._file, shared):
                yield
        finally:
            self._queue.remove(place)
            self._admit()

    def _admit(self) -> None:
        for position, (turn, shared) in enumerate(self._queue):
            if shared or position == 0:
                turn.set()
            if not shared:
                return
