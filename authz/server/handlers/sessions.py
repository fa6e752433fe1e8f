"""Opening, ending and reading sessions, and the budgets that a launcher spends."""

from collections.abc import Callable, Sequence
from itertools import islice

import msgspec

from authz.audit import queries
from authz.client.wire import REASONS, timestamp
from authz.core import budgets, reuse, session_validity
from authz.core.call import Lineage
from authz.core.memory import LABELS, Memory, session_key
from authz.core.provenance import typed_values
from authz.core.session_validity import KnownSession, Revocations, RevocationTarget
from authz.decision import locks, rights
from authz.decision.caller import Caller
from authz.decision.reuse import why_ended
from authz.decision.sessions import admit_without_call, valid_line, void_unusable_requests
from authz.decision.unit_of_work import UnitOfWork, no_such_session
from authz.formats.fields import fingerprint
from authz.formats.roles import Role
from authz.server.handlers.inputs import json_of, limit_of, name_of
from authz.store import approvals as approval_tables
from authz.store import sessions as tables
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Denial, Effect, Reason

_DEFAULT_LISTED = 100


def open_session(work: UnitOfWork, caller: Caller, request: pb.OpenSessionRequest) -> pb.OpenSessionResponse:
    runtime = json_of(request.runtime_json, dict, "runtime_json")
    try:
        work.refresh()  # The token's key may have been published a moment ago.
        token = work.verify(request.token)
        scope = token.scope
        work.begin(caller, *locks.for_session(work, scope, token.parent))
        work.require_locks(locks.for_session(work, scope, token.parent))
        caller.check_issuer(scope.issuer)
        admit_without_call(work, token, opening=True)
    except Denial as denial:
        raise Refused(f"The session cannot start ({denial.reason}). {denial.cause}") from None
    [message] = describe_sessions(work, [scope.session])
    if runtime:
        work.put_runtime(scope, runtime, caller)
        message.runtime_json = request.runtime_json
    return pb.OpenSessionResponse(session=message)


def end_session(work: UnitOfWork, caller: Caller, request: pb.EndSessionRequest) -> pb.EndSessionResponse:
    session = _begin_on(work, caller, request.session)
    if session.ended is None:
        work.put_session(msgspec.structs.replace(session, ended=work.now), "ended", actor=caller.actor)
        void_unusable_requests(work, approval_tables.read_live(work.tx, [session.root], work.now).values())
        work.tx.must_sync = True
    return pb.EndSessionResponse(session=describe_sessions(work, [request.session])[0])


def start_turn(work: UnitOfWork, caller: Caller, request: pb.StartTurnRequest) -> pb.StartTurnResponse:
    chosen = [fingerprint(value) for value in json_of(request.chosen_json, list, "chosen_json")]
    session = _begin_on(work, caller, request.session)
    policy, now = work.authority.policy, work.now
    typed = typed_values(request.prompt) if policy.reads_prompts else []
    reason, message = _spend(
        work, session, lambda line, memory: budgets.start_turn(policy, line, memory, chosen, now, typed)
    )
    if reason is Reason.ALLOWED:
        work.record_session(session.scope, "turn", chosen=chosen, typed=typed, actor=caller.actor)
    return pb.StartTurnResponse(reason=REASONS.to_wire[reason], message=message)


def spend_model_request(
    work: UnitOfWork, caller: Caller, request: pb.SpendModelRequestRequest
) -> pb.SpendModelRequestResponse:
    session = _begin_on(work, caller, request.session)
    policy, names, now = work.authority.policy, budgets.MODEL_REQUEST, work.now
    reason, message = _spend(work, session, lambda line, memory: budgets.spend(policy, line, memory, names, now))
    return pb.SpendModelRequestResponse(reason=REASONS.to_wire[reason], message=message)


def get_session(work: UnitOfWork, caller: Caller, request: pb.GetSessionRequest) -> pb.GetSessionResponse:
    session = work.find_session(name_of(request.session, "session"))
    if session is None or not _may_see_session(work, caller, session):
        raise no_such_session(request.session)
    caller.check_issuer(session.scope.issuer)
    return pb.GetSessionResponse(session=describe_sessions(work, [request.session])[0])


def list_sessions(work: UnitOfWork, caller: Caller, request: pb.ListSessionsRequest) -> pb.ListSessionsResponse:
    given = {
        RevocationTarget.PRINCIPAL: request.principal,
        RevocationTarget.TICKET: request.ticket,
        RevocationTarget.ISSUER: caller.name if caller.role == Role.LAUNCHER else "",
    }
    filters = {target: name_of(value, target) for target, value in given.items() if value}
    scopes = (session.scope for session in tables.newest_sessions(work.tx, filters))
    matching = (scope.session for scope in scopes if request.profile in ("", scope.profile))
    ids = list(islice(matching, limit_of(request.limit, _DEFAULT_LISTED)))
    return pb.ListSessionsResponse(sessions=describe_sessions(work, ids))


