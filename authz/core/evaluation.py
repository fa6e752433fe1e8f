"""The checks that `decide` runs. Each raises a Denial, notes a need for approval, or passes."""

import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from authz.core import budgets, reuse
from authz.core.approvals import ApprovalNeed, Requirement
from authz.core.call import Call, Lineage, TraceStep, rule_name
from authz.core.memory import LABELS, Key, Memory, exact, session_key, total
from authz.core.variables import session_variable
from authz.formats.fields import Steps, elements, values_at
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.policy import model
from authz.policy.cel_cost import TooMuchWork, Work
from authz.policy.checks import HOLDS, MISFIT, Setting, ValueCheck
from authz.policy.conditions import Condition, ConditionError
from authz.policy.placeholders import Lacking, Template
from authz.policy.policy import BoundGrant, NameTree, Policy, ToolRules
from authz.policy.readings import Readings
from authz.policy.rules import ArgumentRule, ForbidRule, GrantRule, LimitRule
from authz.policy.schema import PinnedDefinition
from authz.token.claims import Scope
from authz.vocabulary import limits
from authz.vocabulary.errors import Location
from authz.vocabulary.reasons import Denial, Reason

_OWN_PLACEHOLDER = re.compile(r"\{(?:ticket|principal|context\.[\w.-]+)\}")
"""Those that stand for what the session was given. A principal's attributes are not the agent's to learn."""


