"""Group commit. Calls that arrive during a commit form the next batch, so a lone call waits for no timer."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from authz.common import limits
from authz.common.admission import Admission
from authz.common.errors import NotPermitted, Unavailable
from authz.server.answers import no_answer
from authz.server.batch import Answer, Batch, Job
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.checks import Check
from authz.server.engine import Engine
from authz.server.reports import Report
from authz.server.throttle import Throttle
from authz.store import authority as authority_tables
from authz.store.base import Busy
from authz.v1 import decision_pb2 as pb

log = logging.getLogger("capgate.authz")

Request = pb.CheckRequest | pb.ReportOutcomeRequest
_Waiting = tuple[list[Job], asyncio.Future[list[Answer]]]

_UNARY_TURNS = 24
"""gRPC takes in unary calls one at a time, each over several turns of the loop, and none during a commit. So after
one, the loop turns this often before the batch starts. With nothing else to do, that takes microseconds."""
_CROWD = 32
"""So many waiting callers share a commit well enough, and wait for no more."""


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.admission = Admission()
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Waiting] = deque()
        self._threads = ThreadPoolExecutor(engine.store.writers, "batch")
        self._running = 0
        self._is_scheduled = False
        self._turns_to_wait = 0
        self._throttle = Throttle()
        self._key_use_noted: dict[str, float] = {}

    async def submit(self, requests: Sequence[Request], caller: Caller, is_unary: bool = False) -> list[Any]:
        """An answer to each, in order, after the commit. Raises NotPermitted if the caller is shut out."""
        jobs = [Check(each, caller) if isinstance(each, pb.CheckRequest) else Report(each, caller) for each in requests]
        admitted = [job for job in jobs if self.admission.enter(job.text, job.size)]
        if is_unary and admitted:
            self._turns_to_wait = _UNARY_TURNS
        try:
            answers = await self._enqueue(admitted) if admitted else []
        finally:
            for job in admitted:
                self.admission.leave(job.text, job.size)
        for answer in answers:
            if type(answer) is NotPermitted:
                raise answer
        if len(admitted) == len(jobs):
            return answers
        given = dict(zip(admitted, answers, strict=True))
        return [given.get(job) or no_answer(job.request, "The authorization service is overloaded.") for job in jobs]

    def close(self) -> None:
        self._threads.shutdown()

    def _enqueue(self, jobs: list[Job]) -> asyncio.Future[list[Answer]]:
        answers = self._loop.create_future()
        self._waiting.append((jobs, answers))
        self._schedule()
        return answers

    def _schedule(self) -> None:
        if self._waiting and not self._is_scheduled and self._running < self._engine.store.writers:
            self._is_scheduled = True
            self._loop.call_soon(self._start_batch)

    def _start_batch(self) -> None:
        if self._turns_to_wait and len(self._waiting) < _CROWD:
            self._turns_to_wait -= 1
            self._loop.call_soon(self._start_batch)
            return
        self._is_scheduled, self._turns_to_wait = False, 0
        taken, jobs = self._take()
        try:
            # A hop to another thread costs a third of a commit, so it is made only to wait for the store.
            _deliver(taken, self._commit(jobs, wait=False))
        except Busy:
            self._running += 1
            running = self._loop.run_in_executor(self._threads, self._commit, jobs, True)
            running.add_done_callback(lambda done: self._finish_batch(taken, done.result()))
        self._schedule()

    def _take(self) -> tuple[list[_Waiting], list[Job]]:
        """Checks are read here: before any lock is held, and one after the other, while that code is in the cache."""
        verifier, keys = self._engine.verifier, self._engine.authority.keys
        taken: list[_Waiting] = []
        jobs: list[Job] = []
        while self._waiting and len(jobs) < limits.BATCH_CALLS:
            own, answers = waiting = self._waiting.popleft()
            if answers.cancelled():
                continue
            try:
                for job in own:
                    if type(job) is Check:
                        job.read()
                        job.verify(verifier, keys)
            except Exception as error:
                answers.set_exception(error)  # A fault of ours spares the other callers.
            else:
                taken.append(waiting)
                jobs += own
        return taken, jobs

    def _finish_batch(self, taken: list[_Waiting], answers: list[Answer]) -> None:
        self._running -= 1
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
        batch = Batch(books, jobs, self._throttle)
        answers = batch.run()
        used = {token.kid for token in batch.tokens.values()}
        if due := [kid for kid in used if books.now > self._key_use_noted.get(kid, 0) + limits.MINUTE]:
            authority_tables.note_key_use(books.tx, sorted(due), books.now)
            self._key_use_noted |= dict.fromkeys(due, books.now)
        return answers


def _deliver(taken: list[_Waiting], answers: list[Answer]) -> None:
    start = 0
    for jobs, future in taken:
        if not future.cancelled():
            future.set_result(answers[start : start + len(jobs)])
        start += len(jobs)
