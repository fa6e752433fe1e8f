"""Reading, approving and rejecting requests."""

from authz.audit import queries
from authz.client.wire import APPROVAL_STATES, OUTCOMES, timestamp
from authz.common import ijson, limits
from authz.common.errors import ConfigError, Refused
from authz.common.reasons import ApprovalState, Outcome
from authz.common.text import visible
from authz.core.approvals import Request
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.engine import Engine
from authz.server.handlers.audit import record_message
from authz.server.handlers.inputs import limit_of, name_of
from authz.store import approvals as tables
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import OUTCOME_UNSPECIFIED

_HISTORY_RECORDS = 20


def list_approvals(books: Books, _: Caller, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
    if any(state not in APPROVAL_STATES.from_wire for state in request.states):
        raise ConfigError("One of the states is not known to this release of authz.")
    states = [APPROVAL_STATES.from_wire[state] for state in request.states]
    session = request.session and name_of(request.session, "session")
    found = tables.find_requests(books.tx, states, books.now, session, limit_of(request.limit, limits.LISTED_ITEMS))
    arguments = tables.read_short_arguments(books.tx, found, limits.AUDITED_VALUE_BYTES)
    outcomes = _outcomes(books, list(found.values()))
    return pb.ListApprovalsResponse(
        approvals=[
            approval_message(each, books.now, tables.Contents(id, arguments.get(id, ""), ""), outcomes.get(id))
            for id, each in found.items()
        ]
    )


def get_approval(books: Books, _: Caller, request: pb.GetApprovalRequest) -> pb.GetApprovalResponse:
    found = books.request(name_of(request.id, "request id"))
    before = queries.Filter(["decision"], found.scope.session, until=found.created)
    history = queries.page_after(books.tx, before, queries.cursor_before_last(books.tx, before, _HISTORY_RECORDS))
    return pb.GetApprovalResponse(approval=_whole(books, found), history=map(record_message, history))


async def approve(engine: Engine, caller: Caller, request: pb.ApproveRequest) -> pb.ApproveResponse:
    def vote(books: Books) -> pb.Approval:
        found = _begin_on(books, caller, request.id)
        if books.void_unusable([found]):
            return _whole(books, books.requests[found.id])
        approved = found.approve(caller.name, books.now)
        if request.digest != found.digest:
            raise Refused(f"That is not what request {found.id} says. Look at it again before you approve.")
        books.put_request(approved)
        books.record_approval(approved, "approved", actor=caller.actor)
        return _whole(books, approved)

    approval = await engine.write(vote)
    if approval.state == APPROVAL_STATES.to_wire[ApprovalState.VOID]:
        raise Refused(f"Request {approval.id} is void, so it was not approved. {approval.reason}")
    return pb.ApproveResponse(approval=approval)


def reject(books: Books, caller: Caller, request: pb.RejectRequest) -> pb.RejectResponse:
    found = _begin_on(books, caller, request.id)
    reason = visible(request.reason[: limits.KIB])
    rejected = found.become(ApprovalState.REJECTED, books.now, reason=reason, rejected_by=caller.name)
    if caller.name != found.scope.principal:  # Anyone may withdraw what was asked in their own name.
        found.check_approver(caller.name)
    books.put_request(rejected)
    books.record_approval(rejected, "rejected", actor=caller.actor, reason=reason)
    return pb.RejectResponse(approval=_whole(books, rejected))


def approval_message(
    request: Request, now: float, contents: tables.Contents, outcome: Outcome | None = None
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


def _begin_on(books: Books, caller: Caller, id: str) -> Request:
    books.begin(caller, lambda: [books.lock_of(books.request(name_of(id, "request id")).root)])
    return books.requests[id]


def _whole(books: Books, request: Request) -> pb.Approval:
    contents = tables.read_contents(books.tx, request.id)
    return approval_message(request, books.now, contents, _outcomes(books, [request]).get(request.id))


def _outcomes(books: Books, requests: list[Request]) -> dict[str, Outcome]:
    """Of those that were spent, and reported on."""
    spent = [request for request in requests if request.decision]
    _, reported = queries.read_decisions(books.tx, [request.decision for request in spent])
    return {request.id: reported[request.decision] for request in spent if request.decision in reported}
