"""authz without its store: sessions, memory and requests for approval, around the service's own `decide`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from authz.core import budgets, reuse, session_validity
from authz.core.apply import Stamp, apply_verdict
from authz.core.approvals import ApprovalRequest, Approver, live_requests
from authz.core.call import Call, Lineage, State, TraceStep, Verdict
from authz.core.decide import decide
from authz.core.memory import Key, Memory
from authz.core.session_validity import KnownSession
from authz.policy.policy import Policy
from authz.token.claims import Scope


class Situation(NamedTuple):
    """All that one decision depends on. Judging it changes nothing."""

    policy: Policy
    lineage: Lineage
    call: Call
    state: State
    now: float

    def judge(self) -> "Judgement":
        trace: list[TraceStep] = []
        return Judgement(self, decide(*self, trace), trace)


class Judgement(NamedTuple):
    situation: Situation
    verdict: Verdict
    trace: list[TraceStep]


class Simulator:
    def __init__(self) -> None:
        self.sessions: dict[str, KnownSession] = {}
        self.memory: dict[Key, Any] = {}
        self.requests: dict[str, ApprovalRequest] = {}

    def admit(self, scope: Scope, parent: str = "") -> None:
        """Starts a session, or gives it a renewed scope. Its parent must be known."""
        ancestors = (parent, *self.sessions[parent].ancestors) if parent else ()
        self.sessions[scope.session] = KnownSession(
            scope=scope, ancestors=ancestors, began=scope.started, issued=scope.started
        )

    def lineage(self, session: str) -> Lineage:
        own = self.sessions[session]
        return session_validity.lineage_of(own.scope, session_validity.line_of(own, self.sessions))

    def requests_of(self, session: str) -> list[ApprovalRequest]:
        return [request for request in self.requests.values() if request.scope.session == session]

    def situation(self, policy: Policy, session: str, call: Call, now: float) -> Situation:
        live = live_requests(self.requests.values(), session)
        return Situation(policy, self.lineage(session), call, State(self.memory, live), now)

    def commit(self, judgement: Judgement) -> None:
        (_, lineage, call, _, now), verdict, _ = judgement
        stamp = Stamp(decision_id="", request_id=f"request-{len(self.requests) + 1}")
        changes = apply_verdict(verdict, lineage, self.requests.get(call.claim), stamp, now)
        self.memory |= changes.memory
        for request in filter(None, (*changes.voided, changes.opened, changes.spent)):
            self.put(request)

    def put(self, request: ApprovalRequest) -> None:
        self.requests[request.id] = request

    def approve(self, policy: Policy, id: str, approver: Approver, for_session: bool, now: float) -> None:
        memory = Memory(self.memory)
        self.put(reuse.approve(policy, memory, self.requests[id], approver, for_session, now))
        self.memory |= memory.changes

    def reject(self, id: str, approver: Approver, now: float) -> None:
        memory = Memory(self.memory)
        self.put(reuse.reject(memory, self.requests[id], approver, "", now))
        self.memory |= memory.changes

    def start_turn(
        self, policy: Policy, session: str, chosen: Iterable[str], now: float, typed: Sequence[str] = ()
    ) -> None:
        """`chosen` and `typed` are digests. Raises a Denial if the budget has no turn left."""
        memory = Memory(self.memory)
        budgets.start_turn(policy, self.lineage(session), memory, list(chosen), now, typed)
        self.memory |= memory.changes

    def see(self, session: str, tool: str, seen: Mapping[str, list[str]]) -> None:
        memory = Memory(self.memory)
        memory.see(session, tool, seen)
        self.memory |= memory.changes


def tools_for(policy: Policy, profile: str, parent: Sequence[str] | None = None) -> tuple[str, ...]:
    """What a launcher signs when no `--tool` narrows the profile."""
    tools = policy.tools_of(profile) if profile in policy.profiles else ()
    return tuple(tool for tool in tools if parent is None or tool in parent)
