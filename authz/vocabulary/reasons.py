"""The stable words of a decision. The protos have an enum for each, with the same names."""

from enum import StrEnum, auto
from typing import NamedTuple, Self

from authz.vocabulary.ids import new_decision_id


class Effect(StrEnum):
    ALLOW = auto()
    DENY = auto()
    PENDING = auto()


class Reason(StrEnum):
    ALLOWED = auto()
    APPROVED = auto()
    OBSERVED = auto()
    APPROVAL_REQUIRED = auto()
    APPROVAL_REJECTED = auto()
    TOKEN_INVALID = auto()
    TOKEN_EXPIRED = auto()
    REVOKED = auto()
    TOOL_NOT_GRANTED = auto()
    TOOL_CHANGED = auto()
    INVALID_ARGUMENTS = auto()
    TOO_LARGE = auto()
    ARGUMENT_NOT_ALLOWED = auto()
    TICKET_OUT_OF_SCOPE = auto()
    CONDITION_FAILED = auto()
    FORBIDDEN = auto()
    BUDGET_EXHAUSTED = auto()
    POLICY_ERROR = auto()
    UNAVAILABLE = auto()


class Outcome(StrEnum):
    DONE = auto()
    FAILED = auto()
    UNKNOWN = auto()
    NOT_RUN = auto()


class Decision(NamedTuple):
    """The reply to a check."""

    id: str
    effect: Effect
    reason: Reason
    message: str = ""
    approval: str = ""
    wait_seconds: float = 0
    wants_result: bool = False

    @classmethod
    def unavailable(cls, id: str | None = None, cause: str = "The authorization service gave no answer.") -> Self:
        """The denial of a check that was not decided or recorded. The check may be sent again."""
        message = denial_text(Reason.UNAVAILABLE, cause)
        return cls(new_decision_id() if id is None else id, Effect.DENY, Reason.UNAVAILABLE, message)


class Denial(Exception):
    """A call is refused. The agent may read `cause`; `rule` and `detail` are for operators."""

    def __init__(self, reason: Reason, cause: str, rule: str = "", detail: str = "") -> None:
        self.reason = reason
        self.cause = cause
        self.rule = rule
        self.detail = detail

    def __str__(self) -> str:
        return self.cause


_STOP = "Stop, and tell the user."
_STAY_IN_SCOPE = "Keep to what this task was granted, or tell the user what you need."
_NEXT_STEP = {
    Reason.APPROVAL_REQUIRED: "Tell the user.",
    Reason.APPROVAL_REJECTED: "Do not repeat this call. Tell the user.",
    Reason.TOKEN_INVALID: _STOP,
    Reason.TOKEN_EXPIRED: _STOP,
    Reason.REVOKED: _STOP,
    Reason.TOOL_NOT_GRANTED: "Use one of the listed tools.",
    Reason.TOOL_CHANGED: "Tell the user that the tool must be reviewed before it can be used.",
    Reason.INVALID_ARGUMENTS: "Correct the arguments, and call again.",
    Reason.TOO_LARGE: "Send less in one call.",
    Reason.BUDGET_EXHAUSTED: "Tell the user what is done and what is left.",
    Reason.POLICY_ERROR: "Tell the user that the policy needs attention.",
    Reason.UNAVAILABLE: "You may try again in a moment.",
}


def denial_text(reason: Reason, cause: str) -> str:
    """What the agent reads: that nothing was done, why, and what it can do next."""
    return f"Denied ({reason}): nothing was done. {cause} {_NEXT_STEP.get(reason, _STAY_IN_SCOPE)}"
