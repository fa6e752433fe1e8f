"""What the log keeps of a decision."""

from authz.audit.records import FORMAT_VERSION, DecisionRecord
from authz.common.reasons import Denial, Effect
from authz.common.text import quoted
from authz.core.approvals import Request
from authz.core.call import Lineage, Verdict
from authz.server.books import Books
from authz.server.checks import Check, message_for
from authz.token.claims import Scope


def origin(books: Books, check: Check) -> tuple[Scope | None, str]:
    """The session and the key, as far as a signature vouches for them."""
    source = check.token or books.requests.get(check.call.claim)
    return (None, "") if source is None or isinstance(source, Denial) else (source.scope, source.kid)


def decision_record(
    books: Books, check: Check, id: str, verdict: Verdict, request: Request | None, lineage: Lineage | None
) -> DecisionRecord:
    call, policy, (scope, kid) = check.call, books.authority.policy, origin(books, check)
    profiles = [each.profile for each in lineage] if lineage else policy.profiles
    arguments, redacted = check.audited_arguments(policy, profiles)
    for name in (name for name in redacted if f'"{name}.' in verdict.cause):
        # The name of a field inside the argument is a part of its value.
        verdict.cause = f"Something inside the argument {quoted(name)} is not allowed."
    return DecisionRecord(
        v=FORMAT_VERSION,
        time=books.now,
        session=scope.session if scope else "",
        principal=scope.principal if scope else "",
        id=id,
        tool=call.tool,
        arguments=arguments,
        effect=verdict.effect,
        reason=verdict.reason,
        policy=policy.version,
        rule=verdict.rule,
        message=message_for(verdict, request),
        detail=verdict.detail,
        profile=scope.profile if scope else "",
        kid=kid,
        redacted=redacted,
        resource=call.resource,
        files=call.files._asdict() if call.files.arguments else {},
        refused=call.refusal is not None,
        approval=request.id if request else "",
        resume=call.resume,
        claim=call.claim,
        wait=request.ask.wait if request and verdict.effect is Effect.PENDING else 0,
        watched=list(verdict.watched),
        caller=check.caller.actor,
        request=check.digest,
    )
