"""A batch of checks and outcomes, as one transaction with a fixed number of statements."""

import logging
from collections.abc import Sequence

import msgspec

from authz.audit import queries
from authz.audit.records import FORMAT_VERSION, DecisionRecord, SessionRecord
from authz.common import ijson
from authz.common.errors import NotPermitted
from authz.common.ids import new_decision_id, new_id
from authz.common.reasons import ApprovalState, Denial, Effect, Reason
from authz.core.approvals import Ask, Request
from authz.core.call import Lineage, Verdict
from authz.core.decide import decide, refusal
from authz.server.answers import answer_of, no_answer
from authz.server.books import Books
from authz.server.checks import Check
from authz.server.recording import decision_record, origin
from authz.server.reports import Report
from authz.server.throttle import Throttle
from authz.store import approvals as approval_tables
from authz.token.claims import Scope
from authz.token.verify import SignedToken
from authz.v1 import decision_pb2 as pb

log = logging.getLogger("capgate.authz")


Job = Check | Report
Answer = pb.CheckResponse | pb.ReportOutcomeResponse | NotPermitted


class Batch:
    def __init__(self, books: Books, jobs: Sequence[Job], throttle: Throttle) -> None:
        self._books = books
        self._jobs = jobs
        self.tokens: dict[str, SignedToken] = {}
        """Those of its checks that are soundly signed, by their text."""
        self._throttle = throttle
        self._scopes: set[str] = set()
        self._admitted: dict[str, Lineage] = {}
        """By token. Nothing in a batch changes a session's standing."""

    def run(self) -> list[Answer]:
        books = self._books
        books.begin(None, self._plan)
        books.load_memory(self._scopes)
        books.requests |= approval_tables.read_live(books.tx, {s.root for s in books.sessions.values()}, books.now)
        return [self._answer(job) for job in self._jobs]

    def _plan(self) -> set[str]:
        books = self._books
        ids, claims = [], []
        for job in self._jobs:
            if job.id:
                ids.append(job.id)
            if type(job) is Check:
                if type(job.token) is Denial:
                    job.verify(books.verifier, books.authority.keys)
                if type(job.token) is SignedToken:
                    self.tokens[job.text] = job.token
                elif job.call.claim:
                    claims.append(job.call.claim)
        self._decisions, self._outcomes = queries.read_decisions(books.tx, ids)
        books.requests = approval_tables.read_requests(books.tx, claims)

        callers: list[tuple[Scope, str | None]] = [(token.scope, token.parent) for token in self.tokens.values()]
        callers += [(request.scope, None) for request in books.requests.values()]
        watching = [decision.session for decision in self._decisions.values() if decision.watched]
        books.load_sessions(watching + [id for scope, parent in callers for id in (scope.session, parent) if id])

        self._scopes = {name for scope, parent in callers for name in books.scopes_for(scope, parent)}
        for id in books.sessions.keys() & watching:
            self._scopes.add(books.lock_of(books.sessions[id].root))
        return self._scopes

    def _answer(self, job: Job) -> Answer:
        try:
            job.caller.check_current(self._books.authority.revocations, self._books.now)
        except NotPermitted as error:
            return error
        return self._check(job) if isinstance(job, Check) else self._report(job)

    def _check(self, check: Check) -> Answer:
        id, lineage = check.id, None
        earlier = self._decisions.get(id)
        try:
            if earlier and earlier.request == check.digest and earlier.caller == check.caller.actor:
                self._check_may_repeat(check, earlier)
                return answer_of(earlier, id)
            if earlier or not id:
                raise Denial(Reason.INVALID_ARGUMENTS, "The check's id is malformed, or was used for another call.")
            lineage = self._lineage(check)
            verdict = self._decide(check, lineage)
        except Denial as denial:
            verdict = refusal(denial)
        is_new = id and not earlier
        request = self._apply(check, verdict, lineage) if is_new else None
        if verdict.effect is not Effect.ALLOW and not verdict.ask and self._is_throttled(check):
            return no_answer(check.request, "This session has had too many refusals in a short time.")
        record = decision_record(self._books, check, id if is_new else new_decision_id(), verdict, request, lineage)
        self._decisions[record.id] = record
        self._books.records.append(record)
        return answer_of(record, id or check.request.id)

    def _check_may_repeat(self, check: Check, earlier: DecisionRecord) -> None:
        """A stored allow does not outlast a revocation."""
        if earlier.effect is Effect.ALLOW:
            if check.call.claim:
                self._books.lineage_of_request(self._books.requests[check.call.claim])
            else:
                self._lineage(check)

    def _lineage(self, check: Check) -> Lineage:
        if isinstance(check.token, Denial):
            raise Denial(check.token.reason, check.token.cause)
        if check.token is None:
            if (request := self._claimed(check)) is None:
                raise Denial(Reason.APPROVAL_REQUIRED, "No approved call waits under this id.")
            return self._books.lineage_of_request(request)
        if not check.caller.acts_for(check.token.scope.issuer):
            raise Denial(Reason.TOKEN_INVALID, "The token is not valid: it is not of this launcher's issuer.")
        if (lineage := self._admitted.get(check.text)) is None:
            lineage = self._admitted[check.text] = self._books.admit(check.token)
        if check.caller.serves(check.call.tool, lineage[0].issuer):
            return lineage
        # Denied like any unknown tool, and counted as an attempt.
        return [msgspec.structs.replace(lineage[0], tools=()), *lineage[1:]]

    def _claimed(self, check: Check) -> Request | None:
        request = self._books.requests.get(check.call.claim)
        waits = request and request.ask.deferred and request.state_at(self._books.now) is ApprovalState.APPROVED
        return request if request and waits and check.caller.serves(request.ask.tool, request.scope.issuer) else None

    def _decide(self, check: Check, lineage: Lineage) -> Verdict:
        books = self._books
        try:
            return decide(books.authority.policy, lineage, check.call, books.state_for(lineage[0].session), books.now)
        except Exception as error:
            # A fault of ours denies this call, and spares the rest of the batch.
            log.exception("Deciding on %s failed.", check.request.id)
            return refusal(Denial(Reason.POLICY_ERROR, "The call could not be decided.", detail=type(error).__name__))

    def _apply(self, check: Check, verdict: Verdict, lineage: Lineage | None) -> Request | None:
        """Makes the verdict's changes, and returns the request for approval that it concerns."""
        books = self._books
        if verdict.changes:
            books.remember(verdict.changes)
        books.tx.must_sync |= verdict.spends_value
        if verdict.void:
            books.void(*verdict.void)
        if verdict.ask and lineage and isinstance(check.token, SignedToken):
            return self._open_request(check, check.token, verdict.ask, lineage)
        if verdict.request and verdict.effect is Effect.ALLOW:
            books.put_request(verdict.request.become(ApprovalState.SPENT, books.now, decision=check.request.id))
        elif check.call.claim and verdict.reason is not Reason.UNAVAILABLE and (claimed := self._claimed(check)):
            books.void(claimed, f"When it was about to run, it was denied ({verdict.reason}). {verdict.cause}")
        return verdict.request

    def _open_request(self, check: Check, token: SignedToken, ask: Ask, lineage: Lineage) -> Request:
        books, id = self._books, new_id("a", 6)
        arguments, preview = ijson.dump(check.call.arguments).decode(), check.request.preview_json.decode()
        request = Request(
            id=id,
            ask=ask,
            scope=lineage[0],
            root=lineage[-1].session,
            kid=token.kid,
            created=books.now,
            digest=ijson.digest([id, lineage[0].session, ask.call, ask.definition, ask.resource, preview]),
        )
        policy, profiles = books.authority.policy, [scope.profile for scope in lineage]
        redacted = None
        if policy.redacted(check.call.tool, profiles):
            redacted = ijson.dump(check.audited_arguments(policy, profiles)[0]).decode()
        books.put_request(request)
        books.new_contents.append(approval_tables.Contents(id, arguments, preview, redacted))
        return request

    def _is_throttled(self, check: Check) -> bool:
        books, (scope, _) = self._books, origin(self._books, check)
        session = scope.session if scope else ""
        size = len(check.arguments_json) + len(check.request.resource_json)
        if self._throttle.admits(session or check.caller.actor, size, books.now):
            return False
        if self._throttle.is_news(session or check.caller.actor, books.now):
            books.records.append(
                SessionRecord(
                    v=FORMAT_VERSION,
                    time=books.now,
                    session=session,
                    principal=scope.principal if scope else "",
                    action="throttled",
                    actor=check.caller.actor,
                )
            )
        return True

    def _report(self, report: Report) -> pb.ReportOutcomeResponse:
        decision = self._decisions.get(report.id)
        if fault := report.fault(self._books, decision):
            return pb.ReportOutcomeResponse(id=report.request.id, error=fault)
        if decision and report.id not in self._outcomes:
            self._outcomes[report.id] = report.record(self._books, decision)
        return pb.ReportOutcomeResponse(id=report.id, recorded=True)
