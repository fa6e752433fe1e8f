"""A request for approval: what it is bound to, and who may approve it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import msgspec

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.policy import model
from authz.token.claims import Scope
from authz.vocabulary.approval_states import LIVE_STATES, OPEN_STATES, TRANSITIONS, ApprovalState
from authz.vocabulary.errors import Refused


def call_digest(tool: str, arguments: JsonObject) -> str:
    """What binds a request to one call."""
    return ijson.digest([tool, arguments])


class Requirement(msgspec.Struct, frozen=True):
    approvers: tuple[str, ...] = ()
    count: int = 1
    not_self: bool = False

    def admits(self, approver: str, principal: str) -> bool:
        is_self = approver.casefold() == principal.casefold()
        return (not self.approvers or approver in self.approvers) and not (self.not_self and is_self)

    def is_met(self, approved_by: Sequence[str], principal: str) -> bool:
        return sum(self.admits(approver, principal) for approver in approved_by) >= self.count


class ApprovalNeed(NamedTuple):
    """One rule's demand for an approval."""

    rule: str
    why: str
    terms: model.Approval


class ApprovalTerms(msgspec.Struct, frozen=True, kw_only=True):
    """All that one call needs approved. Where several rules ask, each must be satisfied."""

    tool: str
    call: str
    """The digest of the tool's name and the canonical arguments."""
    definition: str
    resource: JsonObject
    why: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    deferred: bool
    lifetime: int
    wait: int

    @classmethod
    def of(
        cls, tool: str, arguments: JsonObject, definition: str, resource: JsonObject, needs: list[ApprovalNeed]
    ) -> Self:
        terms = [need.terms for need in needs]
        requirements = (Requirement(tuple(each.approvers or ()), each.count, each.not_self) for each in terms)
        return cls(
            tool=tool,
            call=call_digest(tool, arguments),
            definition=definition,
            resource=resource,
            why=tuple(dict.fromkeys(need.why for need in needs)),
            requirements=tuple(dict.fromkeys(requirements)),
            deferred=any(each.deferred for each in terms),
            lifetime=min((each.expires for each in terms), default=0),
            wait=max((each.wait for each in terms), default=0),
        )


class ApprovalRequest(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    ask: ApprovalTerms
    scope: Scope
    root: str
    kid: str
    created: float
    digest: str
    """Covers all that an approver is shown."""
    state: ApprovalState = ApprovalState.PENDING
    approved_by: tuple[str, ...] = ()
    rejected_by: str = ""
    reason: str = ""
    changed: float = 0
    decision: str = ""

    @property
    def expires(self) -> float:
        return self.created + self.ask.lifetime

    def state_at(self, now: float) -> ApprovalState:
        return ApprovalState.EXPIRED if self.state in OPEN_STATES and now >= self.expires else self.state

    def is_open(self, now: float) -> bool:
        return self.state_at(now) in OPEN_STATES

    def become(self, state: ApprovalState, now: float, **fields: object) -> Self:
        self._check_can_become(state, now)
        return msgspec.structs.replace(self, state=state, changed=now, **fields)

    def voided(self, why: str, now: float) -> Self:
        return self.become(ApprovalState.VOID, now, reason=why)

    def approve(self, approver: str, now: float) -> Self:
        """Stays pending until every requirement is met."""
        self._check_can_become(ApprovalState.APPROVED, now)
        self.check_approver(approver)
        if approver.casefold() in map(str.casefold, self.approved_by):
            raise Refused(f"You have approved {self.id} already. It needs another person.")
        voted = msgspec.structs.replace(self, approved_by=(*self.approved_by, approver))
        return voted.become(ApprovalState.APPROVED, now) if voted.meets(self.ask.requirements) else voted

    def reject(self, approver: str, reason: str, now: float) -> Self:
        rejected = self.become(ApprovalState.REJECTED, now, reason=reason, rejected_by=approver)
        if approver != self.scope.principal:  # Anyone may withdraw what was asked in their own name.
            self.check_approver(approver)
        return rejected

    def check_approver(self, approver: str) -> None:
        if not any(each.admits(approver, self.scope.principal) for each in self.ask.requirements):
            named = sorted({name for each in self.ask.requirements for name in each.approvers} - {approver})
            who = f"one of {', '.join(named)}" if named else "someone other than its principal"
            raise Refused(f"{quoted(approver)} may not decide {self.id}. It needs {who}.")

    def meets(self, requirements: Sequence[Requirement]) -> bool:
        return all(each.is_met(self.approved_by, self.scope.principal) for each in requirements)

    def why_stale(self, ask: ApprovalTerms) -> str:
        """Why this request does not cover the same call as it stands now, or nothing if it does."""
        if ask.definition != self.ask.definition:
            return "The tool's pinned definition changed after the request."
        before, after = self.ask.resource, ask.resource
        changes = [
            f"{quoted(name)} was {quoted(before.get(name))} and is {quoted(after.get(name))}"
            for name in sorted(before.keys() | after.keys())
            if ijson.digest([name in before, before.get(name)]) != ijson.digest([name in after, after.get(name)])
        ]
        if changes:
            return f"The resource changed after the request: {'; '.join(changes)}."
        if self.state is ApprovalState.APPROVED and not self.meets(ask.requirements):
            return "The policy now asks for other approvers."
        return ""

    def _check_can_become(self, state: ApprovalState, now: float) -> None:
        current = self.state_at(now)
        if state not in TRANSITIONS[current]:
            why = f" {self.reason}" if current is ApprovalState.VOID else ""
            raise Refused(f"Request {self.id} is already {current}, so nothing was changed.{why}")


def live_requests(requests: Iterable[ApprovalRequest], session: str) -> list[ApprovalRequest]:
    return [each for each in requests if each.scope.session == session and each.state in LIVE_STATES]
