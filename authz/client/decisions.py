"""Asking for decisions, as a tool server does. Whatever goes wrong, the answer is a denial."""

import asyncio
import logging
from typing import Any

from authz.client.connection import RECONNECT_SECONDS, RETRY_PAUSE_SECONDS, Connection, Replica
from authz.client.queue_limit import QueueLimit
from authz.client.stream import Request, Stream, is_large, send_alone, settle
from authz.client.wire import EFFECTS, OUTCOMES, REASONS
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Refused, Unavailable
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Decision, Outcome, Reason

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.0
"""How long one of several replicas has before the next is asked."""
_LATE = Unavailable("authz did not answer in time.")
_SIZE_LIMITS = (
    ("arguments_json", limits.ARGUMENTS_BYTES, "The arguments take"),
    ("resource_json", limits.RESOURCE_BYTES, "The resource's facts take"),
    ("preview_json", limits.PREVIEW_BYTES, "The preview takes"),
)


class DecisionClient:
    """Batches concurrent calls on a stream to each replica, and sends again what a replica left unanswered."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._streams: dict[Replica, Stream] = {}
        self._queue_limit = QueueLimit()

    async def check(self, request: pb.CheckRequest) -> Decision:
        """Gives the request an id if it has none. Raises nothing but cancellation."""
        if not (id := request.id):
            id = request.id = new_decision_id()
        if (size := request.ByteSize()) > limits.RESOURCE_BYTES:
            _drop_what_is_too_large(request)
            size = request.ByteSize()
        if not self._queue_limit.enter(token := request.token, size):
            return Decision.unavailable(id)
        try:
            answer: pb.CheckResponse = await self._ask(request, size)
        except CapgateError as error:
            log.warning("No decision on %s: %s", id, error)
            return Decision.unavailable(id)
        finally:
            self._queue_limit.leave(token, size)
        effect, reason = EFFECTS.from_wire.get(answer.effect), REASONS.from_wire.get(answer.reason)
        if effect is None or reason is None or answer.id != id:
            return Decision.unavailable(id)
        if answer.observed and reason is Reason.ALLOWED:
            reason = Reason.OBSERVED
        return Decision(id, effect, reason, answer.message, answer.approval, answer.wait_seconds, answer.wants_result)

    async def report(self, id: str, outcome: Outcome, detail: str = "", result_json: bytes = b"") -> None:
        """Returns once the outcome is committed. Unavailable is worth another try; Refused is not."""
        request = pb.ReportOutcomeRequest(
            id=id,
            outcome=OUTCOMES.to_wire[outcome],
            detail=detail[: limits.KIB].encode(errors="replace").decode(),
            result_json=result_json if len(result_json) <= limits.REPORTED_RESULT_BYTES else b"",
        )
        receipt: pb.ReportOutcomeResponse = await self._ask(request, request.ByteSize())
        if not receipt.recorded:
            raise (Refused(receipt.error) if receipt.error else Unavailable("authz could not record the outcome."))

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close(Unavailable("The connection to authz is closed."))

    async def _ask(self, request: Request, size: int) -> Any:
        """Sending a request twice is safe: authz answers the second from its log."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        deadline = started + self._connection.endpoint.timeout
        untried = len(self._connection.replicas)
        patience = _PATIENCE_SECONDS if untried > 1 else self._connection.endpoint.timeout
        while True:
            replica, future = self._connection.next_replica(), loop.create_future()
            if is_large(request):
                send_alone(replica, request, future)
            else:
                self._stream_to(replica).send(request, size, future)
            timer = loop.call_later(min(patience, deadline - loop.time()), settle, future, _LATE)
            try:
                answer = await future
            finally:
                timer.cancel()
            if not isinstance(answer, CapgateError):
                return answer
            replica.avoid()
            untried -= 1
            out_of_reach = untried <= 0 and answer is not _LATE and loop.time() > started + RECONNECT_SECONDS
            if out_of_reach or loop.time() + RETRY_PAUSE_SECONDS > deadline or not isinstance(answer, Unavailable):
                raise type(answer)(*answer.args)
            if untried <= 0:
                await asyncio.sleep(RETRY_PAUSE_SECONDS)

    def _stream_to(self, replica: Replica) -> Stream:
        stream = self._streams.get(replica)
        if stream and stream.channel is not replica.channel():
            stream.retire()  # The certificate was renewed, and authz knows this stream by the earlier one.
            stream = None
        if stream is None or stream.closed:
            stream = self._streams[replica] = Stream(replica)
        return stream


def _drop_what_is_too_large(request: pb.CheckRequest) -> None:
    """An oversized message would break the stream for every call on it, so only its refusal is sent."""
    request.token = request.token[: limits.TOKEN_BYTES + 1]
    request.tool = request.tool[: limits.NAME_CHARACTERS + 1]
    for field, max_bytes, what in _SIZE_LIMITS:
        if (size := len(getattr(request, field))) > max_bytes:
            setattr(request, field, b"")
            request.refusal.reason = pb.REASON_TOO_LARGE
            request.refusal.message = f"{what} {size:,} bytes, and the limit is {max_bytes:,}."
