"""What the log keeps of a decision, and the answer that is built from that record."""

from collections.abc import Iterable

from authz.audit.records import FORMAT_VERSION, DecisionRecord
from authz.core.approvals import ApprovalRequest
from authz.core.call import Call, Lineage, Verdict
from authz.core.decide import is_granted
from authz.decision.attempt import Attempt
from authz.decision.tokens import Tokens
from authz.decision.unit_of_work import UnitOfWork
from authz.formats import ijson
from authz.formats.text import quoted
from authz.store.approvals import Contents
from authz.token.verify import SignedToken
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.reasons import Decision, Effect, denial_text

Origin = SignedToken | ApprovalRequest
"""What vouches for a call's session and key: its token, or the request that it claims."""


def origin_of(work: UnitOfWork, tokens: Tokens, attempt: Attempt) -> Origin | None:
    claim = attempt.call.claim
    return work.requests.get(claim) if claim else tokens.signed.get(attempt.check.raw_token)


def decision_record(
    work: UnitOfWork,
    attempt: Attempt,
    id: str,
    origin: Origin | None,
    lineage: Lineage,
    verdict: Verdict,
    request: ApprovalRequest | None,
) -> DecisionRecord:
    call, policy = attempt.call, work.authority.policy
    # If the session has no grant of this tool to say what is secret, every profile's `redact` applies.
    profiles: Iterable[str] = policy.profiles
    if lineage and ((verdict.effect is Effect.ALLOW and not verdict.would) or is_granted(policy, lineage, call.tool)):
        profiles = [each.profile for each in lineage]
    arguments, redacted = attempt.audited_arguments(policy, profiles)
    record = DecisionRecord(
        v=FORMAT_VERSION,
        time=work.now,
        id=id,
        tool=call.tool,
        arguments=arguments,
        redacted=redacted,
        resource=call.resource,
        refused=call.refusal is not None,
        effect=verdict.effect,
        reason=verdict.reason,
        policy=policy.version,
        rule=verdict.rule,
        detail=verdict.detail,
        caller=attempt.check.caller.actor,
        request=attempt.check.digest,
    )
    if origin:
        scope = origin.scope
        record.session, record.principal, record.profile = scope.session, scope.principal, scope.profile
        record.kid = origin.kid
    if call.files.arguments:
        record.files = call.files._asdict()
    if verdict.effect is Effect.ALLOW:
        record.would, record.watched = verdict.would, list(verdict.watched)
    else:
        record.message = _message_for_agent(verdict, request, redacted)
    if request or verdict.reused or call.resume or call.claim:
        _note_approval(record, call, verdict, request)
    return record


def _note_approval(record: DecisionRecord, call: Call, verdict: Verdict, request: ApprovalRequest | None) -> None:
    record.resume, record.claim = call.resume, call.claim
    record.approval = request.id if request else verdict.reused
    record.reused = "" if request and request.id == verdict.reused else verdict.reused
    record.wait = request.ask.wait if request and verdict.effect is Effect.PENDING else 0


def answer_of(record: DecisionRecord, id: str) -> Decision:
    """It is built from the record alone, so a check that is sent again gets the same answer."""
    wants_result = bool(record.watched)
    return Decision(id, record.effect, record.reason, record.message, record.approval, record.wait, wants_result)


def contents_of(work: UnitOfWork, attempt: Attempt, request_id: str, lineage: Lineage) -> Contents:
    """What an approver is shown, and the redacted form that replaces it once the request is settled."""
    policy, profiles, redacted = work.authority.policy, [scope.profile for scope in lineage], None
    if policy.redacted(attempt.call.tool, profiles):
        redacted = ijson.dump(attempt.audited_arguments(policy, profiles)[0]).decode()
    return Contents(request_id, ijson.dump(attempt.call.arguments).decode(), attempt.preview, redacted)


def _message_for_agent(verdict: Verdict, request: ApprovalRequest | None, redacted: list[str]) -> str:
    """It never names a command that approves."""
    cause = verdict.cause
    for name in redacted:
        if f'"{name}.' in cause:  # The name of a field inside a redacted argument is a part of its value.
            cause = f"Something inside the argument {quoted(name)} is not allowed."
    if verdict.effect is Effect.DENY:
        return denial_text(verdict.reason, cause)
    if request is None:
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
    return " ".join(filter(None, ("Pending: nothing was done.", cause, status)))
