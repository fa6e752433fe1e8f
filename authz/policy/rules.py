"""One grant, compiled. Every rule knows where it stands in the config, for the log and for errors."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from authz.formats.text import quoted
from authz.policy import model
from authz.policy.cel_syntax import path_of, reads
from authz.policy.checks import ValueCheck
from authz.policy.conditions import Condition
from authz.policy.constraints import maps_within
from authz.vocabulary.errors import Location, Problem

T = TypeVar("T")


class ArgumentRule(msgspec.Struct, frozen=True):
    """One map of constraints."""

    location: Location
    checks: tuple[ValueCheck, ...]
    required: bool
    asks: bool
    sources: tuple[tuple[model.SeenIn, Condition | None], ...]
    """Each `seen_in` within it, with its condition."""


class LimitRule(msgspec.Struct, frozen=True):
    location: Location
    limit: model.Limit
    counter: str
    """Its name in the store. It leaves out `max`, so that changing the cap keeps what was spent."""


class GrantRule(msgspec.Struct, frozen=True):
    location: Location
    name: str
    pattern: str
    written: model.Grant
    arguments: dict[str, tuple[ArgumentRule, ...]]
    when: Condition | None
    approval_when: Condition | None
    limits: tuple[LimitRule, ...]
    marks: tuple[tuple[str, Condition | None], ...]


class ForbidRule(msgspec.Struct, frozen=True):
    location: Location
    written: model.Forbid
    patterns: list[str]
    when: Condition | None


class Compiler:
    """Collects every problem, instead of stopping at the first. Its rules are sound only if it found none."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.reads_prompts = False
        self._named_limits: dict[str, LimitRule] = {}

    def grant(self, profile: str, pattern: str, grant: model.Grant) -> GrantRule:
        at = ("profiles", profile, "tools", pattern)
        return GrantRule(
            at,
            ".".join(at),
            pattern,
            grant,
            {name: self._argument((*at, "args", name), maps) for name, maps in (grant.args or {}).items()},
            self._condition((*at, "when"), grant.when),
            self._condition((*at, "approval", "when"), grant.approval.when if grant.approval else None),
            self.limits(at, f"{profile} {pattern}", grant.limits),
            tuple((mark.label, self._condition((*at, "marks", i), mark.when)) for i, mark in enumerate(grant.marks)),
        )

    def profile_condition(self, profile: str, source: str | None) -> Condition | None:
        """It is also asked when a session starts, where there is no call to look at."""
        at = ("profiles", profile, "when")
        if condition := self._condition(at, source):
            for path in map(path_of, reads(condition.tree)):
                if path[0] in ("args", "resource", "tool") or path[:2] == ("session", "labels"):
                    message = f"A profile's `when` cannot read {quoted('.'.join(path))}. Use a grant's `when` for that."
                    self.problems.append(Problem(at, message))
        return condition

    def forbid(self, index: int, rule: model.Forbid) -> ForbidRule:
        patterns = ["*/*"] if rule.tools is None else rule.tools
        return ForbidRule(("forbid", index), rule, patterns, self._condition(("forbid", index, "when"), rule.when))

    def limits(self, at: Location, owner: str, limits: list[model.Limit]) -> tuple[LimitRule, ...]:
        return tuple(self._limit((*at, "limits", index), owner, limit) for index, limit in enumerate(limits))

    def _limit(self, at: Location, owner: str, limit: model.Limit) -> LimitRule:
        if limit.name is None:
            return LimitRule(at, limit, f"limit {owner} {limit.sum or ''} {limit.window or ''}")
        rule = LimitRule(at, limit, f"named {'sum' if limit.sum else 'calls'} {limit.window or ''} {limit.name}")
        first = self._named_limits.setdefault(limit.name, rule)
        if (first.counter, first.limit.per) != (rule.counter, limit.per):
            message = (
                f"The limit {quoted(limit.name)} counts in another way at {'.'.join(map(str, first.location))}. "
                "Give both the same `per` and `window`, and a `sum` in both or in neither; or rename one."
            )
            self.problems.append(Problem(at, message))
        return rule

    def _argument(self, at: Location, maps: list[model.Constraint]) -> tuple[ArgumentRule, ...]:
        return tuple(self._constraint((*at, index) if len(maps) > 1 else at, each) for index, each in enumerate(maps))

    def _constraint(self, at: Location, constraint: model.Constraint) -> ArgumentRule:
        built = (self._attempt((*at, kind.name), constraint.check, kind) for kind in constraint.kinds)
        checks = tuple(check for check in built if check)
        maps = list(maps_within(at, constraint))
        self.reads_prompts |= any(each.typed for _, each in maps)
        sources = tuple(
            (each.seen_in, self._condition((*where, "seen_in", "when"), each.seen_in.when))
            for where, each in maps
            if each.seen_in
        )
        return ArgumentRule(
            at, checks, bool(checks) and not constraint.optional, constraint.otherwise == "ask", sources
        )

    def _condition(self, at: Location, source: str | None) -> Condition | None:
        return None if source is None else self._attempt(at, Condition, source, at)

    def _attempt(self, at: Location, build: Callable[..., T], *arguments: object) -> T | None:
        try:
            return build(*arguments)
        except ValueError as error:
            self.problems.append(Problem(at, str(error)))
            return None
