"""`wait`: keeping a pending call open until someone decides on it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from authz.client import Connection, Decision
from authz.client.wire import APPROVAL_STATES
from authz.common.errors import CapgateError
from authz.common.reasons import ApprovalState, Reason
from authz.v1 import decision_pb2 as pb
from tool_server.call import Answer, Call
from tool_server.source import OnProgress

_POLL_SECONDS = 0.25
_POLLS_PER_PROGRESS = 4


class Holds:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._held: list[tuple[str, asyncio.Lock]] = []
        """For each held call, its request and a lock that it shares with others on the same request."""
        self._released = False

    def __contains__(self, approval: str) -> bool:
        return approval in dict(self._held)

    def release_all(self) -> None:
        """From now on a pending call is answered at once. Its request stays open."""
        self._released = True

    async def hold(self, call: Call, pending: Decision, attempt: Callable[[Call, str], Awaitable[Answer]]) -> Answer:
        """Holds no lock while it waits: `attempt` resolves the call afresh, and checks it again."""
        turn = dict(self._held).get(pending.approval) or asyncio.Lock()
        self._held.append((pending.approval, turn))
        try:
            if not await self._wait(call, pending):
                return Answer.refused(pending)
            async with turn:
                if not await self._is_spent(call, pending):
                    answer = await attempt(call, pending.approval)
                    # Another process may have been quicker.
                    if answer.decision.reason is not Reason.APPROVAL_REQUIRED or not await self._is_spent(
                        call, pending
                    ):
                        return answer
        finally:
            self._held.remove((pending.approval, turn))
        message = (
            f"Request {pending.approval} was approved, and another call has already carried it out. "
            "This call did nothing more. Do not repeat it."
        )
        return Answer.refused(pending._replace(message=message))

    async def _is_spent(self, call: Call, pending: Decision) -> bool:
        return await self._state(call, pending.approval) is ApprovalState.SPENT

    async def _wait(self, call: Call, pending: Decision) -> bool:
        """Whether the request was settled while the answer was still wanted."""
        clock = asyncio.get_running_loop().time
        give_up, polls, reports = clock() + pending.wait_seconds, 0, 0
        while clock() < give_up and self._is_wanted(call):
            if call.on_progress and polls % _POLLS_PER_PROGRESS == 0:
                reports += 1
                await call.on_progress(reports, None, f"Waiting for someone to approve request {pending.approval}.")
            polls += 1
            await asyncio.sleep(_POLL_SECONDS)
            state = await self._state(call, pending.approval)
            if state is not ApprovalState.PENDING and self._is_wanted(call):
                call.on_progress = call.on_progress and _continued(call.on_progress, reports + 1)
                return True
        return False

    def _is_wanted(self, call: Call) -> bool:
        return not (self._released or call.abandoned) and call.connected()

    async def _state(self, call: Call, approval: str) -> ApprovalState:
        """Pending, for all we know, while authz gives no answer."""
        with suppress(CapgateError):
            token = await call.tokens.current() if call.tokens else ""
            request = pb.GetApprovalStateRequest(token=token, approval=approval)
            response = await self._connection.decisions.GetApprovalState(request, timeout=_POLL_SECONDS * 8)
            return APPROVAL_STATES.from_wire.get(response.state, ApprovalState.PENDING)
        return ApprovalState.PENDING


def _continued(report: OnProgress, start: float) -> OnProgress:
    """Progress must only rise, so the tool's own begins where the waiting ended."""
    return lambda progress, total, message: report(start + progress, total and start + total, message)
