"""The decision. What is allowed is the live policy ∩ the token ∩ every ancestor's scope."""

from authz.core import budgets
from authz.core.approvals import ApprovalRequest, ApprovalTerms
from authz.core.call import Call, Lineage, State, TraceStep, Verdict, Would, rule_name
from authz.core.evaluation import Evaluation
from authz.core.memory import Memory
from authz.core.variables import check_may_act
from authz.policy.policy import Policy, ToolRules
from authz.token.claims import Scope
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.reasons import Denial, Effect, Reason


def decide(
    policy: Policy, lineage: Lineage, call: Call, state: State, now: float, trace: list[TraceStep] | None = None
) -> Verdict:
    """Decides on a call from a session in good standing. Appends each check to `trace`, if there is one."""
    enforced = _verdict(Evaluation(policy, lineage, call, Memory(state.memory), now, trace), state)
    if enforced.effect is Effect.ALLOW or not (observed := _observed_profiles(policy, lineage, call)):
        return enforced

    # Under `mode: observe`, the call is decided again without those profiles' own rules. That verdict takes effect.
    again = Evaluation(policy, lineage, call, Memory(state.memory), now, None if trace is None else [], observed)
    verdict = _verdict(again, state)
    if verdict.effect is Effect.ALLOW:
        verdict.would, verdict.rule, verdict.cause = (
            Would(enforced.effect, enforced.reason),
            enforced.rule,
            enforced.cause,
        )
        if verdict.reason is Reason.ALLOWED:
            verdict.reason = Reason.OBSERVED
    elif trace is not None:
        trace[:] = again.trace or ()
    return verdict


def refusal(denial: Denial) -> Verdict:
    return Verdict(Effect.DENY, denial.reason, denial.cause, denial.rule, denial.detail)


def check_issuers(policy: Policy, lineage: Lineage) -> None:
    for scope in lineage:
        if not policy.may_sign(scope.issuer, scope.profile):
            cause = "The token is not valid: its issuer may not sign for its profile."
            raise Denial(Reason.TOKEN_INVALID, cause, "issuers")


def is_granted(policy: Policy, lineage: Lineage, tool: str) -> bool:
    return all(tool in scope.tools and policy.grants(scope.profile, tool) for scope in lineage)


def is_offered(policy: Policy, lineage: Lineage, tool: str) -> bool:
    return all(tool in scope.tools and policy.offers(scope.profile, tool) for scope in lineage)


def _observed_profiles(policy: Policy, lineage: Lineage, call: Call) -> set[str]:
    """A tool that itself demands a deferred approval is enforced under every profile."""
    if (definition := policy.definitions.get(call.tool)) and definition.deferred_only:
        return set()
    return {scope.profile for scope in lineage} & policy.observing


def _verdict(evaluation: Evaluation, state: State) -> Verdict:
    try:
        verdict = _decide(evaluation, state)
    except Denial as denial:
        verdict, trace = refusal(denial), evaluation.trace
        if trace is not None and not (trace and trace[-1].result == "fail"):
            evaluation.note(tuple(denial.rule.split(".")) if denial.rule else (), denial.reason, "fail", denial.cause)
    verdict.changes = evaluation.memory.changes
    return verdict


def _decide(evaluation: Evaluation, state: State) -> Verdict:
    policy, lineage, call, now = evaluation.policy, evaluation.lineage, evaluation.call, evaluation.now

    # a. The issuer may sign for this profile, and the principal may act under it.
    check_issuers(policy, lineage)
    check_may_act(policy, lineage, now, evaluation.trace)

    # b. Every attempt counts as a call. A claim or a resume was counted when it was first asked.
    if not call.claim:
        resumes = call.resume and any(request.id == call.resume for request in state.requests)
        budgets.spend(policy, lineage, evaluation.memory, () if resumes else budgets.CALL, now, evaluation.observed)
        evaluation.note((), "budget", "pass")

    # c. The tool is granted, and is the one that was pinned.
    granted = _rules(evaluation)
    own = granted[0][1]
    granted_at = own.grants[0].rule.location if own.grants else ("profiles", lineage[0].profile, "other_tools")
    evaluation.note(granted_at, "granted", "pass", call.tool)

    # d. The arguments fit its schema. A path that the tool server refused is reported only after step e.
    if call.refusal and call.refusal.reason is not Reason.ARGUMENT_NOT_ALLOWED:
        raise call.refusal
    own.definition.check(call.arguments, own.other_args)
    evaluation.note((), "schema", "pass")

    # e. They meet every grant. This comes before anything that depends on the resource or the disk,
    #    whose answer would tell the agent what exists outside its grant.
    for scope, rules in granted:
        if scope.profile not in evaluation.observed:
            for grant in rules.grants:
                evaluation.check_arguments(scope, grant)
    if call.refusal:
        raise call.refusal

    # f. Nothing forbids the call, its conditions hold, and it is within its limits.
    for scope, rules in granted:
        for forbid in rules.forbids:
            evaluation.check_forbid(scope, forbid)
        if scope.profile in evaluation.observed:
            evaluation.observe(scope, rules)
            continue
        for grant in rules.grants:
            evaluation.check_conditions(scope, grant.rule)
        for limit in rules.limits_on(call.arguments):
            evaluation.check_limit(scope, rules, limit)

    # g. Nothing denied it. If a rule asked for approval, there must be one for this very call. Even where an
    #    approval for the session covers the call, an earlier request for it is spent or voided.
    if evaluation.needs or evaluation.reused or call.claim or call.resume:
        ask = ApprovalTerms.of(call.tool, call.arguments, own.definition.digest, call.resource, evaluation.needs)
        verdict = _settle(evaluation, ask, state)
    else:
        verdict = Verdict(Effect.ALLOW, Reason.ALLOWED)
    verdict.rule = evaluation.needs[0].rule if evaluation.needs else rule_name(granted_at)

    # h. Only an allowed call counts against `limits`, and gives the session its labels.
    if verdict.effect is Effect.ALLOW:
        _take_effect(evaluation, verdict)
    return verdict


