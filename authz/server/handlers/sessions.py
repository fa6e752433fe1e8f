"""Opening, ending and reading sessions, and the budgets that a launcher spends."""

from collections.abc import Callable, Sequence

import msgspec

from authz.audit import queries
from authz.client.wire import REASONS, timestamp
from authz.common import limits
from authz.common.errors import Refused
from authz.common.reasons import Denial, Effect, Reason
from authz.core import budgets, standing
from authz.core.call import Lineage
from authz.core.decide import check_issuers
from authz.core.memory import LABELS, Memory, session_key
from authz.core.standing import Session, Target
from authz.policy.fields import fingerprint
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.handlers.inputs import json_of, limit_of, name_of
from authz.store import approvals as approval_tables
from authz.store import sessions as tables
from authz.token.verify import SignedToken
from authz.v1 import operator_pb2 as pb

_DEFAULT_LISTED = 100


def open_session(books: Books, caller: Caller, request: pb.OpenSessionRequest) -> pb.OpenSessionResponse:
    runtime = json_of(request.runtime_json, dict, "runtime_json")

    def verified() -> SignedToken:
        return books.verifier.verify(request.token, books.authority.keys)

    def plan() -> list[str]:
        books.authority = books.current_authority()
        token = verified()
        books.load_sessions(filter(None, (token.scope.session, token.parent)))
        return books.scopes_for(token.scope, token.parent)

    try:
        books.begin(caller, plan)
        scope = verified().scope
        caller.check_issuer(scope.issuer)
        check_issuers(books.authority.policy, books.admit(verified(), opening=True))
    except Denial as denial:
        raise Refused(f"The session cannot start ({denial.reason}). {denial.cause}") from None
    [message] = describe_sessions(books, [scope.session])
    if runtime:
        books.put_runtime(scope, runtime, caller)
        message.runtime_json = request.runtime_json
    return pb.OpenSessionResponse(session=message)


def end_session(books: Books, caller: Caller, request: pb.EndSessionRequest) -> pb.EndSessionResponse:
    session = _begin_on(books, caller, request.session)
    if session.ended is None:
        books.put_session(msgspec.structs.replace(session, ended=books.now), "ended", actor=caller.actor)
        books.void_unusable(approval_tables.read_live(books.tx, [session.root], books.now).values())
        books.tx.must_sync = True
    return pb.EndSessionResponse(session=describe_sessions(books, [request.session])[0])


def start_turn(books: Books, caller: Caller, request: pb.StartTurnRequest) -> pb.StartTurnResponse:
    chosen = [fingerprint(value) for value in json_of(request.chosen_json, list, "chosen_json")]
    session = _begin_on(books, caller, request.session)
    policy, now = books.authority.policy, books.now
    reason, message = _spend(books, session, lambda line, memory: budgets.start_turn(policy, line, memory, chosen, now))
    if reason is Reason.ALLOWED:
        books.record_session(session.scope, "turn", chosen=chosen, actor=caller.actor)
    return pb.StartTurnResponse(reason=REASONS.to_wire[reason], message=message)


def spend_model_request(
    books: Books, caller: Caller, request: pb.SpendModelRequestRequest
) -> pb.SpendModelRequestResponse:
    session = _begin_on(books, caller, request.session)
    policy, names, now = books.authority.policy, budgets.MODEL_REQUEST, books.now
    reason, message = _spend(books, session, lambda line, memory: budgets.spend(policy, line, memory, names, now))
    return pb.SpendModelRequestResponse(reason=REASONS.to_wire[reason], message=message)


def get_session(books: Books, caller: Caller, request: pb.GetSessionRequest) -> pb.GetSessionResponse:
    caller.check_issuer(books.session(name_of(request.session, "session")).scope.issuer)
    return pb.GetSessionResponse(session=describe_sessions(books, [request.session])[0])


def list_sessions(books: Books, _: Caller, request: pb.ListSessionsRequest) -> pb.ListSessionsResponse:
    given = {Target.PRINCIPAL: request.principal, Target.TICKET: request.ticket}
    filters = {target: name_of(value, target) for target, value in given.items() if value}
    ids = list(tables.find_sessions(books.tx, filters, limit_of(request.limit, _DEFAULT_LISTED)))
    return pb.ListSessionsResponse(sessions=describe_sessions(books, ids))


def describe_sessions(books: Books, ids: Sequence[str], kid: str = "") -> list[pb.Session]:
    """With `kid`, only the calls under that key are counted."""
    books.load_sessions(ids)
    books.load_memory(name for id in ids for name in books.scopes_for(books.sessions[id].scope, None))
    runtimes = tables.read_runtimes(books.tx, ids)
    messages = {id: _message(books, books.sessions[id], runtimes.get(id) or "") for id in ids}
    for id, effect, tool, count in queries.count_by_session(books.tx, ids, kid):
        if effect == Effect.ALLOW:
            messages[id].allowed += count
            messages[id].calls[tool] = count
        elif effect == Effect.PENDING:
            messages[id].pending += count
        else:
            messages[id].denied += count
    return list(messages.values())


def _begin_on(books: Books, caller: Caller, id: str) -> Session:
    books.begin(caller, lambda: [books.lock_of(books.session(name_of(id, "session")).root)])
    caller.check_issuer(books.sessions[id].scope.issuer)
    return books.sessions[id]


def _spend(books: Books, session: Session, spend: Callable[[Lineage, Memory], None]) -> tuple[Reason, str]:
    books.load_memory()
    memory = Memory(books.memory)
    try:
        spend([each.scope for each in books.line_in_standing(session)], memory)
    except Denial as denial:
        return denial.reason, denial.cause
    books.remember(memory.changes)
    return Reason.ALLOWED, ""


def _message(books: Books, session: Session, runtime: str) -> pb.Session:
    scope, memory = session.scope, Memory(books.memory)
    usage = budgets.usage(books.authority.policy, scope, memory, books.now, session.ended)
    return pb.Session(
        id=scope.session,
        state=_state_of(books, session),
        principal=scope.principal,
        profile=scope.profile,
        issuer=scope.issuer,
        tickets=scope.tickets,
        tools=scope.tools,
        context_json=msgspec.json.encode(scope.context),
        parent=session.parent or "",
        started=timestamp(scope.started),
        ended=timestamp(session.ended),
        runtime_json=runtime.encode(),
        budgets=[pb.BudgetUse(name=use.name, used=f"{use.used:f}", max=f"{use.max:f}") for use in usage],
        labels=memory.get(session_key(session.root, LABELS)),
    )


def _state_of(books: Books, session: Session) -> pb.SessionState.ValueType:
    line = [session, *(books.sessions[id] for id in session.ancestors if id in books.sessions)]
    ended = min((each.ended for each in line if each.ended is not None), default=None)
    for each in line:
        revocation = standing.revocation_of(each, books.authority.revocations)
        if revocation and (ended is None or revocation.time <= ended or revocation.target is Target.SESSION):
            return pb.SESSION_STATE_REVOKED
    if ended is not None:
        return pb.SESSION_STATE_ENDED
    try:
        budgets.check_duration(books.authority.policy, [each.scope for each in line], books.now)
    except Denial:
        return pb.SESSION_STATE_EXPIRED
    too_old = books.now >= line[-1].scope.started + limits.SESSION_SECONDS
    return pb.SESSION_STATE_EXPIRED if too_old else pb.SESSION_STATE_OPEN
