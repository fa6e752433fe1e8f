"""Keeps one session's large calls from taking all of a replica's time.

Parsing and checking megabytes holds Python's interpreter lock, so a thread would not spare the other calls. Instead a
token's large calls go one at a time, and while other calls are coming in, each is followed by a rest.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_REST_PER_SECOND_OF_WORK = 4
_LONGEST_REST_SECONDS = 1.0
_SHARED_SECONDS = 1.0
"""For how long after another token's call the replica counts as shared."""


class Pacer:
    def __init__(self) -> None:
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._last_token = ""
        self._shared_until = 0.0

    def note_call(self, token: str) -> None:
        if token and token != self._last_token:
            if self._last_token:
                self._shared_until = time.monotonic() + _SHARED_SECONDS
            self._last_token = token

    @asynccontextmanager
    async def turn(self, token: str) -> AsyncIterator[None]:
        """The rest holds back the token's next large call, and never the answer to this one."""
        lock = self._turns.setdefault(token, asyncio.Lock())
        await lock.acquire()
        arrived, began = time.monotonic(), time.process_time()
        try:
            yield
        finally:
            worked = time.process_time() - began if arrived < self._shared_until else 0
            rest = min(worked * _REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS)
            asyncio.get_running_loop().call_later(rest, lock.release)
