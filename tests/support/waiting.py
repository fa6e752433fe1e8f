import asyncio
import inspect
import time


async def eventually(condition, seconds=60):
    """Polls until `condition`, plain or async, gives a true value. The limit only ends a hang."""
    give_up = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < give_up, "the condition never came true"
        await asyncio.sleep(0.05)
