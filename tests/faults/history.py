"""What the clients saw, and the rules that it must keep when it is laid beside the store's log."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from authz.client import Decision
from authz.vocabulary.reasons import Effect, Reason

CAPS = {"refunds": 500, "per_ticket": 100}


class Holder(NamedTuple):
    """A token, and what it says."""

    token: str
    profile: str
    session: str
    principal: str
    key: str
    budget: str
    """The root session or the ticket that its refunds count against."""


class Seen(NamedTuple):
    holder: Holder
    begun: float
    decision: Decision


@dataclass
class History:
    holders: dict[str, Holder] = field(default_factory=dict)
    checks: list[Seen] = field(default_factory=list)
    revoked: dict[str, float] = field(default_factory=dict)
    """By session, principal or key: when the revocation returned."""


def violations(history, logged):
    """`logged` is every decision in the log."""
    allowed = [record for record in logged if record["effect"] == "allow"]
    return [
        *_missing_from_log(history, {record["id"]: record for record in logged}),
        *_approvals_spent_twice(allowed),
        *_budgets_overspent(history, allowed),
        *_allowed_after_revocation(history),
    ]


def _missing_from_log(history, logged):
    """With this rule kept, the log holds every allow that a client got, and the rules on spending can read it alone."""
    for _, _, decision in history.checks:
        if decision.reason is Reason.UNAVAILABLE:
            continue
        if (record := logged.get(decision.id)) is None:
            yield f"missing: {decision.id} was answered, and is not in the log"
        elif decision.reason is Reason.REVOKED:
            continue  # It may be logged as an allow, whose answer was lost before the revocation came.
        elif (record["reason"], record.get("approval", "")) != (decision.reason, decision.approval):
            yield f"missing: {decision.id} was answered {decision.reason}, and logged as {record['reason']}"


def _approvals_spent_twice(allowed):
    spenders = defaultdict(list)
    for record in allowed:
        spenders[record.get("approval")].append(record["id"])
    return [f"approval: {id} was spent by {ids}" for id, ids in spenders.items() if id and len(ids) > 1]


def _budgets_overspent(history, allowed):
    spent = defaultdict(int)
    for record in allowed:
        holder = history.holders[record["session"]]
        spent[holder.profile, holder.budget] += record["arguments"].get("amount", 0)
    return [f"budget: {name} spent {total}" for (profile, name), total in spent.items() if total > CAPS.get(profile, 0)]


def _allowed_after_revocation(history):
    for holder, begun, decision in history.checks:
        for name in (holder.session, holder.principal, holder.key):
            if decision.effect is Effect.ALLOW and begun > history.revoked.get(name, begun):
                yield f"revoked: {decision.id} was allowed after {name} was revoked"
