"""What a tool server reads between checks."""

import hashlib
from collections.abc import Hashable
from contextlib import suppress

from authz.client.wire import APPROVAL_STATES, REASONS, timestamp
from authz.core.approvals import ApprovalRequest
from authz.core.call import Lineage
from authz.core.decide import is_offered
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.sessions import admit_without_call, expiry_of
from authz.decision.unit_of_work import UnitOfWork
from authz.formats import ijson
from authz.formats.cache import Cache
from authz.formats.tools import instructions_among, server_of
from authz.policy.policy import Policy
from authz.server.handlers.inputs import name_of
from authz.server.handlers.refusals import note_refusal
from authz.store import approvals as approval_tables
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import ConfigError, NotFound, Unavailable
from authz.vocabulary.reasons import Denial, Reason, denial_text

_HELD_CALL_SECONDS = 2
"""How long a call that is held open has to spend its approval, before any tool server may."""

_catalogs: Cache[Hashable, pb.ListToolsResponse] = Cache(32 * limits.MIB)
"""Building one of 1,000 tools costs as much as 150 decisions. Sessions with the same tools share an entry."""


async def list_tools(engine: Engine, caller: Caller, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
    try:
        return await engine.read(caller, lambda work: _listing(work, caller, request))
    except Denial as denial:
        reason, message = denial.reason, denial_text(denial.reason, denial.cause)

    def record(work: UnitOfWork) -> None:
        scope = None
        with suppress(Denial):
            scope = work.verify(request.token).scope
        note_refusal(engine, work, caller, scope, reason.value, message=message)

    with suppress(Unavailable):  # The token is refused all the same.
        await engine.write(record)
    # A tool server takes any reason but a token's for an outage, and would try again for ever.
    as_sent = Reason.TOKEN_INVALID if reason is Reason.CONDITION_FAILED else reason
    return pb.ListToolsResponse(reason=REASONS.to_wire[as_sent], message=message)


def _listing(work: UnitOfWork, caller: Caller, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
    policy, token = work.authority.policy, work.verify(request.token)
    lineage = admit_without_call(work, token)
    response = pb.ListToolsResponse(
        reason=pb.REASON_ALLOWED,
        session=token.scope.session,
        principal=token.scope.principal,
        tickets=lineage[0].tickets,
        token_expires=timestamp(expiry_of(token, policy)),
        policy_version=policy.version,
    )
    catalog = _cached_catalog(work, caller, lineage)
    if request.if_none_match == catalog.etag:
        response.etag, response.not_modified = catalog.etag, True
    else:
        response.MergeFrom(catalog)
    return response


def _cached_catalog(work: UnitOfWork, caller: Caller, lineage: Lineage) -> pb.ListToolsResponse:
    """The key holds all that `_catalog` depends on."""
    grants = tuple((scope.profile, scope.tools) for scope in lineage)
    key = (work.authority.epochs.policy, caller.acts_for(lineage[0].issuer), caller.servers, grants)
    if (catalog := _catalogs.get(key)) is None:
        catalog = _catalog(work.authority.policy, caller, lineage)
        _catalogs.put(key, catalog, catalog.ByteSize() + sum(len(tool) for _, tools in grants for tool in tools))
    return catalog


def _catalog(policy: Policy, caller: Caller, lineage: Lineage) -> pb.ListToolsResponse:
    """The part of a listing that says nothing of the session itself."""
    served = (tool for tool in lineage[0].tools if caller.serves(tool, lineage[0].issuer))
    offered = {tool for tool in served if is_offered(policy, lineage, tool)}
    servers = sorted(set(map(server_of, offered)))
    catalog = pb.ListToolsResponse(
        tools=[
            pb.PinnedTool(name=name, definition_json=ijson.dump(definition.pinned), digest=definition.digest)
            for name, definition in policy.definitions.items()
            if name in offered
        ],
        servers=servers,
        instructions={name: text for name in servers if (text := instructions_among(policy.pins.get(name, {})))},
    )
    catalog.etag = hashlib.sha256(catalog.SerializeToString(deterministic=True)).hexdigest()[:32]
    return catalog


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
    for approved in approval_tables.find_requests(work.tx, [ApprovalState.APPROVED], work.now):
        ask = approved.ask
        may_be_held = ask.wait and work.now < approved.changed + _HELD_CALL_SECONDS
        is_served = server_of(ask.tool) in request.servers and caller.serves(ask.tool, approved.scope.issuer)
        if ask.deferred and is_served and not may_be_held:
            call = _deferred_call(work, approved)
            if (size := size + call.ByteSize() + limits.KIB) > limits.GRPC_MESSAGE_BYTES:
                break
            response.calls.append(call)
    return response


def _deferred_call(work: UnitOfWork, approved: ApprovalRequest) -> pb.DeferredCall:
    definition = work.authority.policy.definitions.get(approved.ask.tool)
    return pb.DeferredCall(
        approval=approved.id,
        tool=approved.ask.tool,
        arguments_json=approval_tables.read_contents(work.tx, approved.id).arguments.encode(),
        session=approved.scope.session,
        principal=approved.scope.principal,
        tickets=approved.scope.tickets,
        definition_json=ijson.dump(definition.pinned) if definition else b"",
    )
