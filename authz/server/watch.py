"""Whether the store answers. Now and then the chains' heads are logged too, which puts them outside it."""

import asyncio
import logging
import time

from authz.audit.chain import CHECKPOINT_VERSION, Head, read_chains
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.vocabulary import limits
from authz.vocabulary.errors import Unavailable

log = logging.getLogger("capgate.authz")

_CHECKPOINT_SECONDS = limits.MINUTE
_STUCK_SECONDS = 30


class StoreWatch:
    def __init__(self, engine: Engine) -> None:
        self.is_up = True
        self._engine = engine
        self._logged: list[Head] = []
        self._next_checkpoint = 0.0
        self._probed = time.monotonic()

    def is_running(self) -> bool:
        """False if the event loop is stuck. A store that is away is no reason to restart the service."""
        return time.monotonic() < self._probed + _STUCK_SECONDS

    async def probe(self, last: bool = False) -> None:
        self._probed = time.monotonic()
        try:
            heads = await asyncio.wait_for(self._engine.read(None, _heads), limits.STORE_WAIT_SECONDS)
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


def _heads(work: UnitOfWork) -> list[Head]:
    return [chain.head for chain in read_chains(work.tx).values()]
