"""Approvals for the session, as the store has them. `authz.core.reuse` has their rules."""

from collections.abc import Collection

from authz.core import reuse
from authz.core.approvals import ApprovalRequest
from authz.core.memory import Memory
from authz.decision import locks
from authz.decision.sessions import admit_request, valid_line
from authz.decision.unit_of_work import UnitOfWork
from authz.store import approvals as tables
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial


def load_for(work: UnitOfWork, requests: Collection[ApprovalRequest]) -> Memory:
    """Loads the requests' sessions, and their memory if some request is or could be approved for its session."""
    work.load_sessions(request.scope.session for request in requests)
    if any(each.for_session or (each.ask.reusable and each.is_open(work.now)) for each in requests):
        work.load_memory()
    return Memory(work.memory)


def why_ended(work: UnitOfWork, request: ApprovalRequest) -> str:
    """For a request that was approved for its session. Empty while that holds. The memory must be loaded."""
    memory = Memory(work.memory)
    if request.reuse_ended:
        return request.reuse_ended
    try:
        admit_request(work, request)
        valid_line(work, work.session(request.scope.session))  # A deferred call may outlive its session. This does not.
    except Denial as denial:
        return denial.cause
    if not reuse.is_unchanged(work.authority.policy, memory, request):
        return "The grant, the tool's pin or the session's labels changed."
    return "" if reuse.is_remembered(memory, request) else "A later approval took its place."


def end_lapsed(work: UnitOfWork, pruning_before: float = 0) -> None:
    """Ends for good each approval that no longer holds, so that undoing a change to the policy does not revive it.

    One whose request is about to be pruned ends too, since no one could see it or take it back afterwards.
    """

    def cause(request: ApprovalRequest) -> str:
        if not reuse.is_remembered(Memory(work.memory), request):
            return ""
        return "Its request was pruned." if request.expires < pruning_before else why_ended(work, request)

    work.refresh()
    found = tables.approved_for_session(work.tx, since=work.now - limits.SESSION_SECONDS)
    work.load_sessions(request.scope.session for request in found)
    found = [each for each in found if (known := work.sessions.get(each.scope.session)) and known.ended is None]
    load_for(work, found)
    if not (lapsed := list(filter(cause, found))):
        return
    work.lock(locks.for_tree(request.root) for request in lapsed)
    work.refresh()
    work.load_requests([request.id for request in lapsed])
    memory = load_for(work, lapsed)
    for request in list(work.requests.values()):
        if why := cause(request):
            work.put_request(reuse.end(memory, request, why))
            work.record_approval(request, "reuse_ended", reason=why)
    work.remember(memory.changes)
