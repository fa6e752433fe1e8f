"""The rows that one transaction has read, and the changes that it will commit."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from authz.audit import chain, queries
from authz.audit.records import (
    FORMAT_VERSION,
    AnyRecord,
    ApprovalRecord,
    DecisionRecord,
    OperatorRecord,
    OutcomeRecord,
    SessionRecord,
)
from authz.core.apply import Changes
from authz.core.approvals import ApprovalRequest, live_requests
from authz.core.call import Lineage, State
from authz.core.memory import Key, scope_of
from authz.core.session_validity import KnownSession
from authz.decision.authority import Authority
from authz.decision.caller import Caller
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.store import announcements
from authz.store import approvals as approval_tables
from authz.store import sessions as session_tables
from authz.store.base import Conflict, Row, Transaction
from authz.store.batch import read_batch
from authz.token.claims import Scope
from authz.token.verify import SignedToken, Verifier
from authz.vocabulary.errors import NotFound
from authz.vocabulary.ids import is_id
from authz.vocabulary.reasons import Outcome


class UnitOfWork:
    """Before writing, call `lock` and then `refresh`. Use what was read earlier only to choose the locks."""

    def __init__(
        self,
        tx: Transaction,
        authority: Authority,
        reload: Callable[[Transaction], Authority],
        verifier: Verifier,
        announced_events: Collection[announcements.Event] = (),
    ) -> None:
        self.tx = tx
        self.authority = authority
        self.verifier = verifier
        self.now = time.time()
        self.locks: frozenset[str] = frozenset()
        self.sessions: dict[str, KnownSession] = {}
        self.admitted: dict[str, Lineage] = {}
        """By raw token, for the rest of a batch. A change to any session empties it."""
        self.memory: dict[Key, Any] = {}
        self.requests: dict[str, ApprovalRequest] = {}
        self.decisions: dict[str, DecisionRecord] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.records: list[AnyRecord] = []
        self.new_contents: list[approval_tables.Contents] = []
        self.changed_requests: dict[str, ApprovalRequest] = {}
        self.refusals: list[str] = []
        """The reasons for which credentials were refused. The metrics count them."""
        self._reload = reload
        self._free_chain: list[Row] = []
        self._announced_events = announced_events
        self._sessions_with_state: set[str] = set()
        self._reported_requests: list[str] = []
        self._changed_sessions: dict[str, KnownSession] = {}
        self._changed_runtimes: dict[str, JsonObject] = {}
        self._changed_memory: dict[Key, Any] = {}

    # Locking

    def lock(self, names: Iterable[str]) -> None:
        """Takes all the locks at once and in one order, so that none can deadlock. SQLite has locked its whole file."""
        self.locks = frozenset(names)
        self.tx.lock(self.locks)

    def refresh(self) -> None:
        """Reads the policy, keys, revocations and time as they are now, and forgets the rows that may have changed."""
        self.authority = self._reload(self.tx)
        self.now = time.time()
        self.sessions, self.admitted, self.requests = {}, {}, {}

    def refresh_and_load(self, decision_ids: Iterable[str], session_ids: Iterable[str]) -> None:
        """Like `refresh`, and the same statement loads what a batch of calls needs.

        That is these decisions, and these sessions and those loaded before, with their memory and live requests.
        It also takes the audit chain that their records will join.
        """
        sessions = {*self.sessions, *session_ids}
        scopes = self.locks.union(scope_of("session", id) for id in sessions)
        rows = read_batch(self.tx, list(filter(is_id, decision_ids)), list(sessions), list(scopes), self.now)
        if rows.epochs != [self.authority.epochs]:
            self.authority = self._reload(self.tx)
        self.now = time.time()
        self.decisions, self.outcomes = queries.decisions_in(rows.records)
        self.sessions = session_tables.sessions_in(rows.sessions)
        self.memory = session_tables.StoredMemory(self.tx, rows.memory)
        self.requests = approval_tables.requests_in(rows.live_requests)
        self._sessions_with_state, self._free_chain = sessions, rows.free_chain

    def load_remaining_state(self) -> None:
        """Rarely there is any: a parent or a decision may have been committed while the batch waited for its locks."""
        needed = {id for session in self.sessions.values() for id in (session.scope.session, *session.ancestors)}
        if not needed <= self._sessions_with_state:
            self.load_sessions(needed)
            self.load_memory(self.locks)
            roots = {session.root for session in self.sessions.values()}
            self.requests |= approval_tables.read_live(self.tx, roots, self.now)

    def require_locks(self, names: Iterable[str]) -> None:
        if not self.locks.issuperset(names):
            raise Conflict("The store changed while the locks were taken. Try again.")

    def check_caller(self, caller: Caller) -> None:
        caller.check_current(self.authority.revocations, self.now)

    def begin(self, caller: Caller, *locks: str) -> None:
        """How an operator's change starts: with its locks, a fresh view and a check of the caller's certificate."""
        self.lock(locks)
        self.refresh()
        self.check_caller(caller)

    # Reading

    def verify(self, raw_token: str) -> SignedToken:
        return self.verifier.verify(raw_token, self.authority.keys)

    def load_sessions(self, ids: Iterable[str]) -> None:
        """Loads their ancestors too."""
        if not (missing := set(ids).difference(self.sessions)):
            return
        found = session_tables.read_sessions(self.tx, missing)
        self.sessions |= found
        if ancestors := {id for session in found.values() for id in session.ancestors if id not in self.sessions}:
            self.sessions |= session_tables.read_sessions(self.tx, ancestors)

    def load_memory(self, scopes: Iterable[str] = ()) -> None:
        """Loads the memory of every loaded session, and of these further scopes."""
        own = {scope_of("session", id) for id in self.sessions}
        self.memory = session_tables.read_memory(self.tx, own.union(scopes))
        self.memory |= self._changed_memory

    def load_requests(self, ids: Collection[str]) -> None:
        self.requests |= approval_tables.read_requests(self.tx, set(ids).difference(self.requests))

    def load_decisions(self, ids: Iterable[str]) -> None:
        """Loads their outcomes too."""
        if missing := set(ids).difference(self.decisions):
            decisions, outcomes = queries.read_decisions(self.tx, list(filter(is_id, missing)))
            self.decisions |= decisions
            self.outcomes |= outcomes

    def find_session(self, id: str) -> KnownSession | None:
        self.load_sessions([id])
        return self.sessions.get(id)

    def session(self, id: str) -> KnownSession:
        if (session := self.find_session(id)) is None:
            raise no_such_session(id)
        return session

    def request(self, id: str) -> ApprovalRequest:
        self.load_requests([id])
        if id not in self.requests:
            raise no_such_request(id)
        return self.requests[id]

    def state_of(self, session: str) -> State:
        return State(self.memory, live_requests(self.requests.values(), session))

    # Writing

    def apply(self, changes: Changes) -> None:
        self.remember(changes.memory)
        self.tx.must_sync |= changes.spends_value
        for request in changes.voided:
            self.put_voided(request)
        for request in filter(None, (changes.opened, changes.spent)):
            self.put_request(request)

    def remember(self, changes: Mapping[Key, Any]) -> None:
        self.memory |= changes
        self._changed_memory |= changes

    def put_session(self, session: KnownSession, action: str, **fields: Any) -> None:
        self.sessions[session.scope.session] = self._changed_sessions[session.scope.session] = session
        self.admitted.clear()
        self.record_session(session.scope, action, **fields)

    def put_runtime(self, scope: Scope, runtime: JsonObject, caller: Caller) -> None:
        self._changed_runtimes[scope.session] = runtime
        self.record_session(scope, "runtime", runtime=runtime, actor=caller.actor)

    def put_request(self, request: ApprovalRequest) -> None:
        self.requests[request.id] = self.changed_requests[request.id] = request

    def put_voided(self, request: ApprovalRequest) -> None:
        self.put_request(request)
        self.record_approval(request, "void", reason=request.reason)

    def put_decision(self, record: DecisionRecord) -> None:
        self.decisions[record.id] = record
        self.records.append(record)

    def put_outcome(self, record: OutcomeRecord) -> None:
        self.outcomes[record.id] = record.outcome
        self.records.append(record)
        if (decision := self.decisions[record.id]).approval != decision.reused:
            self._reported_requests.append(decision.approval)

    def record_session(self, owner: Scope | None, action: str, **fields: Any) -> None:
        self.records.append(SessionRecord(**self._about(owner) | fields, action=action))

    def record_approval(self, request: ApprovalRequest, action: str, **fields: Any) -> None:
        about = self._about(request.scope)
        self.records.append(
            ApprovalRecord(**about, action=action, approval=request.id, tool=request.ask.tool, **fields)
        )

    def record_operator(self, caller: Caller, action: str, detail: JsonObject, **fields: Any) -> None:
        self.records.append(
            OperatorRecord(**self._about(None), action=action, actor=caller.actor, detail=detail, **fields)
        )

    def flush(self) -> None:
        """Writes every change, with one statement for each table. The engine then commits."""
        if self._changed_sessions:
            session_tables.put_sessions(self.tx, self._changed_sessions.values())
        for session, runtime in self._changed_runtimes.items():
            session_tables.put_runtime(self.tx, session, runtime)
        if self._changed_memory:
            session_tables.put_memory(self.tx, self._changed_memory)
        if self.changed_requests:
            approval_tables.put_requests(self.tx, self.changed_requests.values(), self.new_contents)
            opened = (self.changed_requests[each.id] for each in self.new_contents)
            announcements.add(self.tx, opened, self._announced_events)
            announcements.note_changes(self.tx, self.changed_requests.values())
        for approval in self._reported_requests:
            announcements.settle_at(self.tx, approval, self.now)
        if self.records:
            chain.append(self.tx, self.records, self._free_chain)

    def _about(self, scope: Scope | None) -> dict[str, Any]:
        whose = {"session": scope.session, "principal": scope.principal} if scope else {}
        return {"v": FORMAT_VERSION, "time": self.now, **whose}


def no_such_session(id: str) -> NotFound:
    return NotFound(f"There is no session {quoted(id)}. `capgate sessions list` shows them.")


def no_such_request(id: str) -> NotFound:
    return NotFound(f"There is no request {quoted(id)}. `capgate approvals list` shows them.")
