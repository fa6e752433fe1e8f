"""A CheckRequest, read before its transaction begins, and the answer to it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from authz.audit.records import DecisionRecord
from authz.audit.redaction import redact, redact_malformed
from authz.client.wire import EFFECTS, REASONS
from authz.common import ijson, limits
from authz.common.ids import new_decision_id
from authz.common.reasons import ApprovalState, Denial, Effect, Reason, denial_text
from authz.common.text import visible
from authz.core.approvals import Request
from authz.core.call import Call, Verdict
from authz.policy.globs import Files
from authz.policy.policy import Policy
from authz.server.callers import Caller
from authz.token.keys import TrustedKey
from authz.token.verify import SignedToken, Verifier
from authz.v1 import decision_pb2 as pb

is_id = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch

_NO_FILES = Files()
_SHORTEST_TOKEN = 100
_TOOL_SERVER_REASONS = {
    Reason.INVALID_ARGUMENTS,
    Reason.TOO_LARGE,
    Reason.ARGUMENT_NOT_ALLOWED,
    Reason.TOOL_CHANGED,
    Reason.TOOL_NOT_GRANTED,
    Reason.UNAVAILABLE,
}


class Check:
    __slots__ = ("arguments_json", "call", "caller", "digest", "id", "is_readable", "request", "text", "token")

    def __init__(self, request: pb.CheckRequest, caller: Caller) -> None:
        request.id = request.id or new_decision_id()
        self.request = request
        # Each read of a message's field makes a copy.
        self.id = request.id if is_id(request.id) else ""
        """Empty if it is malformed."""
        self.text = request.token
        self.arguments_json = request.arguments_json
        self.caller = caller
        self.token: SignedToken | Denial | None = None
        self.is_readable = False
        self.call = self._read()
        # The token salts it, so it gives nothing away about redacted arguments.
        self.digest = hashlib.sha256(request.SerializeToString()).hexdigest()[:32]

    def verify(self, verifier: Verifier, keys: Mapping[str, TrustedKey]) -> None:
        """Worth calling again with newer keys."""
        if not self.call.claim and not isinstance(self.token, SignedToken):
            try:
                self.token = verifier.verify(self.text, keys)
            except Denial as denial:
                self.token = denial

    def audited_arguments(self, policy: Policy, profiles: Iterable[str]) -> tuple[Any, list[str]]:
        data = self.arguments_json
        secret, arguments = policy.redacted(self.call.tool, profiles), self.call.arguments
        if self._holds_token(data):
            return redact_malformed(data, has_secrets=True)
        return redact(arguments, len(data), secret) if self.is_readable else redact_malformed(data, bool(secret))

    def _holds_token(self, data: bytes) -> bool:
        return len(data) >= len(self.text) >= _SHORTEST_TOKEN and self.text.encode() in data

    def _read(self) -> Call:
        request = self.request
        tool = visible(request.tool[: limits.NAME_CHARACTERS])
        claim, resume = request.claim and _reference(request.claim), request.resume and _reference(request.resume)
        arguments, resource, files, refusal = {}, {}, _NO_FILES, None
        try:
            arguments = ijson.parse_object(self.arguments_json, limits.ARGUMENTS_BYTES)
            self.is_readable = True
            facts, preview = request.resource_json, request.preview_json
            if self._holds_token(self.arguments_json + facts + preview):
                raise Denial(Reason.INVALID_ARGUMENTS, "The call holds the session's token, which no tool may get.")
            if UnknownFieldSet(request):
                raise Denial(Reason.UNAVAILABLE, "The check has a field that this release of authz does not know.")
            resource = ijson.parse_object(facts, limits.RESOURCE_BYTES, "The resource's facts")
            ijson.parse_object(preview, limits.PREVIEW_BYTES, "The preview's contents")
            if request.HasField("files"):
                if request.files.ByteSize() > limits.RESOURCE_BYTES:
                    raise Denial(Reason.TOO_LARGE, "The list of file arguments is too long.")
                files = Files(request.files.root, tuple(request.files.arguments), request.files.windows)
        except Denial as denial:
            refusal = denial
        if request.HasField("refusal"):
            reason = REASONS.from_wire.get(request.refusal.reason)
            known = reason if reason and reason in _TOOL_SERVER_REASONS else Reason.UNAVAILABLE
            refusal = Denial(known, visible(without_tokens(request.refusal.message[: limits.KIB])))
        return Call(tool, arguments, resource, files, request.definition_digest, refusal, resume, claim)


def without_tokens(text: str) -> str:
    """An upstream's error may echo what it was sent."""
    return re.sub(r"eyJ[\w-]{20,}(\.[\w-]*){0,2}", "(token)", text)


def _reference(id: str) -> str:
    return id if is_id(id) else "?"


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
