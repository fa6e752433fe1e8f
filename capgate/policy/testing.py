"""`policy test`: running cases in the simulator."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from authz.core.approvals import Approver, call_digest
from authz.core.call import Verdict
from authz.core.decide import refusal
from authz.core.provenance import seen_values, typed_values
from authz.formats import ijson
from authz.formats.fields import fingerprint
from authz.formats.text import quoted
from authz.policy.policy import Policy
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import CapgateError, Location, Problem, Refused, did_you_mean
from authz.vocabulary.reasons import Denial, Effect, Reason
from capgate.policy.cases import MAIN, Case, CaseFile, CaseStep
from capgate.policy.coverage import Coverage
from capgate.policy.simulator import Simulator
from capgate.policy.staging import Stage, with_attributes
from launcher.scope_request import ScopeRequest

_ACCIDENTS = (Reason.INVALID_ARGUMENTS, Reason.TOOL_CHANGED, Reason.POLICY_ERROR)
"""A mistake in the case itself also gives these reasons, so they do not satisfy a bare `expect: deny`."""


class CaseResult(NamedTuple):
    file: str
    line: int
    name: str
    failure: str
    """Empty if the case passed."""


def run_cases(file: CaseFile, policy: Policy, stage: Stage, coverage: Coverage) -> Iterator[CaseResult]:
    for index, case in enumerate(file.suite.cases):
        at, failure = _CaseRun(file, case, policy, stage, coverage).first_failure(("cases", index))
        yield CaseResult(file.name, file.locate(at)[1], case.name, failure)


class _CaseRun:
    """Runs one case, starting with no budget spent and nothing remembered."""

    def __init__(self, file: CaseFile, case: Case, policy: Policy, stage: Stage, coverage: Coverage) -> None:
        self._case, self._policy, self._stage, self._coverage = case, policy, stage, coverage
        self._grant = case.grant.over(file.suite.grant)
        self._simulator = Simulator()
        self._now = time.time() if case.time is None else case.time

    def first_failure(self, case_at: Location) -> Problem:
        """Its message is empty if every step went as expected."""
        at = case_at
        try:
            self._start(MAIN)
            for at, step in self._case.located_steps(case_at):
                self._start(step.session)
                for round in range(1, step.repeat + 1):
                    if failure := self._mismatch(step, self._take(step)):
                        return Problem(at, f"In round {round}: {failure}" if step.repeat > 1 else failure)
        except CapgateError as error:
            return Problem(at, str(error))
        return Problem(case_at, "")

    def _start(self, name: str) -> None:
        """A session starts at its first step."""
        if name in self._simulator.sessions:
            return
        own = self._case.sessions.get(name)
        written = self._grant if own is None else own if own.parent else own.over(self._grant)
        asked = ScopeRequest(written.profile, written.principal, written.tickets, written.tools, written.context)
        if own is None or own.parent is None:
            scope = self._stage.scope(self._policy, name, asked, written.issuer, self._now)
            self._simulator.admit(with_attributes(scope, written.attributes))
            return
        self._start(own.parent)
        parent = self._simulator.sessions[own.parent].scope
        scope = self._stage.scope(self._policy, name, asked.under(parent), parent.issuer, self._now)
        self._simulator.admit(replace(scope, attributes=parent.attributes), own.parent)

    def _take(self, step: CaseStep) -> Verdict:
        if step.call:
            return self._call(step, step.call)
        if step.turn is not None:
            return self._turn(step.session, step.turn, step.prompt)
        if step.wait is None:
            return self._answer(step)
        self._now += step.wait
        return Verdict(Effect.ALLOW, Reason.ALLOWED)

    def _call(self, step: CaseStep, tool: str) -> Verdict:
        simulator, call = self._simulator, self._stage.call(self._policy, tool, step.args, step.facts)
        # A deferred call that has been approved is carried out by a tool server, under a claim.
        for request in simulator.requests_of(step.session):
            is_due = request.ask.deferred and request.state_at(self._now) is ApprovalState.APPROVED
            if is_due and request.ask.call == call_digest(tool, call.arguments):
                call = replace(call, claim=request.id)
        judgement = simulator.situation(self._policy, step.session, call, self._now).judge()
        simulator.commit(judgement)
        self._coverage.note(judgement)
        simulator.see(step.session, tool, seen_values(ijson.dump(step.result), judgement.verdict.watched))
        return judgement.verdict

    def _turn(self, session: str, chosen: list[Any], prompt: str) -> Verdict:
        try:
            self._simulator.start_turn(self._policy, session, map(fingerprint, chosen), self._now, typed_values(prompt))
        except Denial as denial:
            self._coverage.note_budget(denial.rule)
            return refusal(denial)
        return Verdict(Effect.ALLOW, Reason.ALLOWED)

    def _answer(self, step: CaseStep) -> Verdict:
        if not (requests := self._simulator.requests_of(step.session)):
            raise Refused("This session has made no request. Put a call with `expect: pending` before this step.")
        id, approver = requests[-1].id, Approver(step.approve or step.reject or "", step.groups)
        try:
            if step.reject:
                self._simulator.reject(id, approver, self._now)
            else:
                self._simulator.approve(self._policy, id, approver, step.for_session, self._now)
        except Refused as refused:
            return Verdict(Effect.DENY, Reason.APPROVAL_REQUIRED, str(refused))
        return Verdict(Effect.ALLOW, Reason.ALLOWED)

    def _mismatch(self, step: CaseStep, verdict: Verdict) -> str:
        got = f"{verdict.effect} ({verdict.reason}){f' at {verdict.rule}' if verdict.rule else ''}."
        if would := verdict.would:
            got += f" If enforced: {would.effect} ({would.reason})."
        why = [got, verdict.cause, verdict.detail, *(verdict.ask.why if verdict.ask else ())]
        is_unknown = step.call is not None and step.call not in self._policy.definitions
        if step.call and is_unknown:
            advice = did_you_mean(step.call, self._policy.definitions) or " Check its name, or run `capgate pin`."
            why.append(f"{quoted(step.call)} is not a pinned tool.{advice}")
        elif verdict.reason is Reason.POLICY_ERROR and not step.facts:
            why.append("If the rule reads `resource`, give the call its `facts`.")
        told = " ".join(filter(None, why))

        has_rule = step.rule is None or f"{verdict.rule}.".startswith(f"{step.rule}.")
        if verdict.effect != step.expect or step.reason not in (None, verdict.reason) or not has_rule:
            wanted = step.expect + (f" ({step.reason})" if step.reason else "")
            return f"Expected {wanted}{f' at {step.rule}' if step.rule else ''}, but got {told}"
        if step.would and not (would and would.effect == step.would):
            return f"Expected a call that is observed, with `would: {step.would}`, but got {told}"
        if step.reason is None and (is_unknown or verdict.reason in _ACCIDENTS):
            return f"Denied, but perhaps by a slip: {told} If that is meant, add `reason: {verdict.reason}`."
        return ""
