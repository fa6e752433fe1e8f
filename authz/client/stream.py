"""One CheckStream to one replica. Calls that come while it is busy go out together in the next message."""

import asyncio
from collections import deque
from itertools import chain
from typing import Any, TypeGuard

import grpc

from authz.client.connection import Replica, translate
from authz.v1 import decision_pb2 as pb
from authz.v1.decision_pb2_grpc import DecisionServiceStub
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Unavailable

Request = pb.CheckRequest | pb.ReportOutcomeRequest

_UNANSWERED_MESSAGES = 2
"""One is being committed, and one waits at the server. More would only make the batches smaller."""


def is_large(request: Request) -> TypeGuard[pb.CheckRequest]:
    """A large check travels alone, since the calls on a stream are answered in order and would wait for it."""
    return isinstance(request, pb.CheckRequest) and len(request.arguments_json) > limits.LARGE_BYTES


def send_alone(replica: Replica, request: pb.CheckRequest, answer: asyncio.Future[Any]) -> None:
    """Like `Stream.send`, by a call of its own, which is cancelled once nothing waits for it."""
    call = DecisionServiceStub(replica.channel()).Check(request)

    async def wait() -> None:
        try:
            settle(answer, await call)
        except grpc.aio.AioRpcError as failure:
            settle(answer, translate(failure, replica))

    replica.track(wait())
    answer.add_done_callback(lambda _: call.cancel())


class Stream:
    def __init__(self, replica: Replica) -> None:
        self.closed = False
        self._replica = replica
        self._is_retiring = False
        self.channel = replica.channel()
        self._call = DecisionServiceStub(self.channel).CheckStream()
        self._outgoing: deque[tuple[Request, int, asyncio.Future[Any]]] = deque()
        self._can_write = asyncio.Event()
        self._unanswered: deque[list[asyncio.Future[Any]]] = deque()
        """For each message, its checks' futures and then its outcomes'."""
        replica.track(self._write())
        replica.track(self._read())

    def send(self, request: Request, size: int, answer: asyncio.Future[Any]) -> None:
        """Sets `answer` to the response, or to a CapgateError if the stream breaks first."""
        while self._outgoing and self._outgoing[0][2].done():
            self._outgoing.popleft()  # Given up on, so a replica that hangs costs no memory.
        self._outgoing.append((request, size, answer))
        if len(self._unanswered) < _UNANSWERED_MESSAGES:
            self._can_write.set()

    def retire(self) -> None:
        """Ends the stream once all that it has taken is answered."""
        self._is_retiring = True
        self._can_write.set()

    def close(self, error: CapgateError) -> None:
        """Whoever still waits gets the error."""
        self.closed = True
        self._can_write.set()
        for answer in chain(*self._unanswered, (answer for *_, answer in self._outgoing)):
            settle(answer, error)

    async def _write(self) -> None:
        try:
            while await self._can_write.wait() and not self.closed and (self._outgoing or not self._is_retiring):
                await self._call.write(self._next_batch())
            await self._call.done_writing()
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            return  # The reader learns why.

    def _next_batch(self) -> pb.CheckStreamRequest:
        batch, size = pb.CheckStreamRequest(), 0
        decisions, receipts = [], []
        for _ in range(min(len(self._outgoing), limits.BATCH_CALLS)):
            request, own_size, answer = self._outgoing.popleft()
            if answer.done():
                continue
            if isinstance(request, pb.CheckRequest):
                batch.checks.append(request)
                decisions.append(answer)
            else:
                batch.outcomes.append(request)
                receipts.append(answer)
            if (size := size + own_size) > limits.MIB:
                break
        self._unanswered.append(decisions + receipts)
        if not self._is_retiring and (not self._outgoing or len(self._unanswered) >= _UNANSWERED_MESSAGES):
            self._can_write.clear()
        return batch

    async def _read(self) -> None:
        error: CapgateError = Unavailable(f"authz at {self._replica.address} closed the stream.")
        try:
            async for batch in self._call:
                for answer, response in zip(self._unanswered[0], [*batch.decisions, *batch.receipts], strict=True):
                    settle(answer, response)
                self._unanswered.popleft()
                if self._outgoing:
                    self._can_write.set()
        except grpc.aio.AioRpcError as failure:
            error = translate(failure, self._replica)
        finally:
            self._call.cancel()
            self.close(error)


def settle(answer: asyncio.Future[Any], value: object) -> None:
    if not answer.done():
        answer.set_result(value)
