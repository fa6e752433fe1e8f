"""Every RPC, the roles that may call it, and what answers it. An RPC with no row here is not served."""

from collections.abc import Callable
from typing import Any, NamedTuple

from authz.decision.caller import NO_ROLE, Caller
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.formats.roles import Role
from authz.server.handlers import approvals, audit, keys, policies, refusals, retention, revocations, sessions, tools
from authz.v1 import operator_pb2

Handler = Callable[[Engine, Caller, Any], Any]
"""Returns an awaitable or, for a stream, an async iterator."""


class Rpc(NamedTuple):
    roles: tuple[str, ...]
    handler: Handler | None
    """None where the batcher answers."""


def _reads(function: Callable[[UnitOfWork, Caller, Any], Any]) -> Handler:
    return lambda engine, caller, request: engine.read(caller, lambda work: function(work, caller, request))


def _writes(function: Callable[[UnitOfWork, Caller, Any], Any]) -> Handler:
    """The function calls `work.begin` itself, since only it knows which locks it needs."""
    return lambda engine, caller, request: engine.write(lambda work: function(work, caller, request))


def _get_caller(_: UnitOfWork, caller: Caller, __: Any) -> operator_pb2.GetCallerResponse:
    return operator_pb2.GetCallerResponse(
        role=caller.role, name=caller.name, roles=caller.roles, signed_in=caller.is_signed_in
    )


ADMIN, APPROVER, AUDITOR = Role.ADMIN, Role.APPROVER, Role.AUDITOR
LAUNCHER, TOOL_SERVER = Role.LAUNCHER, Role.TOOL_SERVER
CONSOLE, DEPLOYER = Role.CONSOLE, Role.DEPLOYER
_SERVING_TOOLS = (LAUNCHER, TOOL_SERVER)

RPCS = {
    "Check": Rpc(_SERVING_TOOLS, None),
    "CheckStream": Rpc(_SERVING_TOOLS, None),
    "ReportOutcome": Rpc(_SERVING_TOOLS, None),
    "ListTools": Rpc((ADMIN, AUDITOR, *_SERVING_TOOLS), tools.list_tools),
    "GetPolicyVersion": Rpc(_SERVING_TOOLS, _reads(tools.get_policy_version)),
    "GetApprovalState": Rpc(_SERVING_TOOLS, _reads(tools.get_approval_state)),
    "ListDeferred": Rpc(_SERVING_TOOLS, _reads(tools.list_deferred)),
    "GetCaller": Rpc((ADMIN, AUDITOR, APPROVER, DEPLOYER, LAUNCHER, TOOL_SERVER, NO_ROLE), _reads(_get_caller)),
    "ApplyPolicy": Rpc((ADMIN, DEPLOYER), policies.apply_policy),
    "GetPolicy": Rpc((ADMIN, AUDITOR, DEPLOYER), _reads(policies.get_policy)),
    "ListPolicies": Rpc((ADMIN, AUDITOR, DEPLOYER), _reads(policies.list_policies)),
    "GetProfile": Rpc((ADMIN, AUDITOR, DEPLOYER, LAUNCHER), _reads(policies.get_profile)),
    "PublishKey": Rpc((ADMIN, LAUNCHER), _writes(keys.publish_key)),
    "ActivateKey": Rpc((ADMIN, LAUNCHER), _writes(keys.activate_key)),
    "RetireKey": Rpc((ADMIN, LAUNCHER), _writes(keys.retire_key)),
    "ListKeys": Rpc((ADMIN, AUDITOR, LAUNCHER), _reads(keys.list_keys)),
    "Revoke": Rpc((ADMIN,), revocations.revoke),
    "Unblock": Rpc((ADMIN,), _writes(revocations.unblock)),
    "ListRevocations": Rpc((ADMIN, AUDITOR), _reads(revocations.list_revocations)),
    "OpenSession": Rpc((ADMIN, LAUNCHER), _writes(sessions.open_session)),
    "EndSession": Rpc((ADMIN, LAUNCHER), _writes(sessions.end_session)),
    "StartTurn": Rpc((ADMIN, LAUNCHER), _writes(sessions.start_turn)),
    "SpendModelRequest": Rpc((ADMIN, LAUNCHER), _writes(sessions.spend_model_request)),
    "GetSession": Rpc((ADMIN, AUDITOR, APPROVER, LAUNCHER), _reads(sessions.get_session)),
    "ListSessions": Rpc((ADMIN, AUDITOR, LAUNCHER), _reads(sessions.list_sessions)),
    "ListApprovals": Rpc((ADMIN, AUDITOR, APPROVER), _reads(approvals.list_approvals)),
    "GetApproval": Rpc((ADMIN, AUDITOR, APPROVER, LAUNCHER), _reads(approvals.get_approval)),
    "Approve": Rpc((ADMIN, APPROVER), approvals.approve),
    "Reject": Rpc((ADMIN, APPROVER), _writes(approvals.reject)),
    "ListAudit": Rpc((ADMIN, AUDITOR), audit.list_audit),
    "CountDecisions": Rpc((ADMIN, AUDITOR), _reads(audit.count_decisions)),
    "GetCheckpoint": Rpc((ADMIN, AUDITOR), _reads(audit.get_checkpoint)),
    "VerifyAudit": Rpc((ADMIN, AUDITOR), audit.verify_audit),
    "PruneAudit": Rpc((ADMIN,), retention.prune_audit),
    "EraseAudit": Rpc((ADMIN,), retention.erase_audit),
    "RecordRefusal": Rpc((CONSOLE, *_SERVING_TOOLS), refusals.record_refusal),
}
