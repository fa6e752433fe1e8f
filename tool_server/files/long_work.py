"""Keeping work that grows with the input or the disk off the event loop, which all sessions share.

Nearly always such work takes less time than handing it to a thread would. So it starts on the loop, and if it turns out
to be long, it is dropped and done again in a thread.
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from authz.system.shield import shielded

T = TypeVar("T")

_ON_THE_LOOP_SECONDS = 0.002
"""Of CPU time, so that a busy machine does not make short work look long."""
_deadlines: ContextVar[tuple[float, float] | None] = ContextVar("deadlines", default=None)
"""By the wall clock and by the CPU clock."""


class _TakesLong(Exception):
    pass


def checkpoint() -> None:
    """Call it in every loop whose length the caller or the disk decides."""
    if deadlines := _deadlines.get():
        wall, cpu = deadlines
        if time.perf_counter() > wall and time.thread_time() > cpu:  # Only the second takes a system call.
            raise _TakesLong


class LongWork:
    """A session's turn at the threads. It uses one at a time, so the rest stay free for other sessions."""

    def __init__(self, on_worked: Callable[[float], None] = lambda _: None) -> None:
        """`on_worked` is told the CPU seconds of each piece of work in a thread, since that slows the loop too."""
        self._on_worked = on_worked
        self._turn = asyncio.Lock()

    async def run(self, work: Callable[[], T], is_long: bool = False) -> T:
        """`work` must be safe to break off and to repeat."""
        if not is_long:
            deadlines = (time.perf_counter() + _ON_THE_LOOP_SECONDS, time.thread_time() + _ON_THE_LOOP_SECONDS)
            previous = _deadlines.set(deadlines)
            try:
                return work()
            except _TakesLong:
                pass
            finally:
                _deadlines.reset(previous)
        await self._turn.acquire()
        loop = asyncio.get_running_loop()
        thread = loop.run_in_executor(None, self._timed, work, loop)
        thread.add_done_callback(lambda _: self._turn.release())  # Cancelling the call does not stop its thread.
        return await shielded(thread)

    def _timed(self, work: Callable[[], T], loop: asyncio.AbstractEventLoop) -> T:
        started = time.thread_time()
        try:
            return work()
        finally:
            loop.call_soon_threadsafe(self._on_worked, time.thread_time() - started)
