"""What a replica keeps between transactions, and the ways to run one."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from authz.decision.authority import Authority, refreshed
from authz.decision.caller import Caller
from authz.decision.throttle import Throttle
from authz.decision.unit_of_work import UnitOfWork
from authz.store import authority as authority_tables
from authz.store.announcements import Event
from authz.store.base import Conflict, Store, Transaction
from authz.token.verify import Verifier
from authz.vocabulary import limits
from authz.vocabulary.errors import Unavailable

T = TypeVar("T")

log = logging.getLogger("capgate.authz")

_ATTEMPTS = 4
_OPERATOR_THREADS = 8


class Engine:
    """Raises Unavailable if the policy in the store cannot be loaded."""

    def __init__(self, store: Store, audience: str) -> None:
        self.store = store
        self.verifier = Verifier(audience)
        self.throttle = Throttle()
        self.credential_throttle = Throttle()
        """It is apart from that of denials, so that a stranger's bad tokens change no answer to a check."""
        self.announced_events: Collection[Event] = ()
        """What the webhook is to hear of each new request."""
        self.has_failed_to_write = False
        """Stays set until the readiness probe has seen a large write succeed."""
        self.listeners: list[Callable[[UnitOfWork], None]] = []
        """Each is called after every commit, on the thread that made it, and must not block."""
        self.threads = ThreadPoolExecutor(_OPERATOR_THREADS, "operator")
        self._key_use_noted: dict[str, float] = {}
        with store.read() as tx:
            self.authority = refreshed(tx, None)

    @contextmanager
    def transaction(self) -> Iterator[UnitOfWork]:
        """Writes the work's changes and commits them when the block ends. After an exception, nothing is kept."""
        try:
            with self.store.write() as tx:
                work = UnitOfWork(tx, self.authority, self._reload, self.verifier, self.announced_events)
                yield work
                work.flush()
        except Unavailable as error:
            self.has_failed_to_write |= not isinstance(error, Conflict)
            raise
        for listener in self.listeners:
            try:
                listener(work)
            except Exception:
                log.exception("A listener failed after a commit.")

    async def write(self, change: Callable[[UnitOfWork], T]) -> T:
        """Runs `change` in a transaction, on a thread. It may be run again, so it must change nothing but the work."""

        def run() -> T:
            with self.transaction() as work:
                return change(work)

        return await asyncio.get_running_loop().run_in_executor(self.threads, retrying, run)

    async def read(self, caller: Caller | None, query: Callable[[UnitOfWork], T]) -> T:
        """Runs `query` on a fresh view, on a thread, with no lock. Whatever it changes in the work is dropped."""

        def run() -> T:
            with self.store.read() as tx:
                work = UnitOfWork(tx, self.authority, self._reload, self.verifier)
                work.refresh()
                if caller:
                    work.check_caller(caller)
                return query(work)

        return await asyncio.get_running_loop().run_in_executor(self.threads, retrying, run)

    def reload_authority(self) -> Authority:
        with self.store.read() as tx:
            return self._reload(tx)

    def note_key_use(self, work: UnitOfWork, kids: Iterable[str]) -> None:
        """For `keys list`. Each key is noted at most once a minute, which spares nearly every batch the write."""
        if due := sorted(kid for kid in kids if work.now > self._key_use_noted.get(kid, 0) + limits.MINUTE):
            authority_tables.note_key_use(work.tx, due, work.now)
            self._key_use_noted |= dict.fromkeys(due, work.now)

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        self.store.close()

    def _reload(self, tx: Transaction) -> Authority:
        authority = self.authority = refreshed(tx, self.authority)
        return authority


def retrying(transact: Callable[[], T]) -> T:
    """A Conflict means that nothing was committed, and that the same work may succeed at once."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return transact()
        except Conflict:
            continue
    return transact()