class Evaluation:
    def __init__(
        self,
        policy: Policy,
        lineage: Lineage,
        call: Call,
        memory: Memory,
        now: float,
        trace: list[TraceStep] | None,
        observed: Collection[str] = (),
    ) -> None:
        self.policy = policy
        self.lineage = lineage
        self.call = call
        self.memory = memory
        self.now = now
        self.trace = trace
        self.observed = observed
        """The profiles whose own rules stop nothing in this evaluation."""
        self.needs: list[ApprovalNeed] = []
        self.reused = ""
        """The approval for the session that has met a need, if one has."""
        self.costs: dict[Key, tuple[Decimal, int | None]] = {}
        """What the call spends if it is allowed, with each counter's window."""
        self.marks: list[str] = []
        self._recalled: dict[str, list[frozenset[str]]] = {}
        self._work = Work()

    @property
    def labels_key(self) -> Key:
        """The root holds them, so that they are shared along the delegation chain both ways."""
        return session_key(self.lineage[-1].session, LABELS)

    @property
    def _definition(self) -> PinnedDefinition:
        return self.policy.definitions[self.call.tool]

    @cached_property
    def _readings(self) -> Readings:
        return Readings(self._work)

    def note(self, location: Location, check: str, result: Literal["pass", "ask", "fail"], value: Any = None) -> None:
        if self.trace is not None:
            self.trace.append(TraceStep(location, check, result, value))

    def check_arguments(self, scope: Scope, grant: BoundGrant) -> None:
        arguments, files = self.call.arguments, self.call.files
        scope = self.policy.with_attributes(scope)
        if grant.named is not None and (name := _unnamed(arguments, grant.named)) is not None:
            cause = f"The argument {quoted(name)} is not allowed here."
            raise self._deny(Reason.ARGUMENT_NOT_ALLOWED, cause, (*grant.rule.location, "args"), "named", name)
        for argument in grant.arguments:
            name, steps = argument.name, argument.steps
            values = [arguments.get(name)] if len(steps) == 1 else values_at(arguments, steps)
            file = files if name in files.arguments else None
            setting = Setting(scope, file, argument.takes_numbers, self._remembers)
            for rule in argument.rules:
                self._check_argument(grant.rule, rule, name, values, setting)
            self._definition.check_kept(arguments, [steps])
            for rule in argument.optional_rules:
                self._check_defaults(grant.rule, rule, name, steps, setting)

    def check_forbid(self, scope: Scope, rule: ForbidRule) -> None:
        inputs = self._inputs(rule.when, scope)
        if self._may_be(True, rule.when, inputs):
            self.note(rule.location, "forbid", "fail", inputs)
            raise Denial(Reason.FORBIDDEN, "The policy forbids this call.", f"forbid.{rule.written.name}")
        self.note(rule.location, "forbid", "pass", inputs)

    def check_conditions(self, scope: Scope, grant: GrantRule) -> None:
        if grant.when:
            inputs = self._inputs(grant.when, scope)
            if self._may_be(False, grant.when, inputs):
                cause = "The call does not meet the condition of its grant."
                raise self._deny(Reason.CONDITION_FAILED, cause, grant.when.location, "when", inputs)
            self.note(grant.when.location, "when", "pass", inputs)
        if terms := grant.written.approval:
            at, when = (*grant.location, "approval"), grant.approval_when
            inputs = self._inputs(when, scope)
            if self._may_be(True, when, inputs):
                why = f"This condition holds: {when.source}" if when else "This tool always needs approval."
                binding = self._binding(scope, grant) if terms.reuse else ""
                if binding and (approval := reuse.approval_under(self.memory, scope.session, binding)):
                    self.reused = approval
                    self.note(at, "reuse", "pass", approval)
                else:
                    self._ask(scope, at, "approval", inputs, why, terms, binding)
            else:
                self.note(at, "approval", "pass", inputs)
        for label, when in grant.marks:
            if self._may_be(True, when, self._inputs(when, scope)):
                self.marks.append(label)

    def check_limit(self, scope: Scope, rules: ToolRules, rule: LimitRule) -> None:
        limit, at = rule.limit, rule.location
        if (key := budgets.limit_key(rule, scope, self.lineage[0])) is None:
            cause = _needs_one_value(limit.per, self.lineage[0] if limit.per == "ticket" else scope)
            if limit.per == "ticket":
                raise self._deny(Reason.TICKET_OUT_OF_SCOPE, cause, at, "one_ticket", list(self.lineage[0].tickets))
            raise self._deny(Reason.POLICY_ERROR, cause, at, "one_value", scope.context)
        after = total((self.memory.used(key, self.now), self._charge(key, rule)))
        if after <= exact(limit.max):
            self.note(at, "limit", "pass", str(after))
            return
        cause = f"This call would take {budgets.describe_limit(rule)} past its limit of {limit.max}."
        if limit.otherwise == "deny":
            raise self._deny(Reason.BUDGET_EXHAUSTED, cause, at, "limit", str(after))
        for grant in [each for each in rules.grants if each.rule.written.approval] or rules.grants:
            self._ask(scope, at, "limit", str(after), cause, grant.rule.written.approval)

    def observe(self, scope: Scope, rules: ToolRules) -> None:
        """Notes what the call spends and marks under an observed profile, whose rules cannot stop it."""
        for label, when in (mark for grant in rules.grants for mark in grant.rule.marks):
            try:
                is_marked = self._may_be(True, when, self._inputs(when, scope))
            except Denial:
                is_marked = True  # An enforced rule may read the label, so in doubt it is set.
            if is_marked:
                self.marks.append(label)
        for rule in rules.limits_on(self.call.arguments):
            if key := budgets.limit_key(rule, scope, self.lineage[0]):
                with suppress(Denial):  # What is no number cannot be added up.
                    self._charge(key, rule)

    def watches(self) -> list[str]:
        """What `seen_in` rules want remembered of this call's result."""
        counts: dict[str, bool] = {}
        for scope in self.lineage:
            for watch, when in self.policy.profiles[scope.profile].watched.get(self.call.tool, {}).items():
                counts[watch] = counts.get(watch, True) and self._result_counts(when, scope)
        return sorted(watch for watch in counts if counts[watch]) if counts else []

    def _binding(self, scope: Scope, grant: GrantRule) -> str:
        """Empty for an ancestor's grant, since an approval for the session never reaches beyond the session's own."""
        if scope.session != self.lineage[0].session:
            return ""
        return reuse.binding_of(self.policy, grant, self.call.tool, self.memory.get(self.labels_key))

    def _charge(self, key: Key, rule: LimitRule) -> Decimal:
        # The call spends once from a named counter. If its rules add up different arguments, the largest sum counts.
        cost = max(map(self._cost, [rule, *self._sharing(rule)] if rule.limit.name else [rule]))
        self.costs[key] = (cost, rule.limit.window)
        return cost

    def _sharing(self, rule: LimitRule) -> list[LimitRule]:
        granted = filter(None, (self.policy.rules_for(scope.profile, self.call.tool) for scope in self.lineage))
        return [
            each for rules in granted for each in rules.limits_on(self.call.arguments) if each.counter == rule.counter
        ]

    def _cost(self, rule: LimitRule) -> Decimal:
        if (name := rule.limit.sum) is None:
            return Decimal(1)
        amounts = list(elements(values_at(self.call.arguments, self._definition.steps_of(name))))
        if any(type(amount) not in (int, float) for amount in amounts):
            cause = f"The argument {quoted(name)} must be a number."
            raise self._deny(Reason.ARGUMENT_NOT_ALLOWED, cause, rule.location, "sum", amounts)
        return total(exact(amount) for amount in amounts if amount > 0)

    def _check_argument(
        self, grant: GrantRule, rule: ArgumentRule, name: str, values: list[Any], setting: Setting
    ) -> None:
        items = values
        if len(values) != 1 or values[0] is None or type(values[0]) is list:
            values, items = self._given(rule, name, values)
        for check in rule.checks:
            checked = values if check.kind.judges_lists else items
            failed = []
            for value in checked:
                try:
                    fit = check.fit(value, setting)
                except Lacking as lacking:
                    raise self._refuse(rule, check, str(lacking), "placeholder", value) from None
                if fit is HOLDS:
                    continue
                if fit is MISFIT or not rule.asks:
                    cause = f"The argument {quoted(name)} must {check.demand}.{self._hint(check, value, setting)}"
                    cause += _placeholders_in(check.demand, setting.scope)
                    raise self._refuse(rule, check, cause, check.name, value)
                failed.append(value)
            if failed:
                why = f"Without approval, the argument {quoted(name)} must {check.demand}."
                why += self._hint(check, failed[0], setting)
                at = (*rule.location, check.name)
                self._ask(setting.scope, at, check.name, failed[0], why, grant.written.approval)
            elif self.trace is not None:
                self.note(
                    (*rule.location, check.name), check.name, "pass", checked[0] if len(checked) == 1 else checked
                )

    def _check_defaults(self, grant: GrantRule, rule: ArgumentRule, name: str, steps: Steps, setting: Setting) -> None:
        """Where an optional argument is left out, the tool gets the default of its schema. So that is judged too."""
        found = self._definition.shape.defaults_within(self.call.arguments, steps)
        if defaults := list({id(each): each for each in found}.values()):
            try:
                self._check_argument(grant, rule, name, defaults, setting)
            except Denial as denial:
                cause = f"{denial.cause} Its default does not, so give it."
                raise Denial(denial.reason, cause, denial.rule, denial.detail) from None

    def _given(self, rule: ArgumentRule, name: str, values: list[Any]) -> tuple[list[Any], list[Any]]:
        """The values that are not null, and the same with each list spread into its elements."""
        items = list(elements(values))
        if len(items) > 1:
            _check_size(name, rule, items)
        if None in items and rule.required:
            cause = f"The argument {quoted(name)} must be given, and not null."
            raise self._deny(Reason.ARGUMENT_NOT_ALLOWED, cause, rule.location, "present", name)
        return [each for each in values if each is not None], [each for each in items if each is not None]

    def _hint(self, check: ValueCheck, value: Any, setting: Setting) -> str:
        """Of a path that the tool server refused, a hint would tell where it leads."""
        may_hint = type(value) in check.kind.types and not self.call.refusal
        return f" {check.hint(value, setting)}".rstrip() if check.hint and may_hint else ""

    def _refuse(self, rule: ArgumentRule, check: ValueCheck, cause: str, step: str, value: Any) -> Denial:
        return self._deny(check.kind.reason, cause, (*rule.location, check.name), step, value)

    def _remembers(self, fact: str, digest: str) -> bool:
        if fact not in self._recalled:
            sessions = (scope.session for scope in self.lineage)
            self._recalled[fact] = [each for session in sessions for each in self.memory.digests_of(session, fact)]
        return any(digest in digests for digests in self._recalled[fact])

    def _result_counts(self, when: Condition | None, scope: Scope) -> bool:
        """The call is allowed by now. A condition that fails only keeps its result from vouching for anything."""
        trace, self.trace = self.trace, None
        try:
            return not self._may_be(False, when, self._inputs(when, scope)) if when else True
        except Denial:
            return False
        finally:
            self.trace = trace

    def _inputs(self, condition: Condition | None, scope: Scope) -> dict[str, Any]:
        return condition.inputs(lambda name: self._variable(name, scope)) if condition else {}

    def _variable(self, name: str, scope: Scope) -> Any:
        match name:
            case "args":
                return self.call.arguments
            case "resource":
                return self.call.resource
            case "tool":
                return self.call.tool
            case "session":
                labels = self.memory.get(self.labels_key)
                return session_variable(self.policy, scope, self.now, name) | {"labels": labels}
            case _:
                return session_variable(self.policy, scope, self.now, name)

    def _may_be(self, answer: bool, condition: Condition | None, inputs: dict[str, Any]) -> bool:
        """Whether the condition gives this answer for the arguments as they were sent, or as a server may read them."""
        if condition is None:
            return answer
        self._definition.check_kept(self.call.arguments, condition.argument_paths)
        try:
            return self._holds(condition, inputs) is answer or self._once_converted(answer, condition, inputs)
        except TooMuchWork:
            cause = (
                "The rules for this tool cannot check so much at once. "
                "Send shorter lists or texts, numbers as numbers, and text without padding."
            )
            raise Denial(Reason.TOO_LARGE, cause, ".".join(map(str, condition.location))) from None

    def _once_converted(self, answer: bool, condition: Condition, inputs: dict[str, Any]) -> bool:
        def gives_answer(arguments: JsonObject) -> bool:
            try:
                return condition.holds(inputs | {"args": arguments}, self._work) is answer
            except ConditionError:
                return False  # The condition is written for the type that was sent, and has judged that.

        return self._readings.any_stopped(inputs.get("args", {}), self._definition.shape, condition, gives_answer)

    def _holds(self, condition: Condition, inputs: dict[str, Any]) -> bool:
        try:
            return condition.holds(inputs, self._work)
        except ConditionError as error:
            cause = "A rule for this tool could not be evaluated."
            raise self._deny(Reason.POLICY_ERROR, cause, condition.location, "error", inputs, str(error)) from None

    def _ask(
        self,
        scope: Scope,
        at: Location,
        check: str,
        value: Any,
        why: str,
        terms: model.Approval | None,
        binding: str = "",
    ) -> None:
        terms = terms or model.Approval()
        try:
            requirement = Requirement.of(terms, self.policy.with_attributes(scope))
        except Lacking as lacking:
            cause = f"This call needs approval, and its approvers cannot be named. {lacking}"
            raise self._deny(Reason.POLICY_ERROR, cause, at, "approvers", terms.approvers) from None
        self.note(at, check, "ask", value)
        self.needs.append(ApprovalNeed(rule_name(at), why, terms, requirement, binding))

    def _deny(self, reason: Reason, cause: str, at: Location, check: str, value: Any, detail: str = "") -> Denial:
        self.note(at, check, "fail", value)
        return Denial(reason, cause, rule_name(at), detail)


