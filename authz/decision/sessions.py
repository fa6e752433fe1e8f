"""Admitting a call: finding its session and that session's ancestors, and checking that all of them may still act."""

from collections.abc import Collection

import msgspec

from authz.core import session_validity
from authz.core.approvals import ApprovalRequest
from authz.core.call import Lineage
from authz.core.decide import check_issuers
from authz.core.session_validity import KnownSession
from authz.core.variables import check_may_act
from authz.decision.attempt import Attempt
from authz.decision.tokens import Tokens
from authz.decision.unit_of_work import UnitOfWork
from authz.policy.policy import Policy
from authz.token.keys import KeyState
from authz.token.verify import SignedToken
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.reasons import Denial, Reason


def admit(work: UnitOfWork, tokens: Tokens, attempt: Attempt) -> Lineage:
    """A call comes with a token, or else claims an approved request. Raises a Denial if it may not go on."""
    caller, call = attempt.check.caller, attempt.call
    if call.claim:
        if (request := claimed_request(work, attempt)) is None:
            raise Denial(Reason.APPROVAL_REQUIRED, "No approved call waits under this id.")
        return admit_request(work, request)
    token = tokens.require(attempt.check.raw_token)
    if not caller.acts_for(token.scope.issuer):
        raise Denial(Reason.TOKEN_INVALID, "The token is not valid: it is not of this launcher's issuer.")
    if (lineage := work.admitted.get(attempt.check.raw_token)) is None:
        lineage = work.admitted[attempt.check.raw_token] = admit_token(work, token)
    if caller.serves(call.tool, token.scope.issuer):
        return lineage
    # The tool is not this tool server's to ask for. With no tools, the call is denied like any unknown one.
    return [msgspec.structs.replace(lineage[0], tools=()), *lineage[1:]]


def admit_repeat(work: UnitOfWork, tokens: Tokens, attempt: Attempt) -> None:
    """Like `admit`, for a check that was allowed before. Any request that it claimed is spent by now."""
    if attempt.call.claim:
        admit_request(work, work.request(attempt.call.claim))
    else:
        admit(work, tokens, attempt)


def admit_token(work: UnitOfWork, token: SignedToken, opening: bool = False) -> Lineage:
    """Raises a Denial unless the token is current and its session may act. Stores a new or renewed session."""
    token.check_current(work.authority.keys, work.now)
    if work.now >= expiry_of(token, work.authority.policy) + limits.CLOCK_LEEWAY_SECONDS:
        raise Denial(Reason.TOKEN_EXPIRED, "The token is older than the `ttl` of its profile allows.")
    known = work.sessions.get(token.scope.session)
    session = session_validity.session_of(token, work.sessions, work.now, opening)
    # An ended session is never stored anew, since that could bring back a context that was erased.
    if known is None or (session.scope != known.scope and known.ended is None):
        work.put_session(session, "renewed" if known else "started", scope=session.scope, parent=token.parent or "")
    return session_validity.lineage_of(token.scope, valid_line(work, session))


def admit_without_call(work: UnitOfWork, token: SignedToken, opening: bool = False) -> Lineage:
    """For opening a session or listing its tools. It adds the checks with which `decide` would begin."""
    work.load_sessions(filter(None, (token.scope.session, token.parent)))
    lineage = admit_token(work, token, opening)
    check_issuers(work.authority.policy, lineage)
    check_may_act(work.authority.policy, lineage, work.now)
    return lineage


def expiry_of(token: SignedToken, policy: Policy) -> float:
    """A `ttl` that the profile states holds, whatever the launcher has signed."""
    profile = policy.profiles.get(token.scope.profile)
    if profile is None or profile.stated_ttl is None:
        return token.expires
    return min(token.expires, token.issued + profile.stated_ttl)


def admit_request(work: UnitOfWork, request: ApprovalRequest) -> Lineage:
    """Raises a Denial if the request can never run. A deferred call outlives its session, but not a revocation."""
    if work.authority.keys[request.kid].state is KeyState.REVOKED:
        raise Denial(Reason.REVOKED, "The key under which it was requested was revoked.")
    line = valid_line(work, work.session(request.scope.session), may_be_over=request.ask.deferred)
    return session_validity.lineage_of(request.scope, line)


def valid_line(work: UnitOfWork, session: KnownSession, may_be_over: bool = False) -> list[KnownSession]:
    """The session and its ancestors. Raises a Denial if one of them is revoked or over."""
    line = session_validity.line_of(session, work.sessions)
    session_validity.check_not_revoked(line, work.authority.revocations)
    if not may_be_over:
        session_validity.check_not_over(line, work.now)
    return line


def claimed_request(work: UnitOfWork, attempt: Attempt) -> ApprovalRequest | None:
    """The approved deferred request that the call claims, if this caller may carry it out."""
    request = work.requests.get(attempt.call.claim)
    if request and request.ask.deferred and request.state_at(work.now) is ApprovalState.APPROVED:
        return request if attempt.check.caller.serves(request.ask.tool, request.scope.issuer) else None
    return None


def unusable_requests(work: UnitOfWork, requests: Collection[ApprovalRequest]) -> list[tuple[ApprovalRequest, str]]:
    """The open ones that can never run, each with the cause."""
    work.load_sessions(request.scope.session for request in requests)
    found = []
    for request in (each for each in requests if each.is_open(work.now)):
        try:
            admit_request(work, request)
        except Denial as denial:
            found.append((request, denial.cause))
    return found


def void_unusable_requests(work: UnitOfWork, requests: Collection[ApprovalRequest]) -> list[ApprovalRequest]:
    voided = [request.voided(why, work.now) for request, why in unusable_requests(work, requests)]
    for request in voided:
        work.put_voided(request)
    return voided
