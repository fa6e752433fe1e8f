"""How many bytes of requests and of unread answers one session, and all together, may keep in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from authz.vocabulary import limits

SESSION_REQUEST_BYTES = 24 * limits.MIB
PROCESS_REQUEST_BYTES = 64 * limits.MIB
SESSION_ANSWER_BYTES = 64 * limits.MIB
PROCESS_ANSWER_BYTES = 256 * limits.MIB


class OverBudget(Exception):
    """The message names whose budget is used up, and what to do."""


class ByteBudget:
    def __init__(self, limit: int, process: "ByteBudget | None" = None) -> None:
        """A session's budget also draws on that of the process."""
        self._limit = limit
        self._process = process
        self._used = 0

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
