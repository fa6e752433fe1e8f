"""Keeping work that grows with the input or the disk off the event loop, which all sessions share.

Nearly always such work takes less time than handing it to a thread would. So it starts on the loop, and if it turns out
to be long, it is dropped and done again in a thread.
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_ON_THE_LOOP_SECONDS = 0.002
"""Of CPU time, so that a busy machine does not make short work look long."""
_deadline = ContextVar("deadline", default=0.0)


class _TakesLong(Exception):
    pass


def checkpoint() -> None:
    """Call it in every loop whose length the caller or the disk decides."""
    if (deadline := _deadline.get()) and time.thread_time() > deadline:
        raise _TakesLong


class LongWork:
    """A session's turn at the threads. It uses one at a time, so the rest stay free for other sessions."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(self, work: Callable[[], T], is_long: bool = False) -> T:
        """`work` must be safe to break off and to repeat."""
        if not is_long:
            previous = _deadline.set(time.thread_time() + _ON_THE_LOOP_SECONDS)
            try:
                return work()
            except _TakesLong:
                pass
            finally:
                _deadline.reset(previous)
        await self._turn.acquire()
        thread = asyncio.get_running_loop().run_in_executor(None, work)
        thread.add_done_callback(lambda _: self._turn.release())  # Cancelling the call does not stop its thread.
        return await asyncio.shield(thread)
