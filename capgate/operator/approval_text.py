"""A request for approval in words, the same in the terminal and in the console."""

from authz.formats.ijson import JsonObject
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.reasons import Outcome

_WHAT_BECAME_OF_IT = {
    Outcome.DONE: "The call ran.",
    Outcome.FAILED: "The call ran, and the tool reported an error.",
    Outcome.NOT_RUN: "The call did not run, and the approval is spent. The agent must ask again.",
}
_UNKNOWN = "The call may have run: no outcome is known. It is never retried, so check the tool's own records."


def standing(approval: JsonObject) -> str:
    """Where a request stands, and what comes next."""
    approvers = ", ".join(approval["approved_by"])
    if approval["for_session"]:
        return f"It is approved for the session, by {approvers}: {for_session_means(approval)}"
    if ended := approval["for_session_ended"]:
        is_spent = approval["state"] == ApprovalState.SPENT
        rest = f"It had been given by {approvers}." if is_spent else _standing_of_call(approval)
        return f"Its approval for the session has ended. {ended} {rest}"
    return _standing_of_call(approval)


def for_session_means(approval: JsonObject) -> str:
    return f"{approval['tool']} no longer asks each time, whatever its arguments. Every other rule still applies."


def _standing_of_call(approval: JsonObject) -> str:
    approvers = ", ".join(approval["approved_by"])
    match approval["state"]:
        case ApprovalState.PENDING if approvers:
            return f"Approved by {approvers} so far ({progress(approval)}). It waits for more approvers."
        case ApprovalState.PENDING if approval["deferred"]:
            return "If approved, the call runs once, exactly as shown, with no further step by the agent."
        case ApprovalState.PENDING:
            return "If approved, this session may make exactly this call, once."
        case ApprovalState.APPROVED if approval["deferred"]:
            return f"Approved by {approvers}. The call waits for a tool server to run it."
        case ApprovalState.APPROVED:
            return f"Approved by {approvers}. The session may now make this call, once."
        case ApprovalState.SPENT:
            return f"Approved by {approvers}. {_WHAT_BECAME_OF_IT.get(approval['outcome'], _UNKNOWN)}"
        case ApprovalState.REJECTED:
            return f"Rejected by {approval['rejected_by']}. Nothing was done."
        case ApprovalState.EXPIRED:
            return "It expired. Nothing was done."
    return "It is void. Nothing was done."


def who_must_approve(approval: JsonObject) -> list[str]:
    """A phrase for each requirement. All must be met."""
    phrases = []
    for requirement in approval["requirements"]:
        count, names = max(requirement["count"], 1), requirement["approvers"]
        if names:
            phrase = f"{count} of {', '.join(names)}"
        else:
            phrase = "any approver" if count == 1 else f"any {count} approvers"
        if requirement["not_self"]:
            phrase += f", but not {approval['principal']}"
        if approval["state"] == ApprovalState.PENDING and (count > 1 or approval["approved_by"]):
            phrase += f" ({_votes(requirement)} so far)"
        phrases.append(phrase)
    return list(dict.fromkeys(phrases))


def progress(approval: JsonObject) -> str:
    """Such as `1 of 2`, for each requirement."""
    return " and ".join(map(_votes, approval["requirements"]))


def _votes(requirement: JsonObject) -> str:
    count = max(requirement["count"], 1)
    return f"{min(len(requirement['approved_by']), count)} of {count}"


def new_in_preview(approval: JsonObject) -> JsonObject:
    """The preview, less what only repeats an argument."""
    arguments = approval["arguments"] or {}
    preview = approval["preview"] or {}
    return {name: value for name, value in preview.items() if name not in arguments or arguments[name] != value}
