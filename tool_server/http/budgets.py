"""How many bytes of requests and of unread answers one session, and all together, may keep in memory."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from authz.vocabulary import limits

SESSION_REQUEST_BYTES = 24 * limits.MIB
PROCESS_REQUEST_BYTES = 64 * limits.MIB
SESSION_ANSWER_BYTES = 64 * limits.MIB
PROCESS_ANSWER_BYTES = 256 * limits.MIB
SMALL_BYTES = 64 * limits.KIB
"""The process always has room for this much, so that large calls cannot crowd out ordinary ones."""
_LARGE_BYTES_PER_SECOND = 2 * limits.MIB


class OverBudget(Exception):
    """The message names whose budget is used up."""


class Budget:
    def __init__(self, limit: int, process: "Budget | None" = None) -> None:
        """A session's budget also draws on that of the process."""
        self._limit = limit
        self._process = process
        self._used = 0

    def check(self, size: int) -> None:
        """Raises OverBudget. One message alone always fits, since each has a limit of its own."""
        if self._used and self._used + size > self._limit:
            who = "This session" if self._process else "This tool server"
            raise OverBudget(f"{who} has {self._used:,} bytes under way, and may have {self._limit:,}.")
        if self._process and size > SMALL_BYTES:
            self._process.check(size)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self._add(size)
        try:
            yield
        finally:
            self._add(-size)

    def _add(self, size: int) -> None:
        self._used += size
        if self._process:
            self._process._add(size)


class Pace:
    """Spaces out a session's large calls, since checking one holds up the tool server and authz for everyone."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._next = 0.0

    async def wait(self, size: int) -> None:
        if size > SMALL_BYTES:
            async with self._turn:
                await asyncio.sleep(self._next - time.monotonic())
                self._next = time.monotonic() + size / _LARGE_BYTES_PER_SECOND
