"""Limiting one session's share of the event loops, ours and authz's.

Python can neither interrupt a pass over megabytes nor run it beside other work. So such passes must be rare: large
arguments, large results and long checks of paths each earn their session a rest, which its later requests wait out.
"""

import asyncio
import time
from collections.abc import Callable

from authz.vocabulary import limits

_CHECKED_BYTES_PER_SECOND = 4 * limits.MIB
"""For what authz parses too: arguments, and results that a rule reads."""
_RESULT_BYTES_PER_SECOND = 16 * limits.MIB
_REST_PER_SECOND_OF_WORK = 32
_LONGEST_REST_SECONDS = 4
"""For one piece of work."""
_CREDIT_SECONDS = 5
"""A small request waits only for what is owed beyond this, so an occasional large call delays nothing."""
_LONGEST_WAIT_SECONDS = 30


class OverShare(Exception):
    """The message says how long to wait."""


class Pace:
    def __init__(self, is_shared: Callable[[], bool] = lambda: False) -> None:
        """No rest is earned unless `is_shared` says that someone else could be held up."""
        self._is_shared = is_shared
        self._rested_at = 0.0
        self._turn = asyncio.Lock()

    async def admit(self, size: int) -> None:
        """Waits until a request of this size may be served. Raises OverShare if that would take too long."""
        owed = self._rested_at - time.monotonic()
        if owed > _LONGEST_WAIT_SECONDS:
            wait = f"{owed - _CREDIT_SECONDS:.0f} seconds"
            raise OverShare(f"This session's large calls have used up its share of the tool server. Wait {wait}.")
        if size > limits.LARGE_BYTES:
            await self.take_turn(size / _CHECKED_BYTES_PER_SECOND)
        elif owed > _CREDIT_SECONDS:
            await asyncio.sleep(owed - _CREDIT_SECONDS)

    async def take_turn(self, rest_seconds: float) -> None:
        """Waits, in order of arrival, until no rest is owed. Then it adds its own."""
        async with self._turn:
            while (owed := self._rested_at - time.monotonic()) > 0:  # The request before may still add to it.
                await asyncio.sleep(max(owed, 0.001))
            self._add_rest(rest_seconds)

    def count_result(self, size: int, is_checked: bool = False) -> None:
        self._add_rest(size / (_CHECKED_BYTES_PER_SECOND if is_checked else _RESULT_BYTES_PER_SECOND))

    def count_work(self, cpu_seconds: float) -> None:
        self._add_rest(min(cpu_seconds * _REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS))

    def _add_rest(self, seconds: float) -> None:
        if self._is_shared():
            self._rested_at = max(self._rested_at, time.monotonic()) + seconds
