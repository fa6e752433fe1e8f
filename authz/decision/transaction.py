"""Deciding a batch of calls in one transaction, in eight steps.

Steps 1 to 3 run once for the batch. Then, unless its caller's certificate is revoked, each check takes steps 4 to 8,
and each report of an outcome goes to `record_outcome`. Both change only the unit of work, in memory. It is written
and committed when the `with` block ends, and no reply leaves before that.
"""

import logging
from collections.abc import Sequence

from authz.audit.records import DecisionRecord
from authz.core.apply import Stamp, apply_verdict
from authz.core.call import Lineage, Verdict
from authz.core.decide import decide, refusal
from authz.decision import locks, sessions
from authz.decision.attempt import Attempt, read_attempt
from authz.decision.engine import Engine, retrying
from authz.decision.outcomes import record_outcome
from authz.decision.records import answer_of, contents_of, decision_record, origin_of
from authz.decision.tokens import Tokens, verify_tokens
from authz.decision.unit_of_work import UnitOfWork
from authz.decision.values import CallerRefused, Check, Question, Receipt, Reply, Report
from authz.vocabulary.errors import NotPermitted, Unavailable
from authz.vocabulary.ids import is_id, new_decision_id, new_id
from authz.vocabulary.reasons import Decision, Denial, Effect, Reason

log = logging.getLogger("capgate.authz")


def decide_batch(engine: Engine, batch: Sequence[Question]) -> list[Reply]:
    """Gives a reply to each check and report, in order. It never raises: what is not committed is denied."""
    try:
        return retrying(lambda: _transact(engine, batch))
    except Unavailable as error:
        log.error("%d calls were refused. %s", len(batch), error)
    except Exception:
        # A fault of ours must deny only the call that met it. Nothing was committed, so each half can be tried alone.
        if half := len(batch) // 2:
            return decide_batch(engine, batch[:half]) + decide_batch(engine, batch[half:])
        log.exception("A call was refused, because authz failed on it.")
    cause = "The decision could not be recorded."
    return [Decision.unavailable(each.id, cause) if isinstance(each, Check) else Receipt(each.id) for each in batch]


def _transact(engine: Engine, batch: Sequence[Question]) -> list[Reply]:
    # 1. Verify. Parsing arguments and checking signatures can be slow, so both come before any lock.
    items = [read_attempt(each) if isinstance(each, Check) else each for each in batch]
    attempts = [each for each in items if isinstance(each, Attempt)]
    reports = [each for each in items if isinstance(each, Report)]
    tokens = verify_tokens(engine, attempts)
    claimed_ids = [attempt.call.claim for attempt in attempts if attempt.call.claim]

    with engine.transaction() as work:
        # 2. Lock all that these calls could spend. From here on, no other process can change it. The rows that say
        #    which locks to take are read without one, so step 3 reads them again and compares.
        work.load_decisions(report.id for report in reports)
        work.lock(locks.for_batch(work, tokens, claimed_ids, reports))

        # 3. Refresh. The policy, the keys and the revocations are read now, after the calls have arrived, so every
        #    revocation that had returned by then is seen. If they now need other locks, the batch starts again.
        #    The same statement reads what these calls could spend, and takes an audit chain for their records.
        work.refresh_and_load((each.id for each in batch), (token.scope.session for token in tokens.signed.values()))
        work.require_locks(locks.for_batch(work, tokens, claimed_ids, reports))
        work.load_remaining_state()

        replies = [_reply(engine, work, tokens, item) for item in items]
        engine.note_key_use(work, {token.kid for token in tokens.signed.values()})
    return replies


def _reply(engine: Engine, work: UnitOfWork, tokens: Tokens, item: Attempt | Report) -> Reply:
    try:
        work.check_caller(item.check.caller if isinstance(item, Attempt) else item.caller)
    except NotPermitted as error:
        return CallerRefused(str(error))
    return _answer(engine, work, tokens, item) if isinstance(item, Attempt) else record_outcome(work, item)


def _answer(engine: Engine, work: UnitOfWork, tokens: Tokens, attempt: Attempt) -> Decision:
    check = attempt.check
    origin = origin_of(work, tokens, attempt)
    lineage: Lineage = ()

    # 4. Deduplicate. A check that is sent again gets its stored answer, and spends nothing more. If two replicas
    #    still decided the same id, the log's unique index would fail the second commit.
    earlier = work.decisions.get(check.id)
    is_new = earlier is None and is_id(check.id)
    try:
        if earlier and _is_repeat(check, earlier):
            if earlier.effect is Effect.ALLOW:
                sessions.admit_repeat(work, tokens, attempt)  # A stored allow does not outlast a revocation.
            return answer_of(earlier, check.id)
        if not is_new:
            raise Denial(Reason.INVALID_ARGUMENTS, "The check's id is malformed, or was used for another call.")

        # 5. Admit. The token is current, and neither its session nor an ancestor is revoked or over.
        lineage = sessions.admit(work, tokens, attempt)

        # 6. Decide.
        verdict = _decide(work, lineage, attempt)
    except Denial as denial:
        verdict = refusal(denial)

    # 7. Apply. What the verdict spends of budgets and approvals takes effect here, under the locks of step 2.
    request = None
    if is_new and (verdict.changes_state or attempt.call.claim):
        claimed = sessions.claimed_request(work, attempt)
        stamp = Stamp(check.id, new_id("a", 6), origin.kid if origin else "", attempt.preview)
        changes = apply_verdict(verdict, lineage, claimed, stamp, work.now)
        work.apply(changes)
        if changes.opened:
            work.new_contents.append(contents_of(work, attempt, changes.opened.id, lineage))
        request = changes.opened or verdict.request

    # 8. Record. Every allow and every new request is recorded. Other answers are throttled, so that one session
    #    cannot fill the disk. What step 7 changed is kept either way.
    must_record = verdict.effect is Effect.ALLOW or verdict.ask
    if not must_record and not engine.throttle.admits(work, check.caller, origin.scope if origin else None, check.size):
        return Decision.unavailable(check.id, "This session has had too many refusals in a short time.")
    id = check.id if is_new else new_decision_id()  # A malformed or used id cannot go into the log.
    record = decision_record(work, attempt, id, origin, lineage, verdict, request)
    work.put_decision(record)
    return answer_of(record, check.id)


def _is_repeat(check: Check, earlier: DecisionRecord) -> bool:
    return earlier.request == check.digest and earlier.caller == check.caller.actor


def _decide(work: UnitOfWork, lineage: Lineage, attempt: Attempt) -> Verdict:
    try:
        return decide(work.authority.policy, lineage, attempt.call, work.state_of(lineage[0].session), work.now)
    except Exception as error:
        # `decide` changes nothing, so the batch can go on, and this denial can be recorded.
        log.exception("Deciding on %s failed.", attempt.check.id)
        raise Denial(Reason.POLICY_ERROR, "The call could not be decided.", detail=type(error).__name__) from None
