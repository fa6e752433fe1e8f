"""One CheckStream to one replica. What is sent during a write goes out together in the next."""

import asyncio
from collections import deque
from typing import Any

import grpc

from authz.client.connection import Replica, translate
from authz.common import limits
from authz.common.errors import CapgateError, Unavailable
from authz.v1 import decision_pb2 as pb
from authz.v1.decision_pb2_grpc import DecisionServiceStub

Request = pb.CheckRequest | pb.ReportOutcomeRequest


class Stream:
    def __init__(self, replica: Replica) -> None:
        self.closed = False
        self._replica = replica
        self._call = DecisionServiceStub(replica.channel()).CheckStream()
        self._outgoing: deque[Request] = deque()
        self._has_outgoing = asyncio.Event()
        self._decisions: dict[str, asyncio.Future[Any]] = {}
        self._receipts: dict[str, asyncio.Future[Any]] = {}
        self._tasks = [asyncio.create_task(self._write()), asyncio.create_task(self._read())]

    def send(self, request: Request, answer: asyncio.Future[Any]) -> None:
        """Sets `answer` to the response, or to a CapgateError if the stream breaks first."""
        waiting = self._decisions if isinstance(request, pb.CheckRequest) else self._receipts
        waiting[request.id] = answer
        self._outgoing.append(request)
        self._has_outgoing.set()

    def close(self, error: CapgateError) -> None:
        self.closed = True
        self._call.cancel()
        for task in self._tasks:
            task.cancel()
        for answer in [*self._decisions.values(), *self._receipts.values()]:
            settle(answer, error)

    async def _write(self) -> None:
        try:
            while True:
                await self._has_outgoing.wait()
                await self._call.write(self._next_batch())
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            return  # The reader learns why.

    def _next_batch(self) -> pb.CheckStreamRequest:
        batch, size = pb.CheckStreamRequest(), 0
        for _ in range(min(len(self._outgoing), limits.BATCH_CALLS)):
            request = self._outgoing.popleft()
            if isinstance(request, pb.CheckRequest):
                batch.checks.append(request)
            else:
                batch.outcomes.append(request)
            if (size := size + request.ByteSize()) > limits.MIB:
                break
        if not self._outgoing:
            self._has_outgoing.clear()
        return batch

    async def _read(self) -> None:
        error: CapgateError = Unavailable(f"authz at {self._replica.address} closed the stream.")
        try:
            async for batch in self._call:
                for decision in batch.decisions:
                    settle(self._decisions.pop(decision.id, None), decision)
                for receipt in batch.receipts:
                    settle(self._receipts.pop(receipt.id, None), receipt)
        except grpc.aio.AioRpcError as failure:
            error = translate(failure, self._replica)
        finally:
            if not self.closed:
                self.close(error)


def settle(answer: asyncio.Future[Any] | None, value: object) -> None:
    if answer is not None and not answer.done():
        answer.set_result(value)
