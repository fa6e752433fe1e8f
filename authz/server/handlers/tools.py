"""What a tool server reads between checks."""

from authz.client.wire import APPROVAL_STATES, REASONS, timestamp
from authz.core.call import Lineage
from authz.core.decide import check_issuers, is_granted
from authz.decision.caller import Caller
from authz.decision.sessions import admit_token
from authz.decision.unit_of_work import UnitOfWork
from authz.formats import ijson
from authz.formats.tools import server_of
from authz.server.handlers.inputs import name_of
from authz.store import approvals as approval_tables
from authz.token.verify import SignedToken
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import ConfigError, NotFound
from authz.vocabulary.reasons import Denial, denial_text

_HELD_CALL_SECONDS = 2
"""How long a call that is held open has to spend its approval, before any tool server may."""


def list_tools(work: UnitOfWork, caller: Caller, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
    policy = work.authority.policy
    try:
        token, lineage = _admit(work, request.token)
    except Denial as denial:
        message = denial_text(denial.reason, denial.cause)
        return pb.ListToolsResponse(reason=REASONS.to_wire[denial.reason], message=message)
    served = (tool for tool in token.scope.tools if caller.serves(tool, token.scope.issuer))
    granted = {tool for tool in served if is_granted(policy, lineage, tool)}
    return pb.ListToolsResponse(
        reason=pb.REASON_ALLOWED,
        tools=[
            pb.PinnedTool(name=name, definition_json=ijson.dump(definition.pinned), digest=definition.digest)
            for name, definition in policy.definitions.items()
            if name in granted
        ],
        servers=sorted(set(map(server_of, granted))),
        session=token.scope.session,
        principal=token.scope.principal,
        token_expires=timestamp(token.expires),
        policy_version=policy.version,
    )


def get_policy_version(work: UnitOfWork, _: Caller, __: pb.GetPolicyVersionRequest) -> pb.GetPolicyVersionResponse:
    return pb.GetPolicyVersionResponse(version=work.authority.policy.version)


def get_approval_state(
    work: UnitOfWork, caller: Caller, request: pb.GetApprovalStateRequest
) -> pb.GetApprovalStateResponse:
    # The signature is enough: a token may expire while its call is held, and resuming checks everything.
    try:
        session = work.verify(request.token).scope.session
        asked = work.request(name_of(request.approval, "request id"))
    except (Denial, NotFound, ConfigError):
        asked = None
    if asked is None or asked.scope.session != session or not caller.serves(asked.ask.tool, asked.scope.issuer):
        raise NotFound("This session has no such request.")
    return pb.GetApprovalStateResponse(state=APPROVAL_STATES.to_wire[asked.state_at(work.now)])


def list_deferred(work: UnitOfWork, caller: Caller, request: pb.ListDeferredRequest) -> pb.ListDeferredResponse:
    response, size = pb.ListDeferredResponse(), 0
    for approved in approval_tables.find_requests(work.tx, [ApprovalState.APPROVED], work.now).values():
        ask = approved.ask
        may_be_held = ask.wait and work.now < approved.changed + _HELD_CALL_SECONDS
        is_served = server_of(ask.tool) in request.servers and caller.serves(ask.tool, approved.scope.issuer)
        if ask.deferred and is_served and not may_be_held:
            arguments = approval_tables.read_contents(work.tx, approved.id).arguments.encode()
            if (size := size + len(arguments) + limits.KIB) > limits.GRPC_MESSAGE_BYTES:
                break
            response.calls.add(
                approval=approved.id, tool=ask.tool, arguments_json=arguments, session=approved.scope.session
            )
    return response


def _admit(work: UnitOfWork, raw_token: str) -> tuple[SignedToken, Lineage]:
    token = work.verify(raw_token)
    work.load_sessions(filter(None, (token.scope.session, token.parent)))
    lineage = admit_token(work, token)
    check_issuers(work.authority.policy, lineage)
    return token, lineage
