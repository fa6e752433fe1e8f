"""A policy with its pinned definitions, ready to decide on."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec
from pydantic import ValidationError

from authz.config.model import problems_of
from authz.formats.fields import Steps
from authz.formats.ijson import JsonObject
from authz.formats.tools import INSTRUCTIONS, Pins, is_reserved
from authz.policy import model
from authz.policy.conditions import Condition
from authz.policy.globs import matches_tool
from authz.policy.rules import ArgumentRule, Compiler, ForbidRule, GrantRule, LimitRule
from authz.policy.schema import PinnedDefinition
from authz.token.claims import Scope
from authz.vocabulary.errors import Location, Problem

NameTree = dict[str, "NameTree"]


class UnsoundPolicy(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)


class BoundArgument(msgspec.Struct, frozen=True):
    """An argument that a grant constrains, for one pinned tool."""

    name: str
    steps: Steps
    rules: tuple[ArgumentRule, ...]
    optional_rules: tuple[ArgumentRule, ...]
    """Those of `rules` that let it be left out."""
    takes_numbers: bool


class BoundGrant(msgspec.Struct, frozen=True):
    """A grant, for one pinned tool."""

    rule: GrantRule
    arguments: tuple[BoundArgument, ...]
    named: NameTree | None
    """The arguments that it lets through, or None for all."""


class ToolRules(msgspec.Struct, frozen=True):
    """All that one profile, and `forbid`, say about one pinned tool."""

    definition: PinnedDefinition
    grants: tuple[BoundGrant, ...]
    forbids: tuple[ForbidRule, ...]
    limits: tuple[LimitRule, ...]
    only_if_given: dict[Location, str]
    """The profile's sums of an argument that this tool does not declare, but would take."""
    other_args: bool
    """Whether a grant lets through arguments that it does not name."""

    def limits_on(self, arguments: JsonObject) -> Sequence[LimitRule]:
        if not self.only_if_given:
            return self.limits
        absent = {at for at, name in self.only_if_given.items() if name not in arguments}
        return [rule for rule in self.limits if rule.location not in absent]


class CompiledProfile:
    def __init__(self, name: str, written: model.Profile, compiler: Compiler, pins: Pins) -> None:
        self._pins = pins
        self.when = compiler.profile_condition(name, written.when)
        self.observes = written.mode == "observe"
        self.observes_other_tools = written.other_tools is not None
        self.stated_ttl = written.ttl if "ttl" in written.model_fields_set else None
        self.budget = written.budget
        self.caps = {name: cap for name, cap in written.budget if cap is not None}
        """The keys of its `budget` that are set."""
        self.grants = [compiler.grant(name, pattern, grant) for pattern, grant in written.tools.items()]
        self.limits = compiler.limits(("profiles", name), name, written.limits)
        self.all_limits = [*self.limits, *(limit for grant in self.grants for limit in grant.limits)]
        self.shared_scopes = {rule.limit.per for rule in self.all_limits} - {"session"}
        self.watched: dict[str, dict[str, Condition | None]] = {}
        """By tool, what a `seen_in` watches in its results, and the condition for a call's result to count."""
        for rule in (rule for grant in self.grants for rules in grant.arguments.values() for rule in rules):
            for source, when in rule.sources:
                self.watched.setdefault(source.tool, {})[source.watch] = when

    def grants_for(self, tool: str) -> list[GrantRule]:
        """Resources and prompts are granted only by their full name, so that no glob gains them unnoticed."""
        server, _, name = tool.partition("/")
        if is_reserved(name, self._pins.get(server, {}).get(name)):
            return [grant for grant in self.grants if grant.pattern == tool and name != INSTRUCTIONS]
        return [
            grant
            for grant in self.grants
            if grant.pattern == tool or ("*" in grant.pattern and matches_tool(grant.pattern, tool))
        ]


