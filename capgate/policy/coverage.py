"""Which grants and rules the cases have put to work."""

from collections.abc import Iterator

from authz.core.call import rule_name
from authz.policy.policy import Policy
from authz.vocabulary.errors import Location, Problem
from authz.vocabulary.reasons import Effect
from capgate.policy.simulator import Judgement

_BUDGETS = ("calls", "calls_per_turn", "turns", "duration")
"""The other budgets count requests to a model, which a case does not make."""
_GRANT, _RULE = "No case gets through this grant.", "No case is stopped by this rule."


class Coverage:
    """A grant is covered by a call that it lets through. A rule is covered by one that it denies or asks about."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.uncovered = {rule_name(item.location): item for item in _items(policy)}
        self.total = len(self.uncovered)

    def note(self, judgement: Judgement) -> None:
        situation, verdict, trace = judgement
        for step in trace:
            if step.result != "pass" and step.check != "error":
                self._stopped_at(step.location)
        if verdict.effect is Effect.DENY:
            self.note_budget(verdict.rule)
            return
        for scope in situation.lineage:
            for grant in self._policy.profiles[scope.profile].grants_for(situation.call.tool):
                self.uncovered.pop(rule_name(grant.location), None)

    def note_budget(self, rule: str) -> None:
        if rule.rpartition(".")[0].endswith(".budget"):
            self.uncovered.pop(rule, None)

    def _stopped_at(self, location: Location) -> None:
        for name in (rule_name(location[:length]) for length in range(1, len(location) + 1)):
            if name in self.uncovered and self.uncovered[name].message == _RULE:
                del self.uncovered[name]


def _items(policy: Policy) -> Iterator[Problem]:
    rules = [rule.location for rule in policy.forbids]
    for name, profile in policy.profiles.items():
        rules += [("profiles", name, "budget", key) for key in _BUDGETS if getattr(profile.budget, key) is not None]
        rules += [profile.when.location] if profile.when else []
        rules += [limit.location for limit in profile.all_limits]
        for grant in profile.grants:
            yield Problem(grant.location, _GRANT)
            rules += [rule.location for each in grant.arguments.values() for rule in each if rule.checks]
            rules += [(*grant.location, key) for key in ("when", "approval") if getattr(grant.written, key)]
    yield from (Problem(location, _RULE) for location in rules)
