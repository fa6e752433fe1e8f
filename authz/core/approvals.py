"""A request for approval: what it is bound to, and who may approve it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

import msgspec

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.policy import model
from authz.policy.approvers import GROUP, filled
from authz.policy.placeholders import Lacking
from authz.token.claims import Scope
from authz.vocabulary.approval_states import LIVE_STATES, OPEN_STATES, TRANSITIONS, ApprovalState
from authz.vocabulary.errors import Refused


def call_digest(tool: str, arguments: JsonObject) -> str:
    """What binds a request to one call."""
    return ijson.digest([tool, arguments])


class Approver(NamedTuple):
    """A person who decides on a request. One who comes by certificate has no groups."""

    name: str
    groups: Collection[str] = ()


class Requirement(msgspec.Struct, frozen=True):
    approvers: tuple[str, ...] = ()
    """Names, and groups as `group:NAME`. Placeholders have been filled. Empty admits any approver."""
    count: int = 1
    not_self: bool = False
    written: tuple[str, ...] = ()
    """`approvers` as the policy has them, if they hold placeholders."""

    @classmethod
    def of(cls, terms: model.Approval, scope: Scope) -> Self:
        """Raises Lacking if the scope cannot fill a placeholder, or leaves too few people who could approve."""
        written = tuple(terms.approvers or ())
        if (approvers := filled(written, scope)) == written:
            return cls(approvers, terms.count, terms.not_self)
        requirement = cls(approvers, terms.count, terms.not_self, written)
        people = {name.casefold() for name in approvers if requirement.admits(Approver(name), scope.principal)}
        if not requirement.groups and len(people) < terms.count:
            raise Lacking("Too few people could approve it for this session.")
        return requirement

    @property
    def groups(self) -> list[str]:
        return [each.removeprefix(GROUP) for each in self.approvers if each.startswith(GROUP)]

    def admits(self, approver: Approver, principal: str) -> bool:
        if self.not_self and _may_be_same(approver.name, principal):
            return False
        names = (each for each in self.approvers if not each.startswith(GROUP))
        return (
            not self.approvers
            or any(_is_same(approver.name, name) for name in names)
            or any(group in approver.groups for group in self.groups)
        )

    def progress(self, votes: Iterable[Approver], principal: str) -> int:
        return sum(self.admits(approver, principal) for approver in votes)


def _is_same(name: str, other: str) -> bool:
    """Whether two names differ at most in case. A look-alike, such as the Kelvin sign for K, is another name."""
    return name.lower() == other.lower() and name.upper() == other.upper()


def _may_be_same(name: str, other: str) -> bool:
    """The wider comparison, for where taking two names for one person is the safe mistake."""
    return name.casefold() == other.casefold()


class ApprovalNeed(NamedTuple):
    """One rule's demand for an approval."""

    rule: str
    why: str
    terms: model.Approval
    requirement: Requirement
    binding: str = ""
    """Set if an approval for the session could meet this need in later calls. See `reuse`."""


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
    reusable: tuple[str, ...] = ()
    """The bindings of the needs that an approval for the session would meet."""

    @classmethod
    def of(
        cls, tool: str, arguments: JsonObject, definition: str, resource: JsonObject, needs: list[ApprovalNeed]
    ) -> Self:
        terms = [need.terms for need in needs]
        return cls(
            tool=tool,
            call=call_digest(tool, arguments),
            definition=definition,
            resource=resource,
            why=tuple(dict.fromkeys(need.why for need in needs)),
            requirements=tuple(dict.fromkeys(need.requirement for need in needs)),
            deferred=any(each.deferred for each in terms),
            lifetime=min((each.expires for each in terms), default=0),
            wait=max((each.wait for each in terms), default=0),
            reusable=tuple(need.binding for need in needs if need.binding),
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
    voted_as: dict[str, tuple[str, ...]] = {}
    """For each name in `approved_by`, the groups of the requirements that the person was in when they voted."""
    rejected_by: str = ""
    reason: str = ""
    changed: float = 0
    decided: float = 0
    """When it was approved, rejected, voided or expired. Spending it keeps the time of the approval."""
    decision: str = ""
    agreed_to_reuse: tuple[str, ...] = ()
    """Those in `approved_by` who approved it for the session."""
    for_session: bool = False
    """It was approved, and every approver approved it for the session."""
    reuse_ended: str = ""
    """Why that was ended, if it was."""

    @property
    def expires(self) -> float:
        return self.created + self.ask.lifetime

    def state_at(self, now: float) -> ApprovalState:
        return ApprovalState.EXPIRED if self.state in OPEN_STATES and now >= self.expires else self.state

    def is_open(self, now: float) -> bool:
        return self.state_at(now) in OPEN_STATES

    def become(self, state: ApprovalState, now: float, **fields: object) -> Self:
        self._check_can_become(state, now)
        decided = self.decided if state is ApprovalState.SPENT else now
        return msgspec.structs.replace(self, state=state, changed=now, decided=decided, **fields)

    def voided(self, why: str, now: float) -> Self:
        return self.become(ApprovalState.VOID, now, reason=why)

    @property
    def votes(self) -> list[Approver]:
        return [Approver(name, self.voted_as.get(name, ())) for name in self.approved_by]

    def may_decide(self, approver: Approver) -> bool:
        """Whether this person's vote would count towards some requirement."""
        return any(each.admits(approver, self.scope.principal) for each in self.ask.requirements)

    def may_reject(self, approver: Approver) -> bool:
        """Anyone may also withdraw what was asked in their own name."""
        return _is_same(approver.name, self.scope.principal) or self.may_decide(approver)

    def approve(self, approver: Approver, now: float) -> Self:
        """Stays pending until every requirement is met."""
        self._check_can_become(ApprovalState.APPROVED, now)
        if not self.may_decide(approver):
            raise self._not_theirs(approver)
        voted = self._with_vote(approver)
        if voted == self:
            raise Refused(f"You have approved {self.id} already. It needs another person.")
        return voted.become(ApprovalState.APPROVED, now) if voted.meets(self.ask.requirements) else voted

    def reject(self, approver: Approver, reason: str, now: float) -> Self:
        rejected = self.become(ApprovalState.REJECTED, now, reason=reason, rejected_by=approver.name)
        self.check_may_reject(approver)
        return rejected

    def check_may_reject(self, approver: Approver) -> None:
        if not self.may_reject(approver):
            raise self._not_theirs(approver)

    def meets(self, requirements: Iterable[Requirement]) -> bool:
        return all(each.progress(self.votes, self.scope.principal) >= each.count for each in requirements)

    def _with_vote(self, approver: Approver) -> Self:
        """A person has one vote. If they voted by certificate, voting again by sign-in adds their groups to it."""
        name = next((each for each in self.approved_by if _may_be_same(each, approver.name)), approver.name)
        groups = {group for each in self.ask.requirements for group in each.groups if group in approver.groups}
        groups.update(self.voted_as.get(name, ()))
        return msgspec.structs.replace(
            self,
            approved_by=tuple(dict.fromkeys((*self.approved_by, name))),
            voted_as=self.voted_as | {name: tuple(sorted(groups))} if groups else self.voted_as,
        )

    def _not_theirs(self, approver: Approver) -> Refused:
        refusal = f"{quoted(approver.name)} may not decide {self.id}."
        if any(msgspec.structs.replace(each, not_self=False).admits(approver, "") for each in self.ask.requirements):
            return Refused(f"{refusal} It was made in their own name, so it needs someone other than its principal.")
        named = sorted({name for each in self.ask.requirements for name in each.approvers})
        return Refused(f"{refusal} It needs one of {visible(', '.join(named))}.")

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
        # Who stands behind a placeholder was fixed when the request was made. Only a change to the rule counts.
        fixed = {(each.written, each.count, each.not_self) for each in self.ask.requirements if each.written}
        current = (each for each in ask.requirements if (each.written, each.count, each.not_self) not in fixed)
        if self.state is ApprovalState.APPROVED and not self.meets(current):
            return "The policy now asks for other approvers."
        return ""

    def _check_can_become(self, state: ApprovalState, now: float) -> None:
        current = self.state_at(now)
        if state not in TRANSITIONS[current]:
            why = f" {self.reason}" if current is ApprovalState.VOID else ""
            raise Refused(f"Request {self.id} is already {current}, so nothing was changed.{why}")


def live_requests(requests: Iterable[ApprovalRequest], session: str) -> list[ApprovalRequest]:
    return [each for each in requests if each.scope.session == session and each.state in LIVE_STATES]
