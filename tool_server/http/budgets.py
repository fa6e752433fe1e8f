"""How many bytes of requests and of unread answers one session, and all together, may keep in memory."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from authz.vocabulary import limits

SESSION_REQUEST_BYTES = 24 * limits.MIB
PROCESS_REQUEST_BYTES = 64 * limits.MIB
SESSION_ANSWER_BYTES = 64 * limits.MIB
PROCESS_ANSWER_BYTES = 256 * limits.MIB
SESSION_WAITING_BYTES = 64 * limits.MIB
"""Of requests that are not read until there is room for them. They wait in the client, and take no memory here."""
_WAIT_SECONDS = limits.MINUTE
_POLL_SECONDS = 0.05


class OverBudget(Exception):
    """The message names whose budget is used up, and what to do."""


class ByteBudget:
    def __init__(self, limit: int, process: "ByteBudget | None" = None) -> None:
        """A session's budget also draws on that of the process."""
        self._limit = limit
        self._process = process
        self._used = 0
        self._waiting = 0
        self._turn = asyncio.Lock()

    def check(self, size: int) -> None:
        """Raises OverBudget. One message alone always fits, since each has a limit of its own."""
        if self._used and self._used + size > self._limit:
            who = "This session" if self._process else "This tool server"
            raise OverBudget(
                f"{who} has {self._used:,} bytes under way, and may have {self._limit:,}. "
                "Read the answers to earlier calls first."
            )
        # The process always has room for a small message, so that large calls cannot crowd out ordinary ones.
        if self._process and size > limits.LARGE_BYTES:
            self._process.check(size)

    async def wait_for_room(self, size: int) -> None:
        """Like `check`, but first it waits, unless too much is waiting already. Some clients do not survive a 429."""
        if self._waiting + size <= SESSION_WAITING_BYTES:
            self._waiting += size
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_WAIT_SECONDS), self._turn:
                        while not self._has_room(size):
                            await asyncio.sleep(_POLL_SECONDS)
            finally:
                self._waiting -= size
        self.check(size)

    def _has_room(self, size: int) -> bool:
        with suppress(OverBudget):
            self.check(size)
            return True
        return False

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
