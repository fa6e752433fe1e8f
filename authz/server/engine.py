"""Running work in a transaction on the store."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from authz.server.authority import Authority, refreshed
from authz.server.books import Books
from authz.server.callers import Caller
from authz.store.base import Conflict, Store, Transaction
from authz.token.verify import Verifier

T = TypeVar("T")
Work = Callable[[Books], T]
"""If it writes, it calls `Books.begin` first. It may be run again, so it changes nothing but the books."""

log = logging.getLogger("capgate.authz")

_ATTEMPTS = 4
_OPERATOR_THREADS = 8


class Engine:
    """Raises Unavailable if the policy in the store cannot be loaded."""

    def __init__(self, store: Store, audience: str) -> None:
        self.store = store
        self.verifier = Verifier(audience)
        self.listeners: list[Callable[[Books], None]] = []
        """Each is told of every commit, on the thread that made it. It must not block."""
        self.threads = ThreadPoolExecutor(_OPERATOR_THREADS, "operator")
        with store.read() as tx:
            self.authority = refreshed(tx, None)

    async def write(self, work: Work[T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.threads, self.commit, work)

    async def read(self, caller: Caller | None, work: Work[T]) -> T:
        """The work gets books that have begun, with no lock. Whatever it changes in them is dropped."""
        read = partial(self._read, caller)
        return await asyncio.get_running_loop().run_in_executor(self.threads, self._retrying, read, work)

    def commit(self, work: Work[T], wait: bool = True) -> T:
        return self._retrying(lambda work: self._commit(work, wait), work)

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        self.store.close()

    def _commit(self, work: Work[T], wait: bool) -> T:
        with self.store.write(wait) as tx:
            books = Books(tx, self.authority, self._refresh, self.verifier)
            result = work(books)
            books.flush()
        for listener in self.listeners:
            try:
                listener(books)
            except Exception:
                log.exception("A listener failed after a commit.")
        return result

    def _read(self, caller: Caller | None, work: Work[T]) -> T:
        with self.store.read() as tx:
            books = Books(tx, self.authority, self._refresh, self.verifier)
            books.begin(caller, lock=False)
            return work(books)

    def _refresh(self, tx: Transaction) -> Authority:
        authority = self.authority = refreshed(tx, self.authority)
        return authority

    @staticmethod
    def _retrying(run: Callable[[Work[T]], T], work: Work[T]) -> T:
        for _ in range(_ATTEMPTS - 1):
            try:
                return run(work)
            except Conflict:
                continue
        return run(work)
