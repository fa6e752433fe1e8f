"""Whether the store can be read and written. Now and then the chains' heads are logged too, as a checkpoint."""

import asyncio
import logging
import secrets
import time

from authz.audit.chain import CHECKPOINT_VERSION, Head, read_chains
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.store import approvals as approval_tables
from authz.vocabulary import limits
from authz.vocabulary.errors import Unavailable

log = logging.getLogger("capgate.authz")

_CHECKPOINT_SECONDS = limits.MINUTE
_STUCK_SECONDS = 30
_TRIAL_SECONDS = 5
_RECOVERY_BYTES = 256 * limits.KIB
"""A full disk still takes a small write, into space that the store has already."""


class StoreWatch:
    def __init__(self, engine: Engine) -> None:
        self.is_up = True
        self.oldest_waiting: float | None = None
        self._engine = engine
        self._next_trial = 0.0
        self._logged: list[Head] = []
        self._next_checkpoint = 0.0
        self._probed = time.monotonic()

    def is_running(self) -> bool:
        """False if the event loop is stuck. A store that is away is no reason to restart the service."""
        return time.monotonic() < self._probed + _STUCK_SECONDS

    async def probe(self, last: bool = False) -> None:
        self._probed = time.monotonic()
        try:
            async with asyncio.timeout(limits.STORE_WAIT_SECONDS):
                await self._try_to_write()
                heads, self.oldest_waiting = await self._engine.read(None, _look)
        except (Unavailable, TimeoutError) as error:
            if self.is_up:
                log.error("store_away", extra={"fields": {"cause": str(error) or "It did not answer."}})
            self.is_up = False
            return
        if not self.is_up:
            log.info("store_back", extra={"fields": {}})
        self.is_up = True
        if heads != self._logged and (last or time.monotonic() >= self._next_checkpoint):
            fields = {"version": CHECKPOINT_VERSION, "heads": [head._asdict() for head in heads]}
            log.info("checkpoint", extra={"fields": fields})
            self._logged, self._next_checkpoint = heads, time.monotonic() + _CHECKPOINT_SECONDS

    async def _try_to_write(self) -> None:
        is_recovering = self._engine.has_failed_to_write
        if not (is_recovering or time.monotonic() >= self._next_trial):
            return
        padding = secrets.token_urlsafe(_RECOVERY_BYTES if is_recovering else 16)

        def trial(work: UnitOfWork) -> None:
            work.tx.insert("write_trials (padding)", [(padding,)])
            work.tx.run("DELETE FROM write_trials")

        await self._engine.write(trial)
        self._next_trial = time.monotonic() + _TRIAL_SECONDS
        if is_recovering:
            self._engine.has_failed_to_write = False


def _look(work: UnitOfWork) -> tuple[list[Head], float | None]:
    return [chain.head for chain in read_chains(work.tx).values()], approval_tables.oldest_waiting(work.tx, work.now)
