"""What conditions know of a session, and the one condition that needs nothing more: a profile's `when`."""

from datetime import UTC, datetime
from typing import Any

from authz.core.call import Lineage, TraceStep, rule_name
from authz.formats.text import quoted
from authz.policy.cel_cost import TooMuchWork
from authz.policy.cel_syntax import path_of, reads
from authz.policy.conditions import Condition, ConditionError
from authz.policy.policy import Policy
from authz.token.claims import Scope
from authz.vocabulary.reasons import Denial, Reason


def session_variable(policy: Policy, scope: Scope, now: float, name: str) -> Any:
    match name:
        case "principal":
            return {**policy.attributes_of(scope), "id": scope.principal}
        case "tickets":
            return list(scope.tickets)
        case "context":
            return {key: list(values) for key, values in scope.context.items()}
        case "session":
            started = datetime.fromtimestamp(scope.started, UTC)
            return {"id": scope.session, "profile": scope.profile, "issuer": scope.issuer, "started": started}
        case _:
            return datetime.fromtimestamp(now, UTC)


def check_may_act(policy: Policy, lineage: Lineage, now: float, trace: list[TraceStep] | None = None) -> None:
    """Raises a Denial unless the session and each of its ancestors meets the `when` of its profile."""
    for scope in lineage:
        if (profile := policy.profiles.get(scope.profile)) and profile.when:
            _check_when(policy, scope, profile.when, now, trace)


def _check_when(policy: Policy, scope: Scope, when: Condition, now: float, trace: list[TraceStep] | None) -> None:
    inputs, holds, detail = when.inputs(lambda name: session_variable(policy, scope, now, name)), False, ""
    try:
        holds = when.holds(inputs)
    except ConditionError as error:
        detail = str(error)  # Usually the person lacks the attribute, which is an ordinary "no".
    except TooMuchWork:
        detail = "The condition takes too much work for this token."
    if trace is not None:
        trace.append(TraceStep(when.location, "may_act", "pass" if holds else "fail", inputs))
    if not holds:
        cause = f"This session does not meet the condition of its profile, {quoted(scope.profile)}."
        if lacking := _lacking_attributes(when, inputs):
            cause += f" Its token has no {' and no '.join(lacking)}."
        raise Denial(Reason.CONDITION_FAILED, cause, rule_name(when.location), detail)


def _lacking_attributes(when: Condition, inputs: dict[str, Any]) -> list[str]:
    named = dict.fromkeys(path[:2] for path in map(path_of, reads(when.tree)) if path[0] == "principal")
    return [".".join(path) for path in named if len(path) == 2 and path[1] not in inputs.get("principal", {})]
