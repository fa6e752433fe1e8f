"""`wait`: keeping a pending call open until someone decides on it."""

import asyncio
from collections.abc import Awaitable, Callable

from authz.client import Connection, Decision
from authz.client.wire import APPROVAL_STATES
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import CapgateError, NotFound
from authz.vocabulary.reasons import Effect, Reason, denial_text
from tool_server.call import CallResult, IncomingCall
from tool_server.source import OnProgress

_POLL_SECONDS = 0.25
_POLLS_PER_PROGRESS = 4
_NO_LONGER_FITS: dict[ApprovalState | None, str] = {
    ApprovalState.EXPIRED: "expired while this call waited",
    ApprovalState.VOID: "became void while this call waited",
    ApprovalState.APPROVED: "was approved, but a path in the call now leads to another file",
}


class ApprovalWaits:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._held: list[str] = []
        """For each held call, its request."""
        self._released = False

    def __contains__(self, approval: str) -> bool:
        return approval in self._held

    def release_all(self) -> None:
        """From now on a pending call is answered at once. Its request stays open."""
        self._released = True

    async def hold(
        self, call: IncomingCall, pending: Decision, attempt: Callable[[IncomingCall, str], Awaitable[CallResult]]
    ) -> CallResult:
        """Holds no lock while it waits: `attempt` resolves the call afresh, and checks it again."""
        call.held = True
        self._held.append(pending.approval)
        try:
            if not await self._wait(call, pending):
                return CallResult.refused(pending)
            answer = await attempt(call, pending.approval)
        finally:
            self._held.remove(pending.approval)
        if answer.decision.effect is not Effect.DENY:
            return answer
        message = _explained(answer.decision, pending.approval, await self._state(call, pending.approval))
        return CallResult.refused(answer.decision._replace(message=message, approval=pending.approval))

    async def _wait(self, call: IncomingCall, pending: Decision) -> bool:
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

    def _is_wanted(self, call: IncomingCall) -> bool:
        return not (self._released or call.abandoned) and (call.caller is None or call.caller.connected())

    async def _state(self, call: IncomingCall, approval: str) -> ApprovalState | None:
        """Pending, for all we know, while authz gives no answer. None if it will not tell this token."""
        try:
            token = await call.tokens.current() if call.tokens else ""
            request = pb.GetApprovalStateRequest(token=token, approval=approval)
            response = await self._connection.decisions.GetApprovalState(request, timeout=_POLL_SECONDS * 8)
        except NotFound:
            return None
        except CapgateError:
            return ApprovalState.PENDING
        return APPROVAL_STATES.from_wire.get(response.state, ApprovalState.PENDING)


def _explained(denial: Decision, approval: str, state: ApprovalState | None) -> str:
    """authz says only that no open request fits the call. What the agent should do next depends on why."""
    if state is ApprovalState.SPENT:
        return (
            f"This call did nothing: request {approval} was approved, and another call has used that approval. "
            "The tool may have run there. Find out before you repeat it."
        )
    if denial.reason is Reason.APPROVAL_REQUIRED and state in _NO_LONGER_FITS:
        return denial_text(denial.reason, f"Request {approval} {_NO_LONGER_FITS[state]}.")
    return denial.message


def _continued(report: OnProgress, start: float) -> OnProgress:
    """Progress must only rise, so the tool's own begins where the waiting ended."""
    return lambda progress, total, message: report(start + progress, total and start + total, message)
