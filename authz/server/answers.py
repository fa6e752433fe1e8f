"""What a tool server is told of a check, and what its agent reads."""

from authz.audit.records import DecisionRecord
from authz.client.wire import EFFECTS, REASONS
from authz.common.reasons import ApprovalState, Effect, Reason, denial_text
from authz.core.approvals import Request
from authz.core.call import Verdict
from authz.v1 import decision_pb2 as pb


def message_for(verdict: Verdict, request: Request | None) -> str:
    """What the agent reads. It names no command that approves."""
    if verdict.effect is Effect.DENY:
        return denial_text(verdict.reason, verdict.cause)
    if verdict.effect is Effect.ALLOW or request is None:
        return ""
    if request.state is ApprovalState.APPROVED:
        status = f"Request {request.id} is approved, and will be carried out for you. Do not call again."
    elif request.ask.deferred:
        status = (
            f"Request {request.id} waits for a person's approval. If it is approved, it is carried out for you, "
            "so do not call again. Tell the user that it is waiting."
        )
    else:
        status = (
            f"Request {request.id} waits for a person's approval. Tell the user; once it is approved, "
            "repeat this call with the very same arguments."
        )
    return " ".join(filter(None, ("Pending: nothing was done.", verdict.cause, status)))


def answer_of(record: DecisionRecord, id: str) -> pb.CheckResponse:
    """Built from the record alone, so that a check that is sent again gets the same."""
    answer = pb.CheckResponse(id=id, effect=EFFECTS.to_wire[record.effect], reason=REASONS.to_wire[record.reason])
    if record.message:
        answer.message = record.message
    if record.approval or record.watched:
        answer.approval, answer.wait_seconds, answer.wants_result = record.approval, record.wait, bool(record.watched)
    return answer


def no_answer(
    request: pb.CheckRequest | pb.ReportOutcomeRequest, cause: str
) -> pb.CheckResponse | pb.ReportOutcomeResponse:
    """For what was not decided, and so not recorded."""
    if isinstance(request, pb.ReportOutcomeRequest):
        return pb.ReportOutcomeResponse(id=request.id)
    message = denial_text(Reason.UNAVAILABLE, cause)
    return pb.CheckResponse(id=request.id, effect=pb.EFFECT_DENY, reason=pb.REASON_UNAVAILABLE, message=message)
