"""Group commit. Calls that arrive during a commit form the next batch, so a lone call waits for no timer."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from authz.common import limits
from authz.common.admission import Admission
from authz.common.errors import NotPermitted, Unavailable
from authz.server.batch import Answer, Batch, Job
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.checks import Check, no_answer
from authz.server.engine import Engine
from authz.server.reports import Report
from authz.server.throttle import Throttle
from authz.store import authority as authority_tables
from authz.store.base import Busy
from authz.token.verify import SignedToken
from authz.v1 import decision_pb2 as pb

log = logging.getLogger("capgate.authz")

Request = pb.CheckRequest | pb.ReportOutcomeRequest

_CROWD = 6
_GATHER_SECONDS = 0.006
"""After a batch with a crowd of unary calls, the next waits this long for its own: fewer commits serve more calls."""


class _Waiting(NamedTuple):
    jobs: list[Job]
    answers: asyncio.Future[list[Answer]]
    is_unary: bool


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.admission = Admission()
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Waiting] = deque()
        self._threads = ThreadPoolExecutor(engine.store.writers, "batch")
        self._running = 0
        self._is_scheduled = False
        self._gather_until = 0.0
        self._throttle = Throttle()
        self._key_use_noted: dict[str, float] = {}

    async def submit(self, requests: Sequence[Request], caller: Caller, is_unary: bool = False) -> list[Any]:
        """An answer to each, in order, after the commit. Raises NotPermitted if the caller is shut out."""
        weights = [(getattr(request, "token", ""), request.ByteSize()) for request in requests]
        admitted = [self.admission.enter(*weight) for weight in weights]
        try:
            jobs = [self._job(request, caller) for request, fits in zip(requests, admitted, strict=True) if fits]
            answers = iter(await self._enqueue(jobs, is_unary) if jobs else ())
        finally:
            for weight, fits in zip(weights, admitted, strict=True):
                if fits:
                    self.admission.leave(*weight)
        results = [
            next(answers) if fits else no_answer(request, "The authorization service is overloaded.")
            for request, fits in zip(requests, admitted, strict=True)
        ]
        for result in results:
            if isinstance(result, NotPermitted):
                raise result
        return results

    def close(self) -> None:
        self._threads.shutdown()

    def _job(self, request: Request, caller: Caller) -> Job:
        if isinstance(request, pb.ReportOutcomeRequest):
            return Report(request, caller)
        check = Check(request, caller)
        check.verify(self._engine.verifier, self._engine.authority.keys)  # Here, where no lock is held.
        return check

    def _enqueue(self, jobs: list[Job], is_unary: bool) -> asyncio.Future[list[Answer]]:
        self._waiting.append(_Waiting(jobs, self._loop.create_future(), is_unary))
        self._schedule()
        return self._waiting[-1].answers

    def _schedule(self) -> None:
        if self._waiting and not self._is_scheduled and self._running < self._engine.store.writers:
            self._is_scheduled = True
            if (pause := self._gather_until - self._loop.time()) > 0:
                self._loop.call_later(pause, self._start_batch)
            else:
                self._loop.call_soon(self._start_batch)

    def _start_batch(self) -> None:
        self._is_scheduled = False
        taken: list[_Waiting] = []
        jobs: list[Job] = []
        while self._waiting and len(jobs) < limits.BATCH_CALLS:
            if not (waiting := self._waiting.popleft()).answers.cancelled():
                taken.append(waiting)
                jobs += waiting.jobs
        # A hop to another thread costs a third of a commit. But gRPC takes in unary calls one at a time,
        # and only while this thread is free: without the hop they would never form a batch.
        if any(waiting.is_unary for waiting in taken) or not self._commit_here(taken, jobs):
            self._running += 1
            running = self._loop.run_in_executor(self._threads, self._commit, jobs, True)
            running.add_done_callback(lambda done: self._finish_batch(taken, done.result()))
        self._schedule()

    def _commit_here(self, taken: list[_Waiting], jobs: list[Job]) -> bool:
        """Unless the store would have to be waited for."""
        try:
            _deliver(taken, self._commit(jobs, wait=False))
        except Busy:
            return False
        return True

    def _finish_batch(self, taken: list[_Waiting], answers: list[Answer]) -> None:
        self._running -= 1
        if sum(waiting.is_unary for waiting in taken) >= _CROWD:
            self._gather_until = self._loop.time() + _GATHER_SECONDS
        _deliver(taken, answers)
        self._schedule()

    def _commit(self, jobs: list[Job], wait: bool) -> list[Answer]:
        try:
            return self._engine.commit(lambda books: self._run(books, jobs), wait)
        except Busy:
            raise
        except Unavailable as error:
            log.error("%d calls were refused. %s", len(jobs), error)
        except Exception:
            log.exception("%d calls were refused.", len(jobs))
        return [no_answer(job.request, "The decision could not be recorded.") for job in jobs]

    def _run(self, books: Books, jobs: list[Job]) -> list[Answer]:
        answers = Batch(books, jobs, self._throttle).run()
        used = {job.token.kid for job in jobs if isinstance(job, Check) and isinstance(job.token, SignedToken)}
        if due := [kid for kid in used if books.now > self._key_use_noted.get(kid, 0) + limits.MINUTE]:
            authority_tables.note_key_use(books.tx, sorted(due), books.now)
            self._key_use_noted |= dict.fromkeys(due, books.now)
        return answers


def _deliver(taken: list[_Waiting], answers: list[Answer]) -> None:
    start = 0
    for jobs, future, _ in taken:
        if not future.cancelled():
            future.set_result(answers[start : start + len(jobs)])
        start += len(jobs)
