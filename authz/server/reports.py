"""A tool server's report of what became of an allowed call."""

from authz.audit.records import FORMAT_VERSION, DecisionRecord, OutcomeRecord
from authz.client.wire import OUTCOMES
from authz.common import limits
from authz.common.reasons import Effect, Outcome
from authz.core.memory import Memory, seen_values
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.checks import is_id, without_tokens
from authz.v1 import decision_pb2 as pb


class Report:
    text = ""
    """It brings no token."""

    def __init__(self, request: pb.ReportOutcomeRequest, caller: Caller) -> None:
        self.request = request
        self.caller = caller
        self.id = request.id if is_id(request.id) else ""
        self.size = request.ByteSize()

    def fault(self, books: Books, decision: DecisionRecord | None) -> str:
        """Why it can never be recorded, or nothing."""
        allowed = decision if decision and decision.effect is Effect.ALLOW else None
        if allowed is None or not self.caller.serves(allowed.tool, books.authority.keys[allowed.kid].issuer):
            return "No call of yours was allowed under this id."
        return "" if self.request.outcome in OUTCOMES.from_wire else "The outcome is not one that this release knows."

    def record(self, books: Books, decision: DecisionRecord) -> Outcome:
        """With the values that the session has now seen."""
        request, outcome = self.request, OUTCOMES.from_wire[self.request.outcome]
        fits = len(request.result_json) <= limits.REPORTED_RESULT_BYTES
        seen = seen_values(request.result_json if fits else b"", decision.watched) if decision.watched else {}
        if seen:
            memory = Memory(books.memory)
            memory.see(decision.session, decision.tool, seen)
            books.remember(memory.changes)
        books.records.append(
            OutcomeRecord(
                v=FORMAT_VERSION,
                time=books.now,
                session=decision.session,
                principal=decision.principal,
                id=decision.id,
                tool=decision.tool,
                outcome=outcome,
                detail=without_tokens(request.detail[: limits.KIB]),
                seen=seen,
            )
        )
        return outcome
