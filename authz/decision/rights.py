"""What a caller may see of a request for approval, and do with it. `rpcs.py` has let the caller in by then."""

from authz.core.approvals import ApprovalRequest, Approver
from authz.decision.caller import LOCAL, Caller
from authz.formats.roles import Role
from authz.vocabulary.errors import Refused

_DECIDING_ROLES = {Role.APPROVER, Role.ADMIN, LOCAL}


def approver_of(caller: Caller) -> Approver:
    return Approver(caller.name, caller.groups)


def sees_only_own_requests(caller: Caller) -> bool:
    """An approver's certificate is issued by hand, and shows every request. A sign-in is open to a whole group."""
    return caller.is_signed_in and Role.ADMIN not in caller.roles and Role.AUDITOR not in caller.roles


def may_see(caller: Caller, request: ApprovalRequest) -> bool:
    if sees_only_own_requests(caller):
        return request.may_reject(approver_of(caller))
    return caller.acts_for(request.scope.issuer)


def why_may_not_approve(caller: Caller, request: ApprovalRequest, now: float) -> str:
    """Empty if the caller's approval would be taken now."""
    if _DECIDING_ROLES.isdisjoint(caller.roles):
        return "It takes the role approver to decide a request."
    try:
        request.approve(approver_of(caller), now)
    except Refused as refusal:
        return str(refusal)
    return ""


def may_reject(caller: Caller, request: ApprovalRequest, now: float, holds_for_session: bool = False) -> bool:
    has_role = not _DECIDING_ROLES.isdisjoint(caller.roles)
    return has_role and (holds_for_session or request.is_open(now)) and request.may_reject(approver_of(caller))
