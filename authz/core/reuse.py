"""Approving for the session: one approval stands in for a grant's own `approval` in the session's later calls.

The session's memory holds the request's id under a binding, which is a digest of the grant, the tool's pin and the
labels. If any of those changes, a call has another binding, and finds no approval under it.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from authz.core.approvals import ApprovalRequest, Approver
from authz.core.memory import LABELS, Key, Memory, session_key
from authz.formats import ijson
from authz.policy.policy import Policy
from authz.policy.rules import GrantRule
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Refused

_FACT = "reuse "


def binding_of(policy: Policy, grant: GrantRule, tool: str, labels: list[str]) -> str:
    _, profile, _, pattern = grant.location
    written = policy.sections["profiles"][profile]["tools"][pattern]
    return ijson.digest([grant.name, written, tool, policy.definitions[tool].digest, sorted(labels)])


def approval_under(memory: Memory, session: str, binding: str) -> str:
    """The id of the request that was approved for the session, or nothing."""
    return "".join(memory.get(_key(session, binding)))


def is_unchanged(policy: Policy, memory: Memory, request: ApprovalRequest) -> bool:
    """Whether the grants, the pin and the labels are as they were when the request was made."""
    tool, labels = request.ask.tool, memory.get(session_key(request.root, LABELS))
    rules = policy.rules_for(request.scope.profile, tool)
    current = {binding_of(policy, grant.rule, tool, labels) for grant in rules.grants} if rules else set()
    return current.issuperset(request.ask.reusable)


def is_remembered(memory: Memory, request: ApprovalRequest) -> bool:
    return any(approval_under(memory, request.scope.session, each) == request.id for each in request.ask.reusable)


def remembered_ids(stored: Mapping[Key, Any]) -> set[str]:
    """Every request that this memory has as approved for its session, whether or not that still holds."""
    return {id for (_, name), ids in stored.items() if name.startswith(_FACT) for id in ids}


def why_not_offered(policy: Policy, memory: Memory, request: ApprovalRequest) -> str:
    """Empty if a vote to approve the request for the session could take effect."""
    if not request.ask.reusable:
        return "No `approval` with `reuse: session` in the session's own profile asked for it."
    if not is_unchanged(policy, memory, request):
        return "The grant, the tool's pin or the session's labels have changed since it was made."
    if request.agreed_to_reuse != request.approved_by:
        return "Another approver has approved this one call only."
    return ""


def approve(
    policy: Policy, memory: Memory, request: ApprovalRequest, approver: Approver, for_session: bool, now: float
) -> ApprovalRequest:
    """Adds a vote. The approval holds for the session only if every vote was for that."""
    voted = request.approve(approver, now)
    if not for_session:
        return voted
    if why := why_not_offered(policy, memory, request):
        raise Refused(f"Request {request.id} cannot be approved for the session. {why} You can approve it once.")
    voted = replace(voted, agreed_to_reuse=voted.approved_by, for_session=voted.state is ApprovalState.APPROVED)
    if voted.for_session:
        remember(memory, voted)
    return voted


def reject(memory: Memory, request: ApprovalRequest, approver: Approver, reason: str, now: float) -> ApprovalRequest:
    """Also takes back an approval for the session, even after the call that asked for it has run."""
    if request.is_open(now) or not is_remembered(memory, request):
        request = request.reject(approver, reason, now)
    else:
        request.check_may_reject(approver)
    return end(memory, request, f"{approver.name} took it back.") if request.for_session else request


def remember(memory: Memory, request: ApprovalRequest) -> None:
    for binding in request.ask.reusable:
        memory.replace(_key(request.scope.session, binding), [request.id])


def end(memory: Memory, request: ApprovalRequest, why: str) -> ApprovalRequest:
    for binding in request.ask.reusable:
        if approval_under(memory, request.scope.session, binding) == request.id:
            memory.replace(_key(request.scope.session, binding))
    return replace(request, reuse_ended=why)


def _key(session: str, binding: str) -> Key:
    return session_key(session, _FACT + binding)
