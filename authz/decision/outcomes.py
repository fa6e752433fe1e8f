"""Recording a tool server's report of what became of an allowed call."""

from authz.audit.records import FORMAT_VERSION, DecisionRecord, OutcomeRecord
from authz.core.memory import Memory
from authz.core.provenance import seen_values
from authz.decision.attempt import without_tokens
from authz.decision.unit_of_work import UnitOfWork
from authz.decision.values import Receipt, Report
from authz.vocabulary import limits
from authz.vocabulary.reasons import Effect


def record_outcome(work: UnitOfWork, report: Report) -> Receipt:
    """The first report of a call stands. A later one is acknowledged, and changes nothing."""
    decision = work.decisions.get(report.id)
    if decision is None or not _was_allowed_to(work, decision, report):
        return Receipt(report.id, error="No call of yours was allowed under this id.")
    if report.outcome is None:
        return Receipt(report.id, error="The outcome is not one that this release knows.")
    if report.id not in work.outcomes:
        work.put_outcome(
            OutcomeRecord(
                v=FORMAT_VERSION,
                time=work.now,
                session=decision.session,
                principal=decision.principal,
                id=decision.id,
                tool=decision.tool,
                outcome=report.outcome,
                detail=without_tokens(report.detail[: limits.KIB]),
                seen=_remember_result(work, decision, report.result_json),
            )
        )
    return Receipt(report.id, recorded=True)


def _was_allowed_to(work: UnitOfWork, decision: DecisionRecord, report: Report) -> bool:
    if decision.effect is not Effect.ALLOW:
        return False
    return report.caller.serves(decision.tool, work.authority.keys[decision.kid].issuer)


def _remember_result(work: UnitOfWork, decision: DecisionRecord, result_json: bytes) -> dict[str, list[str]]:
    """Gives the session the values that its `seen_in` rules watch for, and returns their fingerprints by field."""
    if not decision.watched:
        return {}
    seen = seen_values(result_json if len(result_json) <= limits.REPORTED_RESULT_BYTES else b"", decision.watched)
    memory = Memory(work.memory)
    memory.see(decision.session, decision.tool, seen)
    work.remember(memory.changes)
    return seen
