"""Telling authz what became of each allowed call."""

import asyncio
import logging
import time

from authz.client import DecisionClient
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Unavailable
from tool_server.source import Ran
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.02
"""After this long, the outcomes that have gathered leave with the next check, and share its commit."""
_LATEST_SECONDS = 0.1
"""If no check comes, they leave alone."""
_RETRY_SECONDS = 1
_GIVE_UP_SECONDS = limits.HOUR
_FLUSH_SECONDS = 5


class Outcomes:
    def __init__(self, client: DecisionClient) -> None:
        self._client = client
        self._sending = Tasks()
        self._closing = False
        self._gathered: list[tuple[str, Ran]] = []
        self._first_gathered = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def send(self, decision: str, ran: Ran) -> None:
        """In the background, and again for as long as authz is away."""
        if not self._gathered:
            self._first_gathered = time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(_LATEST_SECONDS, self._send_gathered)
        self._gathered.append((decision, Ran({}, ran.outcome, ran.detail, ran.on_recorded)))  # A result may be large.

    def join_next_check(self) -> None:
        """Call it just before a check is sent."""
        if self._gathered and time.monotonic() > self._first_gathered + _GATHER_SECONDS:
            self._send_gathered()

    async def commit(self, decision: str, ran: Ran, result_json: bytes) -> bool:
        """Whether authz now holds the result. If not, the outcome alone follows, since no one will see the result."""
        try:
            await self._client.report(decision, ran.outcome, ran.detail, result_json)
        except CapgateError as error:
            log.warning("The result of %s is withheld: %s", decision, error)
            self.send(decision, ran)
            return False
        if ran.on_recorded:
            await ran.on_recorded()
        return True

    async def flush(self) -> None:
        self._closing = True
        self._send_gathered()
        await self._sending.close(_FLUSH_SECONDS)

    def _send_gathered(self) -> None:
        if self._timer:
            self._timer.cancel()
        gathered, self._gathered = self._gathered, []
        for decision, ran in gathered:
            self._sending.start(self._send_until_recorded(decision, ran))

    async def _send_until_recorded(self, decision: str, ran: Ran) -> None:
        clock = asyncio.get_running_loop().time
        give_up = clock() + _GIVE_UP_SECONDS
        while True:
            try:
                await self._client.report(decision, ran.outcome, ran.detail)
            except Unavailable as error:
                if self._closing or clock() > give_up:
                    log.warning("The outcome of %s (%s) is not in the audit log: %s", decision, ran.outcome, error)
                    return
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            except CapgateError as error:
                log.warning("authz refused the outcome of %s (%s): %s", decision, ran.outcome, error)
            if ran.on_recorded:
                await ran.on_recorded()
            return
