"""What a verdict changes. The service, `policy test` and `policy replay` all apply verdicts through this."""

from typing import Any

import msgspec

from authz.core.approvals import ApprovalRequest, ApprovalTerms
from authz.core.call import Lineage, Verdict
from authz.core.memory import Key
from authz.formats import ijson
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.reasons import Effect, Reason


class Stamp(msgspec.Struct, frozen=True):
    """What a request for approval notes of the check that opens or spends it."""

    decision_id: str
    request_id: str
    """The id to give a new request, if the verdict opens one."""
    kid: str = ""
    preview: str = ""


class Changes(msgspec.Struct, frozen=True):
    memory: dict[Key, Any]
    spends_value: bool
    opened: ApprovalRequest | None
    spent: ApprovalRequest | None
    voided: list[ApprovalRequest]


def apply_verdict(
    verdict: Verdict, lineage: Lineage, claimed: ApprovalRequest | None, stamp: Stamp, now: float
) -> Changes:
    """`claimed` is the approved deferred request that the call set out to run, if there is one."""
    opened = _new_request(verdict.ask, lineage, stamp, now) if verdict.ask else None
    spent, voided = None, []
    if verdict.request and verdict.effect is Effect.ALLOW:
        spent = verdict.request.become(ApprovalState.SPENT, now, decision=stamp.decision_id)
    elif verdict.void:
        stale, why = verdict.void
        voided.append(stale.voided(why, now))
    elif claimed and verdict.reason is not Reason.UNAVAILABLE:
        # Otherwise tool servers would go on claiming it until it expired.
        why = f"When it was about to run, it was denied ({verdict.reason}). {verdict.cause}"
        voided.append(claimed.voided(why, now))
    return Changes(verdict.changes, verdict.spends_value, opened, spent, voided)


def _new_request(ask: ApprovalTerms, lineage: Lineage, stamp: Stamp, now: float) -> ApprovalRequest:
    id, scope = stamp.request_id, lineage[0]
    digest = ijson.digest([id, scope.session, ask.call, ask.definition, ask.resource, stamp.preview])
    return ApprovalRequest(
        id=id, ask=ask, scope=scope, root=lineage[-1].session, kid=stamp.kid, created=now, digest=digest
    )