def _needs_one_value(per: str, scope: Scope) -> str:
    if per == "ticket":
        what, count = "ticket", len(scope.tickets)
    else:
        key = per.removeprefix("context.")
        what, count = f"value for the context key {quoted(key)}", len(scope.context.get(key, ()))
    return f"This tool has a limit per {per}, so the session needs exactly one {what}. It has {count or 'none'}."


def _placeholders_in(demand: str, scope: Scope) -> str:
    """A sentence for each placeholder that the demand shows, with what it stands for."""
    sentences = []
    for placeholder in dict.fromkeys(_OWN_PLACEHOLDER.findall(demand)):
        with suppress(Lacking, ValueError):
            values = Template(placeholder).values(scope)
            sentences.append(f" Here {placeholder} is {quoted(values[0] if len(values) == 1 else values)}.")
    return "".join(sentences)


def _check_size(name: str, rule: ArgumentRule, items: list[Any]) -> None:
    """Decisions share a transaction, so none may take long."""
    is_slow = any(check.kind.is_slow for check in rule.checks)
    characters = sum(len(item) for item in items if type(item) is str) if is_slow else 0
    if len(items) > limits.CHECKED_ITEMS or characters > limits.CHECKED_LIST_CHARACTERS:
        raise Denial(Reason.TOO_LARGE, f"The argument {quoted(name)} has too many elements, or too much text in them.")


def _unnamed(value: Any, named: NameTree) -> str | None:
    """The first argument that the grant does not name. Below a name with no nested names, anything passes."""
    for item in elements(value) if type(value) is list else (value,):
        for name in item if type(item) is dict else ():
            if (below := named.get(name)) is None:
                return str(name)
            if below and (inner := _unnamed(item[name], below)) is not None:
                return f"{name}.{inner}"
    return None
