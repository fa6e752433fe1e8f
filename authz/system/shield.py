"""Waiting for work that goes on if its caller is cancelled."""

import asyncio
from typing import TypeVar

T = TypeVar("T")


async def shielded(work: asyncio.Future[T]) -> T:
    """For work that may fail. On Python 3.14, `asyncio.shield` logs a failure that no one waits for any more."""
    work.add_done_callback(lambda _: work.cancelled() or work.exception())
    await asyncio.wait([work])
    return work.result()
