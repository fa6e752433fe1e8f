"""The rules that read something that the log does not hold."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from authz.audit.records import DecisionRecord
from authz.formats.values import value_at
from authz.policy.conditions import Condition
from authz.policy.constraints import maps_within
from authz.policy.model import SeenIn
from authz.policy.policy import Policy, ToolRules
from authz.policy.rules import GrantRule
from authz.vocabulary.errors import Location
from authz.vocabulary.reasons import Effect, Reason
from capgate.policy.edits import without_rules

REDACTED = "a rule reads a value that the log holds only as a digest"
NO_FACTS = "a rule reads facts that were never looked up, as the tool was not granted"
NO_RESULT = "a rule reads a result that was not recorded"
NO_PROMPT = "a rule reads what the user typed, which was not recorded"

Power = Literal["denies", "asks", "remembers"]


class Gaps(NamedTuple):
    """What is not known of one call."""

    redacted: Sequence[str]
    """Arguments, as `a.b`. `*` is all of them."""
    facts: bool
    result: Callable[[SeenIn], bool]
    prompts: bool


class Doubt(NamedTuple):
    location: Location
    why: str
    power: Power

    def is_settled_by(self, record: DecisionRecord, recorded: Policy, policy: Policy) -> bool:
        """Whether the record shows that this very rule let the value pass."""
        passed = {"denies": record.effect is not Effect.DENY, "asks": record.reason is Reason.ALLOWED}.get(self.power)
        passed = passed and not record.would  # An observed call ran whatever the rules said.
        is_same = value_at(recorded.sections, self.location) == value_at(policy.sections, self.location)
        return self.why == REDACTED and bool(passed) and is_same


def rules_in_doubt(rules: ToolRules, gaps: Gaps) -> Iterator[Doubt]:
    for forbid in rules.forbids:
        yield from _condition(forbid.location, forbid.when, "denies", gaps)
    for grant in (bound.rule for bound in rules.grants):
        yield from _arguments(grant, gaps)
        yield from _condition((*grant.location, "when"), grant.when, "denies", gaps)
        yield from _condition((*grant.location, "approval"), grant.approval_when, "asks", gaps)
        for index, (_, when) in enumerate(grant.marks):
            yield from _condition((*grant.location, "marks", index), when, "remembers", gaps)
    for rule in rules.limits:
        if rule.limit.sum and overlaps(rule.limit.sum, gaps.redacted):
            yield Doubt(rule.location, REDACTED, "remembers")


def without_doubts(policy: Policy, tool: str, locations: Sequence[Location], takes_digests: bool) -> Policy:
    """The policy for one tool, as if those rules held."""
    server, _, name = tool.partition("/")
    definition = policy.definitions[tool]
    any_values = {"inputSchema": {"properties": dict.fromkeys(definition.shape.fields, True)}}
    pinned = definition.pinned | any_values if takes_digests else definition.pinned
    return Policy(without_rules(policy.sections, locations), {server: {name: pinned}}, policy.version)


def _arguments(grant: GrantRule, gaps: Gaps) -> Iterator[Doubt]:
    def power(*names: str) -> Power:
        return "asks" if any(rule.asks for name in names for rule in grant.arguments[name]) else "denies"

    at, written = (*grant.location, "args"), grant.written.args
    if written is None:
        return
    # A digest does not show which fields it stands for, so we cannot tell whether the grant names them.
    if any(each == "*" or any(name.startswith(f"{each}.") for name in written) for each in gaps.redacted):
        yield Doubt(at, REDACTED, power(*written))
        return
    for name, maps in written.items():
        within = [inner for each in maps for _, inner in maps_within((), each)]
        if overlaps(name, gaps.redacted) and any(rule.checks for rule in grant.arguments[name]):
            yield Doubt((*at, name), REDACTED, power(name))
        elif any(each.seen_in and gaps.result(each.seen_in) for each in within):
            yield Doubt((*at, name), NO_RESULT, power(name))
        elif gaps.prompts and any(each.typed for each in within):
            yield Doubt((*at, name), NO_PROMPT, power(name))


def _condition(at: Location, condition: Condition | None, power: Power, gaps: Gaps) -> Iterator[Doubt]:
    if condition is None:
        return
    reads = condition.arguments
    if gaps.facts and "resource" in condition.variables:
        yield Doubt(at, NO_FACTS, power)
    elif gaps.redacted and (reads is None or any(overlaps(name, gaps.redacted) for name in reads)):
        yield Doubt(at, REDACTED, power)


def overlaps(name: str, redacted: Sequence[str]) -> bool:
    return any(each == "*" or f"{name}.".startswith(f"{each}.") or each.startswith(f"{name}.") for each in redacted)
