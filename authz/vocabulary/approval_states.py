"""The states of a request for approval.

A request is pending until enough people have approved it. The call that runs then spends it. Until it is spent, a
person can reject it, a revocation or a changed resource makes it void, and the clock makes it expire.
"""

from enum import StrEnum, auto


class ApprovalState(StrEnum):
    PENDING = auto()
    APPROVED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    VOID = auto()
    SPENT = auto()


TRANSITIONS: dict[ApprovalState, set[ApprovalState]] = {
    ApprovalState.PENDING: {ApprovalState.APPROVED, ApprovalState.REJECTED, ApprovalState.VOID, ApprovalState.EXPIRED},
    ApprovalState.APPROVED: {ApprovalState.SPENT, ApprovalState.REJECTED, ApprovalState.VOID, ApprovalState.EXPIRED},
    ApprovalState.REJECTED: set(),
    ApprovalState.EXPIRED: set(),
    ApprovalState.VOID: set(),
    ApprovalState.SPENT: set(),
}
"""EXPIRED is never stored: an open request is read as expired once its time is up."""

OPEN_STATES = tuple(state for state, successors in TRANSITIONS.items() if successors)
LIVE_STATES = (*OPEN_STATES, ApprovalState.REJECTED)
"""A request in one of these states decides what happens when its call is repeated."""
