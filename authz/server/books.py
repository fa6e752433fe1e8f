"""The state that one transaction has read, and the changes that it will commit."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from authz.audit import chain
from authz.audit.records import FORMAT_VERSION, AnyRecord, ApprovalRecord, OperatorRecord, SessionRecord
from authz.common.errors import NotFound
from authz.common.ijson import JsonObject
from authz.common.reasons import ApprovalState, Denial, Reason
from authz.common.text import quoted
from authz.core import budgets, standing
from authz.core.approvals import LIVE, Request
from authz.core.call import Lineage, State
from authz.core.memory import Key, scope_of
from authz.core.standing import Session
from authz.server.authority import Authority
from authz.server.callers import Caller
from authz.store import approvals as approval_tables
from authz.store import sessions as session_tables
from authz.store.base import Conflict, Transaction
from authz.token.claims import Scope
from authz.token.keys import KeyState
from authz.token.verify import SignedToken, Verifier

Plan = Callable[[], Collection[str]]
"""Reads what it takes to know which locks the work needs, and names them."""


class Books:
    """Nothing here can be trusted until `begin` has returned."""

    def __init__(
        self, tx: Transaction, authority: Authority, refresh: Callable[[Transaction], Authority], verifier: Verifier
    ) -> None:
        self.tx = tx
        self.authority = authority
        self.verifier = verifier
        self.now = time.time()
        self.sessions: dict[str, Session] = {}
        self.memory: dict[Key, Any] = {}
        self.requests: dict[str, Request] = {}
        self.records: list[AnyRecord] = []
        self.new_contents: list[approval_tables.Contents] = []
        self._refresh = refresh
        self._changed_sessions: dict[str, Session] = {}
        self._changed_runtimes: dict[str, JsonObject] = {}
        self._changed_memory: dict[Key, Any] = {}
        self._changed_requests: dict[str, Request] = {}

    def begin(self, caller: Caller | None, plan: Plan = tuple, lock: bool = True) -> None:
        """Takes the locks, and only then reads what is in force. So a revocation that has returned is seen."""
        held = set(plan()) if lock and self.tx.locks_rows else None
        if held is not None:
            self.tx.lock(held)
            self.sessions, self.requests = {}, {}
        self.authority = self.current_authority()
        self.now = time.time()
        if caller:
            caller.check_current(self.authority.revocations, self.now)
        needed = plan()
        if held is not None and not held.issuperset(needed):
            raise Conflict("The store changed while the locks were taken. Try again.")

    # Reading

    def current_authority(self) -> Authority:
        return self._refresh(self.tx)

    @staticmethod
    def lock_of(root: str) -> str:
        """One lock guards a delegation tree: its sessions, their memory and their requests."""
        return scope_of("session", root)

    def load_sessions(self, ids: Iterable[str]) -> None:
        """With their ancestors."""
        found = session_tables.read_sessions(self.tx, set(ids).difference(self.sessions))
        self.sessions |= found
        if ancestors := {id for session in found.values() for id in session.ancestors if id not in self.sessions}:
            self.sessions |= session_tables.read_sessions(self.tx, ancestors)

    def load_memory(self, scopes: Iterable[str] = ()) -> None:
        """Of the loaded sessions, and of the other scopes."""
        self.memory = session_tables.read_memory(
            self.tx, {scope_of("session", id) for id in self.sessions}.union(scopes)
        )

    def session(self, id: str) -> Session:
        self.load_sessions([id])
        if id not in self.sessions:
            raise NotFound(f"There is no session {quoted(id)}. `capgate sessions list` shows them.")
        return self.sessions[id]

    def request(self, id: str) -> Request:
        if id not in self.requests:
            self.requests |= approval_tables.read_requests(self.tx, [id])
        if id not in self.requests:
            raise NotFound(f"There is no request {quoted(id)}. `capgate approvals list` shows them.")
        return self.requests[id]

    def scopes_for(self, scope: Scope, parent: str | None) -> list[str]:
        """The locks of a call: the root of its delegation tree, and the scopes of any shared limits."""
        nearest = self.sessions.get(scope.session) or self.sessions.get(parent or "")
        # At first sight its own name is locked too, since two tokens could claim different parents for it.
        lineage, locks = [scope], [] if scope.session in self.sessions else [self.lock_of(scope.session)]
        if nearest:
            lineage.append(nearest.scope)
            lineage += [self.sessions[id].scope for id in nearest.ancestors if id in self.sessions]
            locks.append(self.lock_of(nearest.root))
        return locks + budgets.scopes_of(self.authority.policy, lineage)

    def state_for(self, session: str) -> State:
        if not self.requests:
            return State(self.memory)
        live = [each for each in self.requests.values() if each.scope.session == session and each.state in LIVE]
        return State(self.memory, live)

    # Standing

    def admit(self, token: SignedToken, opening: bool = False) -> Lineage:
        """Raises a Denial unless the token is current and its session may act. Notes a first sight or a renewal."""
        token.check_current(self.authority.keys, self.now)
        known = self.sessions.get(token.scope.session)
        session = standing.session_of(token, self.sessions, self.now, opening)
        if known is None or session.scope != known.scope:
            action = "renewed" if known else "started"
            self.put_session(session, action, scope=session.scope, parent=token.parent or "")
        return standing.lineage_of(token.scope, self.line_in_standing(session))

    def line_in_standing(self, session: Session, outlives_session: bool = False) -> list[Session]:
        line = standing.line_of(session, self.sessions)
        standing.check_not_revoked(line, self.authority.revocations)
        if not outlives_session:
            standing.check_not_over(line, self.now)
        return line

    def lineage_of_request(self, request: Request) -> Lineage:
        """Raises a Denial if it can never run. A deferred call outlives its session, but not a revocation."""
        if self.authority.keys[request.kid].state is KeyState.REVOKED:
            raise Denial(Reason.REVOKED, "The key under which it was requested was revoked.")
        line = self.line_in_standing(self.session(request.scope.session), request.ask.deferred)
        return standing.lineage_of(request.scope, line)

    def unusable(self, requests: Collection[Request]) -> list[tuple[Request, str]]:
        """The open ones that can never run, and why."""
        self.load_sessions(request.scope.session for request in requests)
        found = []
        for request in (each for each in requests if each.is_open(self.now)):
            try:
                self.lineage_of_request(request)
            except Denial as denial:
                found.append((request, denial.cause))
        return found

    # Writing

    def put_session(self, session: Session, action: str, **fields: Any) -> None:
        self.sessions[session.scope.session] = self._changed_sessions[session.scope.session] = session
        self.record_session(session.scope, action, **fields)

    def put_runtime(self, scope: Scope, runtime: JsonObject, caller: Caller) -> None:
        self._changed_runtimes[scope.session] = runtime
        self.record_session(scope, "runtime", runtime=runtime, actor=caller.actor)

    def remember(self, changes: Mapping[Key, Any]) -> None:
        self.memory |= changes
        self._changed_memory |= changes

    def put_request(self, request: Request) -> None:
        self.requests[request.id] = self._changed_requests[request.id] = request

    def void(self, request: Request, why: str) -> None:
        self.put_request(request.become(ApprovalState.VOID, self.now, reason=why))
        self.record_approval(request, "void", reason=why)

    def void_unusable(self, requests: Collection[Request]) -> list[Request]:
        unusable = self.unusable(requests)
        for request, why in unusable:
            self.void(request, why)
        return [request for request, _ in unusable]

    def record_session(self, owner: Scope, action: str, **fields: Any) -> None:
        self.records.append(SessionRecord(**self._about(owner), action=action, **fields))

    def record_approval(self, request: Request, action: str, **fields: Any) -> None:
        about = self._about(request.scope)
        self.records.append(
            ApprovalRecord(**about, action=action, approval=request.id, tool=request.ask.tool, **fields)
        )

    def record_operator(self, caller: Caller, action: str, detail: JsonObject, **fields: Any) -> None:
        self.records.append(
            OperatorRecord(v=FORMAT_VERSION, time=self.now, action=action, actor=caller.actor, detail=detail, **fields)
        )

    def flush(self) -> None:
        if self._changed_sessions:
            session_tables.put_sessions(self.tx, self._changed_sessions.values())
        for session, runtime in self._changed_runtimes.items():
            session_tables.put_runtime(self.tx, session, runtime)
        if self._changed_memory:
            session_tables.put_memory(self.tx, self._changed_memory)
        if self._changed_requests:
            approval_tables.put_requests(self.tx, self._changed_requests.values(), self.new_contents)
        if self.records:
            chain.append(self.tx, self.records)

    def _about(self, scope: Scope) -> dict[str, Any]:
        return {"v": FORMAT_VERSION, "time": self.now, "session": scope.session, "principal": scope.principal}
