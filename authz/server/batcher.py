"""Group commit. Calls that arrive during one commit form the next batch, so a lone call waits for no timer."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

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
_CALLS_WORTH_WAITING_FOR = 32
_SIGNATURE_CHARACTERS = 86


class _Waiting(msgspec.Struct):
    questions: list[Question]
    replies: asyncio.Future[list[Reply]]
    is_unary: bool


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.queue_limit = QueueLimit()
        self.observers: list[Observer] = []
        self._engine = engine
        self._pacer = Pacer()
        self._queue: asyncio.Queue[_Waiting] = asyncio.Queue()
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
            try:
                async with self._pacer.turn(sender) if is_unary and is_large(requests[0]) else nullcontext():
                    waiting = _Waiting([question_of(each, caller) for each in requests], asyncio.Future(), is_unary)
                    self._queue.put_nowait(waiting)
                    replies = await waiting.replies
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

    async def _commit_batches(self) -> None:
        while True:
            taken = await self._take()
            batch = [question for waiting in taken for question in waiting.questions]
            # If the store is free, commit on the event loop. Through a thread, a call measured twice the CPU time.
            if self._engine.store.is_ready_to_write():
                replies = decide_batch(self._engine, batch)
            else:
                loop = asyncio.get_running_loop()
                replies = await loop.run_in_executor(self._threads, decide_batch, self._engine, batch)
            for waiting in taken:
                own, replies = replies[: len(waiting.questions)], replies[len(waiting.questions) :]
                if not waiting.replies.cancelled():
                    waiting.replies.set_result(own)
            await asyncio.sleep(0)  # Under a backlog, this lets the replies leave before the next commit.

    async def _take(self) -> list[_Waiting]:
        """All that waits, up to a full batch. What a caller has given up on is dropped."""
        taken: list[_Waiting] = []
        size = 0
        while not taken or (size < limits.BATCH_CALLS and not self._queue.empty()):
            if not (waiting := await self._queue.get()).replies.cancelled():
                taken.append(waiting)
                size += len(waiting.questions)
            if (waiting.is_unary or len(taken) > 1) and len(taken) < _CALLS_WORTH_WAITING_FOR:
                await self._let_another_call_in()
        return taken

    async def _let_another_call_in(self) -> None:
        """gRPC accepts unary calls one at a time, each over several turns of the loop, and none during a commit.

        Without this, each gets a commit of its own. With 64 callers, that measured over twice the CPU time a call.
        Messages on separate streams trickle in likewise: with 64 streams, waiting measured a third of the commits.
        If no call is coming, these turns take microseconds.
        """
        for _ in range(_TURNS_TO_ACCEPT_A_CALL):
            if not self._queue.empty():
                return
            await asyncio.sleep(0)


def _sender_of(request: WireRequest) -> str:
    """The end of its token, which is the signature. A whole token may take 64 KiB, and is slow to hash."""
    return request.token[-_SIGNATURE_CHARACTERS:] if isinstance(request, pb.CheckRequest) else ""


def _overloaded(request: WireRequest) -> Reply:
    if isinstance(request, pb.CheckRequest):
        return Decision.unavailable(request.id, "The authorization service is overloaded.")
    return Receipt(request.id)