def describe_sessions(work: UnitOfWork, ids: Sequence[str], kid: str = "") -> list[pb.Session]:
    """With `kid`, only the calls under that key are counted."""
    work.load_sessions(ids)
    described = [work.sessions[id] for id in ids]
    work.load_memory({name for each in described for name in locks.for_session(work, each.scope, each.parent)})
    runtimes = tables.read_runtimes(work.tx, ids)
    messages = {id: _message(work, work.sessions[id], runtimes.get(id) or "") for id in ids}
    for id, effect, tool, count in queries.count_by_session(work.tx, ids, kid):
        if effect == Effect.ALLOW:
            messages[id].allowed += count
            messages[id].calls[tool] = count
        elif effect == Effect.PENDING:
            messages[id].pending += count
        else:
            messages[id].denied += count
    for request in approval_tables.read_of_trees(work.tx, {each.root for each in described}, work.now):
        if request.state is ApprovalState.PENDING and request.scope.session in messages:
            messages[request.scope.session].waiting += 1
    work.load_requests(remembered := reuse.remembered_ids(work.memory))
    for request in filter(None, map(work.requests.get, remembered)):
        if request.scope.session in messages and not why_ended(work, request):
            messages[request.scope.session].approved_for_session[request.id] = request.ask.tool
    return list(messages.values())


def _may_see_session(work: UnitOfWork, caller: Caller, session: KnownSession) -> bool:
    if not rights.sees_only_own_requests(caller):
        return True
    requests = approval_tables.read_of_trees(work.tx, [session.root])
    return any(rights.may_see(caller, each) for each in requests if each.scope.session == session.scope.session)


def _begin_on(work: UnitOfWork, caller: Caller, id: str) -> KnownSession:
    work.begin(caller, locks.for_tree(work.session(name_of(id, "session")).root))
    session = work.session(id)
    caller.check_issuer(session.scope.issuer)
    return session


def _spend(work: UnitOfWork, session: KnownSession, spend: Callable[[Lineage, Memory], None]) -> tuple[Reason, str]:
    work.load_memory()
    memory = Memory(work.memory)
    try:
        spend([each.scope for each in valid_line(work, session)], memory)
    except Denial as denial:
        return denial.reason, denial.cause
    work.remember(memory.changes)
    return Reason.ALLOWED, ""


def _message(work: UnitOfWork, session: KnownSession, runtime: str) -> pb.Session:
    scope, memory = session.scope, Memory(work.memory)
    usage = budgets.usage(work.authority.policy, scope, memory, work.now, session.ended)
    return pb.Session(
        id=scope.session,
        state=session_state(work, session),
        principal=scope.principal,
        profile=scope.profile,
        mode="observe" if scope.profile in work.authority.policy.observing else "enforce",
        issuer=scope.issuer,
        tickets=scope.tickets,
        tools=scope.tools,
        context_json=msgspec.json.encode(scope.context),
        attributes_json=msgspec.json.encode(scope.attributes),
        parent=session.parent or "",
        started=timestamp(scope.started),
        ended=timestamp(session.ended),
        revoked=timestamp(_revoked_at(_line_of(work, session), work.authority.revocations)),
        runtime_json=runtime.encode(),
        budgets=[pb.BudgetUse(name=use.name, used=f"{use.used:f}", max=f"{use.max:f}") for use in usage],
        labels=memory.get(session_key(session.root, LABELS)),
    )


def session_state(work: UnitOfWork, session: KnownSession) -> pb.SessionState.ValueType:
    line = _line_of(work, session)
    if _revoked_at(line, work.authority.revocations) is not None:
        return pb.SESSION_STATE_REVOKED
    if any(each.ended is not None for each in line):
        return pb.SESSION_STATE_ENDED
    try:
        budgets.check_duration(work.authority.policy, [each.scope for each in line], work.now)
    except Denial:
        return pb.SESSION_STATE_EXPIRED
    too_old = work.now >= line[-1].scope.started + limits.SESSION_SECONDS
    return pb.SESSION_STATE_EXPIRED if too_old else pb.SESSION_STATE_OPEN


def _line_of(work: UnitOfWork, session: KnownSession) -> list[KnownSession]:
    return [session, *(work.sessions[id] for id in session.ancestors if id in work.sessions)]


def _revoked_at(line: list[KnownSession], revocations: Revocations) -> float | None:
    """A revocation that came after the session's end counts only if it names the session."""
    ended = min((each.ended for each in line if each.ended is not None), default=None)
    for each in line:
        revocation = session_validity.revocation_of(each, revocations)
        if revocation and (ended is None or revocation.time <= ended or revocation.target is RevocationTarget.SESSION):
            return revocation.time
    return None
