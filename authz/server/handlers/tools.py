"""What a tool server reads between checks."""

from authz.client.wire import APPROVAL_STATES, REASONS, timestamp
from authz.common import ijson, limits
from authz.common.errors import ConfigError, NotFound
from authz.common.reasons import ApprovalState, Denial, denial_text
from authz.common.tools import server_of
from authz.core.call import Lineage
from authz.core.decide import check_issuers, is_granted
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.handlers.inputs import name_of
from authz.store import approvals as approval_tables
from authz.token.verify import SignedToken
from authz.v1 import decision_pb2 as pb

_HELD_CALL_SECONDS = 2
"""How long a call that is held open has to spend its approval, before any tool server may."""


def list_tools(books: Books, caller: Caller, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
    policy = books.authority.policy
    try:
        token, lineage = _admit(books, request.token)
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


def get_policy_version(books: Books, _: Caller, __: pb.GetPolicyVersionRequest) -> pb.GetPolicyVersionResponse:
    return pb.GetPolicyVersionResponse(version=books.authority.policy.version)


def get_approval_state(
    books: Books, caller: Caller, request: pb.GetApprovalStateRequest
) -> pb.GetApprovalStateResponse:
    # The signature is enough: a token may expire while its call is held, and resuming checks everything.
    try:
        session = books.verifier.verify(request.token, books.authority.keys).scope.session
        asked = books.request(name_of(request.approval, "request id"))
    except (Denial, NotFound, ConfigError):
        asked = None
    if asked is None or asked.scope.session != session or not caller.serves(asked.ask.tool, asked.scope.issuer):
        raise NotFound("This session has no such request.")
    return pb.GetApprovalStateResponse(state=APPROVAL_STATES.to_wire[asked.state_at(books.now)])


def list_deferred(books: Books, caller: Caller, request: pb.ListDeferredRequest) -> pb.ListDeferredResponse:
    response, size = pb.ListDeferredResponse(), 0
    for approved in approval_tables.find_requests(books.tx, [ApprovalState.APPROVED], books.now).values():
        ask = approved.ask
        may_be_held = ask.wait and books.now < approved.changed + _HELD_CALL_SECONDS
        is_served = server_of(ask.tool) in request.servers and caller.serves(ask.tool, approved.scope.issuer)
        if ask.deferred and is_served and not may_be_held:
            arguments = approval_tables.read_contents(books.tx, approved.id).arguments.encode()
            if (size := size + len(arguments) + limits.KIB) > limits.GRPC_MESSAGE_BYTES:
                break
            response.calls.add(
                approval=approved.id, tool=ask.tool, arguments_json=arguments, session=approved.scope.session
            )
    return response


def _admit(books: Books, text: str) -> tuple[SignedToken, Lineage]:
    token = books.verifier.verify(text, books.authority.keys)
    books.load_sessions(filter(None, (token.scope.session, token.parent)))
    lineage = books.admit(token)
    check_issuers(books.authority.policy, lineage)
    return token, lineage
