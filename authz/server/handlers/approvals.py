"""Reading, approving and rejecting requests."""

from itertools import islice

from authz.audit import queries
from authz.client.wire import APPROVAL_STATES, OUTCOMES, timestamp
from authz.core import reuse
from authz.core.approvals import ApprovalRequest
from authz.core.memory import Memory
from authz.decision import locks, rights
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.reuse import load_for, why_ended
from authz.decision.sessions import void_unusable_requests
from authz.decision.unit_of_work import UnitOfWork, no_such_request
from authz.formats import ijson
from authz.formats.roles import Role
from authz.formats.text import prose
from authz.server.handlers.audit import record_message
from authz.server.handlers.inputs import limit_of, name_of
from authz.server.handlers.sessions import session_state
from authz.store import approvals as tables
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import OUTCOME_UNSPECIFIED
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import ConfigError, Refused
from authz.vocabulary.reasons import Outcome

_HISTORY_RECORDS = 20


def list_approvals(work: UnitOfWork, caller: Caller, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
    if any(state not in APPROVAL_STATES.from_wire for state in request.states):
        raise ConfigError("One of the states is not known to this release of authz.")
    states = [APPROVAL_STATES.from_wire[state] for state in request.states]
    session = request.session and name_of(request.session, "session")
    newest = tables.newest_requests(work.tx, states, work.now, session, request.by_decision)
    seen = (each for each in newest if rights.may_see(caller, each))
    found = list(islice(seen, limit_of(request.limit, limits.LISTED_ITEMS)))[::-1]
    arguments = tables.read_short_arguments(work.tx, [each.id for each in found], limits.AUDITED_VALUE_BYTES)
    messages = _messages(work, caller, found)
    for message in messages:
        message.arguments_json = arguments.get(message.id, "").encode()
    return pb.ListApprovalsResponse(approvals=messages)


def get_approval(work: UnitOfWork, caller: Caller, request: pb.GetApprovalRequest) -> pb.GetApprovalResponse:
    found = _find(work, caller, request.id)
    if caller.role == Role.LAUNCHER:
        return pb.GetApprovalResponse(
            approval=approval_summary(found, work.now, outcomes_of(work, [found]).get(found.id))
        )
    before = queries.Filter(["decision"], found.scope.session, until=found.created)
    history = queries.page_after(work.tx, before, queries.cursor_before_last(work.tx, before, _HISTORY_RECORDS))
    return pb.GetApprovalResponse(
        approval=_whole(work, caller, found),
        history=map(record_message, history),
        earlier_calls=queries.count(work.tx, before),
    )


async def approve(engine: Engine, caller: Caller, request: pb.ApproveRequest) -> pb.ApproveResponse:
    def vote(work: UnitOfWork) -> pb.Approval:
        found = _begin_on(work, caller, request.id)
        if void_unusable_requests(work, [found]):
            return _whole(work, caller, work.requests[found.id])
        memory, approver = load_for(work, [found]), rights.approver_of(caller)
        approved = reuse.approve(work.authority.policy, memory, found, approver, request.for_session, work.now)
        if request.digest != found.digest:
            raise Refused(f"That is not what request {found.id} says. Look at it again before you approve.")
        work.put_request(approved)
        groups = sorted({group for each in found.ask.requirements for group in each.groups}.intersection(caller.groups))
        work.record_approval(approved, "approved", actor=caller.actor, groups=groups, for_session=request.for_session)
        work.remember(memory.changes)
        return _whole(work, caller, approved)

    approval = await engine.write(vote)
    if approval.state == APPROVAL_STATES.to_wire[ApprovalState.VOID]:
        raise Refused(f"Request {approval.id} is void, so it was not approved. {approval.reason}")
    return pb.ApproveResponse(approval=approval)


def reject(work: UnitOfWork, caller: Caller, request: pb.RejectRequest) -> pb.RejectResponse:
    found = _begin_on(work, caller, request.id)
    reason = prose(request.reason[: limits.KIB])
    memory = load_for(work, [found])
    rejected = reuse.reject(memory, found, rights.approver_of(caller), reason, work.now)
    work.put_request(rejected)
    work.remember(memory.changes)
    action = "rejected" if rejected.state is ApprovalState.REJECTED else "reuse_ended"
    work.record_approval(rejected, action, actor=caller.actor, reason=reason)
    return pb.RejectResponse(approval=_whole(work, caller, rejected))


def approval_summary(request: ApprovalRequest, now: float, outcome: Outcome | None = None) -> pb.Approval:
    """Whose request it is, and what became of it. It leaves out all that the agent wrote."""
    scope, state = request.scope, request.state_at(now)
    decided = request.expires if state is ApprovalState.EXPIRED else request.decided or request.changed or None
    return pb.Approval(
        id=request.id,
        state=APPROVAL_STATES.to_wire[state],
        tool=request.ask.tool,
        principal=scope.principal,
        session=scope.session,
        profile=scope.profile,
        tickets=scope.tickets,
        deferred=request.ask.deferred,
        approved_by=request.approved_by,
        rejected_by=request.rejected_by,
        reason=request.reason,
        created=timestamp(request.created),
        expires=timestamp(request.expires),
        decided=timestamp(decided),
        decision=request.decision,
        outcome=OUTCOMES.to_wire[outcome] if outcome else OUTCOME_UNSPECIFIED,
    )


def _find(work: UnitOfWork, caller: Caller, id: str) -> ApprovalRequest:
    """A request that the caller may not see looks like one that does not exist."""
    found = work.request(name_of(id, "request id"))
    if not rights.may_see(caller, found):
        raise no_such_request(id)
    return found


def _begin_on(work: UnitOfWork, caller: Caller, id: str) -> ApprovalRequest:
    work.begin(caller, locks.for_tree(_find(work, caller, id).root))
    return work.request(id)


def _whole(work: UnitOfWork, caller: Caller, request: ApprovalRequest) -> pb.Approval:
    [message], contents = _messages(work, caller, [request]), tables.read_contents(work.tx, request.id)
    message.arguments_json, message.preview_json = contents.arguments.encode(), contents.preview.encode()
    return message


def _messages(work: UnitOfWork, caller: Caller, requests: list[ApprovalRequest]) -> list[pb.Approval]:
    """The requests as messages, without their arguments and previews."""
    load_for(work, requests)
    outcomes = outcomes_of(work, requests)
    return [_message(work, caller, request, outcomes.get(request.id)) for request in requests]


def _message(work: UnitOfWork, caller: Caller, request: ApprovalRequest, outcome: Outcome | None) -> pb.Approval:
    message, ask = approval_summary(request, work.now, outcome), request.ask
    message.resource_json, message.digest = ijson.dump(ask.resource), request.digest
    message.why.extend(ask.why)
    for each in ask.requirements:
        counted = [vote.name for vote in request.votes if each.admits(vote, request.scope.principal)]
        message.requirements.add(
            approvers=each.approvers, count=each.count, not_self=each.not_self, approved_by=counted
        )
    if request.state_at(work.now) is ApprovalState.PENDING:
        message.why_not = rights.why_may_not_approve(caller, request, work.now)
        message.may_approve = not message.why_not
        why_only_once = reuse.why_not_offered(work.authority.policy, Memory(work.memory), request)
        message.may_approve_for_session = message.may_approve and not why_only_once
    if request.for_session:
        message.for_session_ended = why_ended(work, request)
        message.for_session = not message.for_session_ended
    message.may_reject = rights.may_reject(caller, request, work.now, message.for_session)
    if session := work.sessions.get(request.scope.session):
        message.session_state = session_state(work, session)
    return message


def outcomes_of(work: UnitOfWork, requests: list[ApprovalRequest]) -> dict[str, Outcome]:
    """By request id, the outcome of each call that spent its approval and was reported on."""
    spent = [request for request in requests if request.decision]
    _, reported = queries.read_decisions(work.tx, [request.decision for request in spent])
    return {request.id: reported[request.decision] for request in spent if request.decision in reported}
