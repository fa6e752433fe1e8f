"""Recording refused credentials. Such a refusal comes before any call, so no decision would show it."""

from authz.decision.attempt import without_tokens
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.formats.text import visible
from authz.server.handlers.inputs import name_of
from authz.token.claims import Scope
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits


async def record_refusal(engine: Engine, caller: Caller, request: pb.RecordRefusalRequest) -> pb.RecordRefusalResponse:
    reason = name_of(request.reason, "reason")
    fields = {
        "message": visible(without_tokens(request.detail[: limits.KIB])),
        "client": visible(without_tokens(request.client[: limits.NAME_CHARACTERS])),
        "address": visible(request.address[: limits.NAME_CHARACTERS]),
    }
    if request.principal and not request.session:
        fields["principal"] = name_of(request.principal, "principal")

    def record(work: UnitOfWork) -> bool:
        work.begin(caller)
        session = work.find_session(name_of(request.session, "session")) if request.session else None
        if session:
            caller.check_issuer(session.scope.issuer)
        return note_refusal(engine, work, caller, session.scope if session else None, reason, **fields)

    return pb.RecordRefusalResponse(recorded=await engine.write(record))


def note_refusal(
    engine: Engine, work: UnitOfWork, caller: Caller, scope: Scope | None, reason: str, **fields: str
) -> bool:
    """Records the refusal, or gives False if there have been too many. The metrics count it either way."""
    work.refusals.append(reason)
    if is_admitted := engine.credential_throttle.admits(work, caller, scope):
        work.record_session(scope, "refused", actor=caller.actor, reason=reason, **fields)
    return is_admitted