def _rules(evaluation: Evaluation) -> list[tuple[Scope, ToolRules]]:
    policy, lineage, call = evaluation.policy, evaluation.lineage, evaluation.call
    found = []
    for scope in lineage:
        rules_for = policy.observed_rules_for if scope.profile in evaluation.observed else policy.rules_for
        if call.tool in scope.tools and (rules := rules_for(scope.profile, call.tool)):
            found.append((scope, rules))
        elif is_granted(policy, lineage, call.tool):
            raise Denial(Reason.TOOL_CHANGED, "This tool's definition is not pinned.")
        else:
            raise Denial(Reason.TOOL_NOT_GRANTED, "This session has no such tool.")
    if call.definition_digest and call.definition_digest != found[0][1].definition.digest:
        raise Denial(Reason.TOOL_CHANGED, "This tool's definition has changed since it was pinned.")
    return found


def _settle(evaluation: Evaluation, ask: ApprovalTerms, state: State) -> Verdict:
    call, now = evaluation.call, evaluation.now
    earlier = next((each for each in state.requests if each.ask.call == ask.call and now < each.expires), None)
    if call.claim and not (earlier and earlier.id == call.claim and earlier.state is ApprovalState.APPROVED):
        raise Denial(Reason.APPROVAL_REQUIRED, "No approved request matches this call.")
    if earlier is None and call.resume:
        raise Denial(Reason.APPROVAL_REQUIRED, "The request that this call waited for is no longer open.")
    if earlier is None:
        return _ask_anew(evaluation, ask, state, None)
    if earlier.state is ApprovalState.REJECTED:
        cause = f"A person rejected request {earlier.id}" + (f": {earlier.reason}" if earlier.reason else ".")
        return Verdict(Effect.DENY, Reason.APPROVAL_REJECTED, cause, request=earlier)
    if why := earlier.why_stale(ask):
        if call.claim:
            return Verdict(Effect.DENY, Reason.APPROVAL_REQUIRED, why, void=(earlier, why))
        return _ask_anew(evaluation, ask, state, (earlier, why))
    if earlier.state is ApprovalState.APPROVED and (
        not earlier.ask.deferred or earlier.id in (call.claim, call.resume)
    ):
        return Verdict(Effect.ALLOW, Reason.APPROVED, request=earlier)
    if earlier.state is ApprovalState.PENDING and evaluation.reused and not evaluation.needs:
        why = f"The call ran under {evaluation.reused}, which is approved for the session."
        return _ask_anew(evaluation, ask, state, (earlier, why))
    return Verdict(Effect.PENDING, Reason.APPROVAL_REQUIRED, request=earlier)


def _ask_anew(
    evaluation: Evaluation, ask: ApprovalTerms, state: State, void: tuple[ApprovalRequest, str] | None
) -> Verdict:
    if not evaluation.needs:
        reason = Reason.APPROVED if evaluation.reused else Reason.ALLOWED
        return Verdict(Effect.ALLOW, reason, void=void)
    if not void and sum(each.is_open(evaluation.now) for each in state.requests) >= limits.OPEN_APPROVALS_PER_SESSION:
        cause = f"This session has {limits.OPEN_APPROVALS_PER_SESSION} requests for approval open, which is the limit."
        raise Denial(Reason.BUDGET_EXHAUSTED, cause)
    cause = f"The earlier request {void[0].id} is void. {void[1]}" if void else ""
    return Verdict(Effect.PENDING, Reason.APPROVAL_REQUIRED, cause, ask=ask, void=void)


def _take_effect(evaluation: Evaluation, verdict: Verdict) -> None:
    for key, (cost, window) in evaluation.costs.items():
        evaluation.memory.spend(key, cost, evaluation.now, window)
        verdict.spends_value = True
    verdict.watched, verdict.reused = evaluation.watches(), evaluation.reused
    if evaluation.marks:
        evaluation.memory.add(evaluation.labels_key, evaluation.marks)