class Policy:
    """Raises UnsoundPolicy, with every problem that it can find at once."""

    def __init__(self, sections: Any, pins: Pins, version: int = 0) -> None:
        self.version = version
        self.sections = sections
        self.pins = pins
        try:
            self.written = model.PolicyDocument.model_validate(sections)
        except ValidationError as error:
            raise UnsoundPolicy(problems_of(error)) from None
        self.definitions = {
            f"{server}/{tool}": PinnedDefinition(f"{server}/{tool}", pinned)
            for server, tools in pins.items()
            for tool, pinned in tools.items()
        }
        compiler = Compiler()
        self.profiles = {
            name: CompiledProfile(name, written, compiler, pins) for name, written in self.written.profiles.items()
        }
        self.forbids = [compiler.forbid(index, rule) for index, rule in enumerate(self.written.forbid)]
        self.reads_prompts = compiler.reads_prompts
        """Whether some rule has `typed`. If none has, nothing is kept of a prompt."""
        if compiler.problems:
            raise UnsoundPolicy(compiler.problems)
        self.observing = frozenset(name for name, profile in self.profiles.items() if profile.observes)
        self._rules: dict[tuple[str, str], ToolRules] = {}

    def enforced(self) -> "Policy":
        """The same policy with no profile under `mode: observe`."""
        profiles = {
            name: {key: value for key, value in written.items() if key not in ("mode", "other_tools")}
            for name, written in self.sections.get("profiles", {}).items()
        }
        return Policy(self.sections | {"profiles": profiles}, self.pins, self.version)

    def rules_for(self, profile: str, tool: str) -> ToolRules | None:
        """None unless the tool is both granted and pinned."""
        if rules := self._rules.get((profile, tool)):
            return rules
        definition, owner = self.definitions.get(tool), self.profiles.get(profile)
        if definition is None or owner is None or not (grants := owner.grants_for(tool)):
            return None
        rules = self._rules[profile, tool] = self._gather(owner, definition, grants)
        return rules

    def observed_rules_for(self, profile: str, tool: str) -> ToolRules | None:
        """Like `rules_for`, but a tool that runs under `other_tools` has rules too, with no grant among them."""
        if self._is_other_tool(profile, tool):
            return self._gather(self.profiles[profile], self.definitions[tool], [])
        return self.rules_for(profile, tool)

    def _gather(self, owner: CompiledProfile, definition: PinnedDefinition, grants: list[GrantRule]) -> ToolRules:
        tool = definition.name
        forbids = (rule for rule in self.forbids if any(matches_tool(p, tool) for p in rule.patterns))
        # A profile's sum covers the tools that have that argument.
        sums = {rule.location: definition.steps_of(rule.limit.sum)[0] for rule in owner.limits if rule.limit.sum}
        undeclared = {at: name for at, name in sums.items() if name not in definition.shape.fields}
        limits = [rule for rule in owner.limits if rule.location not in undeclared or definition.shape.is_open]
        limits += [rule for grant in grants for rule in grant.limits]
        bound = tuple(_bind(grant, definition) for grant in grants)
        other_args = any(grant.written.other_args for grant in grants)
        return ToolRules(definition, bound, tuple(forbids), tuple(limits), undeclared, other_args)

    def grants(self, profile: str, tool: str) -> bool:
        """Pinned or not."""
        return (profile, tool) in self._rules or (
            profile in self.profiles and bool(self.profiles[profile].grants_for(tool))
        )

    def offers(self, profile: str, tool: str) -> bool:
        """Whether a session of this profile gets the tool: by a grant, or under `other_tools`."""
        return self.grants(profile, tool) or self._is_other_tool(profile, tool)

    def _is_other_tool(self, profile: str, tool: str) -> bool:
        definition = self.definitions.get(tool)
        if definition is None or profile not in self.observing or not self.profiles[profile].observes_other_tools:
            return False
        return not (definition.is_reserved or definition.deferred_only or self.grants(profile, tool))

    def tools_of(self, profile: str) -> list[str]:
        """The tools that it names, and the pinned ones that its globs or `other_tools` match."""
        named = (grant.pattern for grant in self.profiles[profile].grants if "*" not in grant.pattern)
        return sorted({tool for tool in (*named, *self.definitions) if self.offers(profile, tool)})

    def attributes_of(self, scope: Scope) -> dict[str, Any]:
        """The principal's attributes. What `principals:` says wins over what the token says."""
        signed = {name: list(value) if type(value) is tuple else value for name, value in scope.attributes.items()}
        return signed | self.written.principals.get(scope.principal, {})

    def with_attributes(self, scope: Scope) -> Scope:
        """The scope that placeholders are filled from."""
        if scope.principal not in self.written.principals:
            return scope
        return msgspec.structs.replace(scope, attributes=self.attributes_of(scope))

    def caps_of(self, profile: str) -> dict[str, int]:
        return self.profiles[profile].caps if profile in self.profiles else {}

    def may_sign(self, issuer: str, profile: str) -> bool:
        issuers = self.written.issuers
        return issuers is None or (issuer in issuers and profile in issuers[issuer].profiles)

    def redacted(self, tool: str, profiles: Iterable[str]) -> list[str]:
        if not self._redacting:
            return []
        return [
            name
            for profile in profiles
            for grant in self._redacting.get(profile, ())
            if matches_tool(grant.pattern, tool)
            for name in grant.written.redact
        ]

    @cached_property
    def _redacting(self) -> dict[str, list[GrantRule]]:
        found = {name: [g for g in profile.grants if g.written.redact] for name, profile in self.profiles.items()}
        return {name: grants for name, grants in found.items() if grants}


def _bind(grant: GrantRule, definition: PinnedDefinition) -> BoundGrant:
    arguments: list[BoundArgument] = []
    named: NameTree = {}
    for name, rules in grant.arguments.items():
        node, steps = named, definition.steps_of(name)
        for step in steps:
            node = node.setdefault(step, {})
        if constraining := tuple(rule for rule in rules if rule.checks):
            optional = tuple(rule for rule in constraining if not rule.required)
            arguments.append(BoundArgument(name, steps, constraining, optional, definition.takes_numbers(steps)))
    takes_any = grant.written.args is None or grant.written.other_args
    return BoundGrant(grant, tuple(arguments), None if takes_any else named)
