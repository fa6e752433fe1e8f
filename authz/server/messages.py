"""Between the messages of decision.proto and the plain values of `authz.decision`."""

import hashlib

from google.protobuf.unknown_fields import UnknownFieldSet

from authz.client.wire import EFFECTS, OUTCOMES, REASONS
from authz.decision.attempt import without_tokens
from authz.decision.caller import Caller
from authz.decision.values import CallerRefused, Check, Question, Reply, Report
from authz.formats.text import visible
from authz.policy.globs import Files
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Decision, Denial, Reason

WireRequest = pb.CheckRequest | pb.ReportOutcomeRequest
WireResponse = pb.CheckResponse | pb.ReportOutcomeResponse

_NO_FILES = Files()
_TOOL_SERVER_REASONS = {
    Reason.INVALID_ARGUMENTS,
    Reason.TOO_LARGE,
    Reason.ARGUMENT_NOT_ALLOWED,
    Reason.TOOL_CHANGED,
    Reason.TOOL_NOT_GRANTED,
    Reason.UNAVAILABLE,
}


def question_of(request: WireRequest, caller: Caller) -> Question:
    if isinstance(request, pb.ReportOutcomeRequest):
        outcome = OUTCOMES.from_wire.get(request.outcome)
        return Report(
            caller=caller, id=request.id, outcome=outcome, detail=request.detail, result_json=request.result_json
        )
    if not request.id:
        request.id = new_decision_id()
    files, fault = _NO_FILES, None
    if request.HasField("files"):
        if request.files.ByteSize() > limits.RESOURCE_BYTES:
            fault = Denial(Reason.TOO_LARGE, "The list of file arguments is too long.")
        else:
            files = Files(request.files.root, tuple(request.files.arguments), request.files.windows)
    if UnknownFieldSet(request):
        fault = Denial(Reason.UNAVAILABLE, "The check has a field that this release of authz does not know.")
    return Check(
        caller=caller,
        id=request.id,
        digest=digest_of(request),
        raw_token=request.token,
        tool=request.tool,
        arguments_json=request.arguments_json,
        resource_json=request.resource_json,
        preview_json=request.preview_json,
        definition_digest=request.definition_digest,
        files=files,
        refusal=_denial_of(request.refusal) if request.HasField("refusal") else None,
        transport_fault=fault,
        resume=request.resume,
        claim=request.claim,
    )


def digest_of(request: pb.CheckRequest) -> str:
    """The log stores this, so it must never change: a check may be sent again across an upgrade.

    The token acts as a salt, so the digest gives nothing away about redacted arguments.
    """
    return hashlib.sha256(request.SerializeToString()).hexdigest()[:32]


def response_of(reply: Reply) -> WireResponse:
    """Raises NotPermitted if the caller was refused."""
    if isinstance(reply, CallerRefused):
        raise NotPermitted(reply.message)
    if not isinstance(reply, Decision):
        return pb.ReportOutcomeResponse(id=reply.id, recorded=reply.recorded, error=reply.error)
    response = pb.CheckResponse(id=reply.id, effect=EFFECTS.to_wire[reply.effect], reason=REASONS.to_wire[reply.reason])
    # An allow has no message or wait, and setting even an empty field takes time.
    if reply.reason is not Reason.ALLOWED or reply.approval or reply.wants_result:
        response.message, response.approval, response.wait_seconds = reply.message, reply.approval, reply.wait_seconds
        response.wants_result, response.observed = reply.wants_result, reply.reason is Reason.OBSERVED
    return response


def _denial_of(refusal: pb.Refusal) -> Denial:
    reason = REASONS.from_wire.get(refusal.reason)
    known = reason if reason and reason in _TOOL_SERVER_REASONS else Reason.UNAVAILABLE
    return Denial(known, visible(without_tokens(refusal.message[: limits.KIB])))
