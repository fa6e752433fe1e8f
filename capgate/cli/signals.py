"""Stopping in good order at a signal."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from authz.system import platform


def run_until_signal(main: Coroutine[Any, Any, int]) -> int:
    """The exit status of `main`. Ctrl-C or SIGTERM cancels it, once, so that it can clear up; that gives 128 + N."""
    logging.basicConfig(format="capgate: %(message)s")
    received: list[int] = []

    async def watched() -> int:
        task = asyncio.create_task(main)

        def stop(number: int) -> None:
            if not received:
                task.cancel()
            received.append(number)

        platform.on_stop_signal(stop)
        await asyncio.wait([task])
        return 128 + received[0] if task.cancelled() and received else task.result()

    return platform.run(watched())
