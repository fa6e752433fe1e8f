"""Reading, approving and rejecting requests."""

from authz.audit import queries
from authz.client.wire import APPROVAL_STATES, OUTCOMES, timestamp
from authz.core.approvals import ApprovalRequest
from authz.decision import locks
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.sessions import void_unusable_requests
from authz.decision.unit_of_work import UnitOfWork
from authz.formats import ijson
from authz.formats.text import visible
from authz.server.handlers.audit import record_message
from authz.server.handlers.inputs import limit_of, name_of
from authz.store import approvals as tables
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import OUTCOME_UNSPECIFIED
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import ConfigError, Refused
from authz.vocabulary.reasons import Outcome

_HISTORY_RECORDS = 20


def list_approvals(work: UnitOfWork, _: Caller, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
    if any(state not in APPROVAL_STATES.from_wire for state in request.states):
        raise ConfigError("One of the states is not known to this release of authz.")
    states = [APPROVAL_STATES.from_wire[state] for state in request.states]
    session = request.session and name_of(request.session, "session")
    found = tables.find_requests(work.tx, states, work.now, session, limit_of(request.limit, limits.LISTED_ITEMS))
    arguments = tables.read_short_arguments(work.tx, found, limits.AUDITED_VALUE_BYTES)
    outcomes = _outcomes(work, list(found.values()))
    return pb.ListApprovalsResponse(
        approvals=[
            approval_message(each, work.now, tables.Contents(id, arguments.get(id, ""), ""), outcomes.get(id))
            for id, each in found.items()
        ]
    )


def get_approval(work: UnitOfWork, _: Caller, request: pb.GetApprovalRequest) -> pb.GetApprovalResponse:
    found = work.request(name_of(request.id, "request id"))
    before = queries.Filter(["decision"], found.scope.session, until=found.created)
    history = queries.page_after(work.tx, before, queries.cursor_before_last(work.tx, before, _HISTORY_RECORDS))
    return pb.GetApprovalResponse(approval=_whole(work, found), history=map(record_message, history))


async def approve(engine: Engine, caller: Caller, request: pb.ApproveRequest) -> pb.ApproveResponse:
    def vote(work: UnitOfWork) -> pb.Approval:
        found = _begin_on(work, caller, request.id)
        if void_unusable_requests(work, [found]):
            return _whole(work, work.requests[found.id])
        approved = found.approve(caller.name, work.now)
        if request.digest != found.digest:
            raise Refused(f"That is not what request {found.id} says. Look at it again before you approve.")
        work.put_request(approved)
        work.record_approval(approved, "approved", actor=caller.actor)
        return _whole(work, approved)

    approval = await engine.write(vote)
    if approval.state == APPROVAL_STATES.to_wire[ApprovalState.VOID]:
        raise Refused(f"Request {approval.id} is void, so it was not approved. {approval.reason}")
    return pb.ApproveResponse(approval=approval)


def reject(work: UnitOfWork, caller: Caller, request: pb.RejectRequest) -> pb.RejectResponse:
    found = _begin_on(work, caller, request.id)
    reason = visible(request.reason[: limits.KIB])
    rejected = found.reject(caller.name, reason, work.now)
    work.put_request(rejected)
    work.record_approval(rejected, "rejected", actor=caller.actor, reason=reason)
    return pb.RejectResponse(approval=_whole(work, rejected))


def approval_message(
    request: ApprovalRequest, now: float, contents: tables.Contents, outcome: Outcome | None = None
) -> pb.Approval:
    ask, scope = request.ask, request.scope
    return pb.Approval(
        id=request.id,
        state=APPROVAL_STATES.to_wire[request.state_at(now)],
        tool=ask.tool,
        arguments_json=contents.arguments.encode(),
        principal=scope.principal,
        session=scope.session,
        profile=scope.profile,
        tickets=scope.tickets,
        deferred=ask.deferred,
        resource_json=ijson.dump(ask.resource),
        preview_json=contents.preview.encode(),
        why=ask.why,
        requirements=[
            pb.Requirement(approvers=r.approvers, count=r.count, not_self=r.not_self) for r in ask.requirements
        ],
        approved_by=request.approved_by,
        rejected_by=request.rejected_by,
        reason=request.reason,
        created=timestamp(request.created),
        expires=timestamp(request.expires),
        digest=request.digest,
        decision=request.decision,
        outcome=OUTCOMES.to_wire[outcome] if outcome else OUTCOME_UNSPECIFIED,
    )


def _begin_on(work: UnitOfWork, caller: Caller, id: str) -> ApprovalRequest:
    work.begin(caller, locks.for_tree(work.request(name_of(id, "request id")).root))
    return work.request(id)


def _whole(work: UnitOfWork, request: ApprovalRequest) -> pb.Approval:
    contents = tables.read_contents(work.tx, request.id)
    return approval_message(request, work.now, contents, _outcomes(work, [request]).get(request.id))


def _outcomes(work: UnitOfWork, requests: list[ApprovalRequest]) -> dict[str, Outcome]:
    """Of those that were spent, and reported on."""
    spent = [request for request in requests if request.decision]
    _, reported = queries.read_decisions(work.tx, [request.decision for request in spent])
    return {request.id: reported[request.decision] for request in spent if request.decision in reported}
