"""Group commit. Calls that arrive during one commit form the next batch, so a lone call waits for no timer."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from authz.client.queue_limit import QueueLimit
from authz.client.stream import is_large
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.transaction import decide_batch
from authz.decision.values import Question, Receipt, Reply
from authz.server.messages import WireRequest, question_of
from authz.server.pacing import Pacer
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Decision

Observer = Callable[[Sequence[WireRequest], Sequence[Reply], int, int], None]
"""Takes requests, their replies, and the times of arrival and reply in nanoseconds."""

_TURNS_TO_ACCEPT_A_CALL = 24
_CALLS_WORTH_WAITING_FOR = 64
_SIGNATURE_CHARACTERS = 86


class _Waiting(msgspec.Struct):
    requests: Sequence[WireRequest]
    caller: Caller
    is_unary: bool
    replies: asyncio.Future[list[Reply]]


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.queue_limit = QueueLimit()
        self.observers: list[Observer] = []
        self._engine = engine
        self._pacer = Pacer()
        self._queue: deque[_Waiting] = deque()
        self._has_calls = asyncio.Event()
        self._threads = ThreadPoolExecutor(engine.store.writers, "batch")
        self._workers = [asyncio.create_task(self._commit_batches()) for _ in range(engine.store.writers)]

    async def submit(self, requests: Sequence[WireRequest], caller: Caller, is_unary: bool = False) -> list[Reply]:
        """Replies to the requests of one message, in order, after the commit. With no room to wait, all are refused."""
        if not requests:
            return []
        arrived, sender = time.time_ns(), _sender_of(requests[-1])  # Reports come first, and have no token.
        self._pacer.note_call(sender)
        # A stream has one message waiting at a time, which may carry the calls of many sessions. So only a unary call
        # counts against its token, or is held back.
        cost = (sender if is_unary else "", sum([request.ByteSize() for request in requests]), len(requests))
        if self.queue_limit.enter(*cost):
            waiting = _Waiting(requests, caller, is_unary, asyncio.Future())
            try:
                if is_unary and is_large(requests[0]):
                    async with self._pacer.turn(sender):
                        replies = await self._enqueue(waiting)
                else:
                    replies = await self._enqueue(waiting)
            finally:
                self.queue_limit.leave(*cost)
        else:
            replies = [_overloaded(request) for request in requests]
        for observer in self.observers:
            observer(requests, replies, arrived, max(arrived, time.time_ns()))
        return replies

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._threads.shutdown()

    def _enqueue(self, waiting: _Waiting) -> asyncio.Future[list[Reply]]:
        self._queue.append(waiting)
        self._has_calls.set()
        return waiting.replies

    async def _commit_batches(self) -> None:
        while await self._has_calls.wait():
            if len(self._queue) > 1 or (self._queue and self._queue[0].is_unary):
                await self._let_more_calls_in()
            taken, batch = self._take()
            if not taken:
                continue
            # If the store is free, commit on the event loop. Through a thread, a call measured twice the CPU time.
            if self._engine.store.is_ready_to_write():
                replies = decide_batch(self._engine, batch)
            else:
                loop = asyncio.get_running_loop()
                replies = await loop.run_in_executor(self._threads, decide_batch, self._engine, batch)
            for waiting in taken:
                own, replies = replies[: len(waiting.requests)], replies[len(waiting.requests) :]
                if not waiting.replies.cancelled():
                    waiting.replies.set_result(own)
            await asyncio.sleep(0)  # Under a backlog, this lets the replies leave before the next commit.

    async def _let_more_calls_in(self) -> None:
        """gRPC accepts unary calls one at a time, each over several turns of the loop, and none during a commit.

        Without this, each gets a commit of its own. With 64 callers, that measured over twice the CPU time a call.
        Messages on separate streams trickle in likewise: with 64 streams, waiting saved over a third of the commits.
        If no call is coming, these turns take microseconds.
        """
        seen = 0
        while seen < len(self._queue) < _CALLS_WORTH_WAITING_FOR:
            seen = len(self._queue)
            for _ in range(_TURNS_TO_ACCEPT_A_CALL):
                await asyncio.sleep(0)

    def _take(self) -> tuple[list[_Waiting], list[Question]]:
        """All that waits, up to a full batch. What a caller has given up on is dropped.

        Messages are read here in one loop, since reading each as it arrives measured 5% more CPU time a unary call.
        """
        taken: list[_Waiting] = []
        batch: list[Question] = []
        while self._queue and len(batch) < limits.BATCH_CALLS:
            if (waiting := self._queue.popleft()).replies.cancelled():
                continue
            try:
                batch += [question_of(request, waiting.caller) for request in waiting.requests]
                taken.append(waiting)
            except Exception as error:
                waiting.replies.set_exception(error)  # A fault of ours fails this message alone.
        if not self._queue:
            self._has_calls.clear()
        return taken, batch


def _sender_of(request: WireRequest) -> str:
    """The end of its token, which is the signature. A whole token may take 64 KiB, and is slow to hash."""
    return request.token[-_SIGNATURE_CHARACTERS:] if isinstance(request, pb.CheckRequest) else ""


def _overloaded(request: WireRequest) -> Reply:
    if isinstance(request, pb.CheckRequest):
        return Decision.unavailable(request.id, "The authorization service is overloaded.")
    return Receipt(request.id)
