"""What the log keeps of a decision."""

from collections.abc import Iterable

from authz.audit.records import FORMAT_VERSION, DecisionRecord
from authz.common.reasons import Denial, Effect
from authz.common.text import quoted
from authz.core.approvals import Request
from authz.core.call import Lineage, Verdict
from authz.core.decide import is_granted
from authz.server.answers import message_for
from authz.server.books import Books
from authz.server.checks import Check
from authz.token.claims import Scope


def origin(books: Books, check: Check) -> tuple[Scope | None, str]:
    """The session and the key, as far as a signature vouches for them."""
    source = check.token or books.requests.get(check.call.claim)
    return (None, "") if source is None or isinstance(source, Denial) else (source.scope, source.kid)


def decision_record(
    books: Books, check: Check, id: str, verdict: Verdict, request: Request | None, lineage: Lineage | None
) -> DecisionRecord:
    call, policy, (scope, kid) = check.call, books.authority.policy, origin(books, check)
    # The other fields follow, since CPython builds a dict for a call with more than 15 keywords.
    record = DecisionRecord(
        v=FORMAT_VERSION,
        time=books.now,
        id=id,
        tool=call.tool,
        arguments=None,
        effect=verdict.effect,
        reason=verdict.reason,
        policy=policy.version,
        rule=verdict.rule,
        detail=verdict.detail,
        kid=kid,
        resource=call.resource,
        refused=call.refusal is not None,
        caller=check.caller.actor,
        request=check.digest,
    )
    if scope:
        record.session, record.principal, record.profile = scope.session, scope.principal, scope.profile
    # Where no grant of the caller's can say what is secret, every profile's does.
    profiles: Iterable[str] = policy.profiles
    if lineage and (verdict.effect is not Effect.DENY or is_granted(policy, lineage, call.tool)):
        profiles = [each.profile for each in lineage]
    record.arguments, record.redacted = check.audited_arguments(policy, profiles)
    for name in record.redacted:
        if f'"{name}.' in verdict.cause:  # The name of a field inside the argument is a part of its value.
            verdict.cause = f"Something inside the argument {quoted(name)} is not allowed."
    record.message = message_for(verdict, request)
    if call.files.arguments:
        record.files = call.files._asdict()
    if request:
        record.approval = request.id
        record.wait = request.ask.wait if verdict.effect is Effect.PENDING else 0
    record.resume, record.claim, record.watched = call.resume, call.claim, list(verdict.watched)
    return record
