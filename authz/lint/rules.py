"""Rules that compile but cannot work: they name a tool, an argument, a field or a profile that does not exist."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from authz.formats.schemas import schema_fault
from authz.formats.text import quoted
from authz.formats.tools import INSTRUCTIONS, is_about_a_remote_store, server_of
from authz.lint import shapes
from authz.lint.arguments import constraints_under, grant_faults, redact_faults, sum_faults
from authz.lint.conditions import attribute_names, check_condition
from authz.lint.file_paths import relative_in_condition, relative_in_constraint
from authz.lint.findings import Finding, across, error, warning
from authz.lint.hazards import find_hazards
from authz.lint.misleading import doubtful_placeholders, misleading_constraints
from authz.policy import model
from authz.policy.conditions import Condition
from authz.policy.constraints import maps_within
from authz.policy.globs import matches_tool
from authz.policy.policy import CompiledProfile, Policy
from authz.policy.rules import ForbidRule, GrantRule
from authz.policy.schema import PinnedDefinition
from authz.policy.shape import Shape
from authz.vocabulary.errors import Location, did_you_mean

_PATH_LIKE = re.compile(r"(^|[._-])(file_?name|(file_?)?path|file|dir|directory|folder|cwd)s?$")
_PATH_LIKE_AMONG_FILES = ("source", "destination", "src", "dst", "dest")


class ServerFacts(NamedTuple):
    """What the lint needs to know of one entry under `servers`."""

    builtin: bool
    remote: bool
    path_arguments: list[str]


class RuleCheck:
    """`configured` are the names under `servers`, and `servers` those of them whose settings are sound.

    `signed` are the attributes that tokens may carry, or None if the config cannot tell.
    """

    def __init__(
        self,
        policy: Policy,
        servers: Mapping[str, ServerFacts],
        configured: Collection[str],
        signed: Collection[str] | None = (),
    ) -> None:
        self._signed = signed
        self._policy = policy
        self._servers = servers
        self._configured = configured
        self._desks = [name for name, server in servers.items() if server.builtin]
        self._unpinned: dict[str, Location] = {}
        # The fields of a schema that cannot be followed are unknown.
        self._faults = {
            name: fault for name, tool in policy.definitions.items() if (fault := schema_fault(tool.schema))
        }

    def findings(self) -> Iterator[Finding]:
        found = list(self._faults_of_rules())
        errors = {finding.problem.location for finding in found if finding.severity == "error"}
        yield from (error(*hazard) for hazard in find_hazards(self._policy) if hazard.location not in errors)
        yield from found

    def _faults_of_rules(self) -> Iterator[Finding]:
        policy = self._policy
        for profile in policy.profiles.values():
            for grant in profile.grants:
                yield from self._grant(profile, grant)
            if profile.when:
                yield from self._condition(profile.when, [])
            tools = self._granted(profile, [grant.pattern for grant in profile.grants])
            for limit in profile.limits:
                yield from across(tools, partial(sum_faults, limit, passes_without=True))
        for rule in policy.forbids:
            yield from self._forbid(rule)
        attributes = None if self._signed is None else attribute_names(policy, self._signed)
        yield from doubtful_placeholders(policy.sections, attributes)
        for issuer, written in (policy.written.issuers or {}).items():
            for index, name in enumerate(written.profiles):
                if name not in policy.profiles:
                    advice = did_you_mean(name, policy.profiles) or " Add it under `profiles`, or remove it here."
                    yield error(("issuers", issuer, "profiles", index), f"{quoted(name)} is not a profile.{advice}")
        for server in self._servers.keys() & policy.pins.keys():
            yield from self._paths(server)
        for server, at in self._unpinned.items():
            yield warning(at, f'Server "{server}" is not pinned, so its rules were not checked. Run `capgate pin`.')

    def _tools(self, patterns: list[str]) -> list[PinnedDefinition]:
        """The tools that the patterns match, or none unless all of them are known."""
        pinned = self._policy.pins
        for pattern in patterns:
            servers = {*self._configured, server_of(pattern)} - pinned.keys()
            if any("*" not in name and matches_tool(f"{server_of(pattern)}/*", f"{name}/") for name in servers):
                return []
        return [tool for tool in self._matching(patterns) if tool.name not in self._faults]

    def _granted(self, profile: CompiledProfile, patterns: list[str]) -> list[PinnedDefinition]:
        return [
            tool
            for tool in self._tools(patterns)
            if any(grant.pattern in patterns for grant in profile.grants_for(tool.name))
        ]

    def _condition(
        self, condition: Condition, tools: list[PinnedDefinition], given: Collection[str] = ()
    ) -> Iterator[Finding]:
        yield from check_condition(condition, self._policy, tools, self._desks, self._signed, given)
        if not condition.fault:
            yield from relative_in_condition(condition, partial(self._is_file, tools))

    def _is_file(self, tools: list[PinnedDefinition], name: str) -> bool:
        return any(name in self._files_of(server_of(tool.name)) for tool in tools)

    def _matching(self, patterns: list[str]) -> list[PinnedDefinition]:
        return [tool for name, tool in self._policy.definitions.items() if any(matches_tool(p, name) for p in patterns)]

    def _pattern(self, at: Location, pattern: str) -> Iterator[Finding]:
        policy, server = self._policy, server_of(pattern)
        known = [*policy.pins, *self._configured]
        if self._matching([pattern]):
            return
        if "*" in server:
            yield warning(at, f"{quoted(pattern)} matches no pinned tool. Check its spelling.")
        elif server in policy.pins:
            verb = "matches no tool" if "*" in pattern else "is not a tool"
            own = [name for name in policy.definitions if server_of(name) == server]
            advice = did_you_mean(pattern, own) or f" If it is new, run `capgate pin {server}`."
            yield error(at, f'{quoted(pattern)} {verb} of server "{server}".{advice}')
        elif server in self._configured or not (self._configured or did_you_mean(server, known)):
            self._unpinned.setdefault(server, at)
        else:
            advice = did_you_mean(server, known) or f" The servers are: {', '.join(dict.fromkeys(known))}."
            yield error(at, f"{quoted(server)} is not a server.{advice}")

    def _grant(self, profile: CompiledProfile, grant: GrantRule) -> Iterator[Finding]:
        yield from self._pattern(grant.location, grant.pattern)
        tools, matching = self._granted(profile, [grant.pattern]), self._matching([grant.pattern])
        if matching and not any(grant in profile.grants_for(tool.name) for tool in matching):
            yield _grants_nothing(grant)
        yield from across(tools, partial(grant_faults, grant))
        yield from across(self._tools([grant.pattern]), partial(redact_faults, grant))
        required = [name for name, rules in grant.arguments.items() if any(rule.required for rule in rules)]
        given = {*required, *(name.partition(".")[0] for name in required)}
        for condition in filter(None, (grant.when, grant.approval_when, *(when for _, when in grant.marks))):
            yield from self._condition(condition, tools, given)
        for name, rules in grant.arguments.items():
            for rule, outer in zip(rules, (grant.written.args or {})[name], strict=True):
                for at, constraint in maps_within(rule.location, outer):
                    if constraint.seen_in:
                        yield from self._seen_in((*at, "seen_in"), profile, constraint.seen_in)
                for source, when in rule.sources:
                    yield from self._condition(when, self._tools([source.tool])) if when else ()
                for at, constraint in constraints_under(rule.location, outer):
                    yield from misleading_constraints(at, grant, name, constraint, tools)
                    if self._is_file(tools, name):
                        yield from relative_in_constraint(at, name, constraint)
                    elif (
                        constraint.not_path
                        and _PATH_LIKE.search(name.lower())
                        and tools
                        and all(self._lacks_paths(tool) for tool in tools)
                    ):
                        message = (
                            f"{quoted(name)} is not under its server's `paths`, so links in it are not resolved, "
                            "and every absolute path is denied. If it names a file, add `paths: {root, args}`."
                        )
                        yield warning((*at, "not_path"), message)
        for tool in matching:
            if fault := self._faults.get(tool.name):
                message = f'No call to "{tool.name}" can be allowed, since its schema cannot be checked: {fault}.'
                yield warning(grant.location, message)

    def _forbid(self, rule: ForbidRule) -> Iterator[Finding]:
        for index, pattern in enumerate(rule.written.tools or ()):
            if server_of(pattern) not in self._policy.pins:  # Otherwise it is one of the policy's hazards.
                yield from self._pattern((*rule.location, "tools", index), pattern)
        if rule.when:
            yield from self._condition(rule.when, list(filter(self._is_callable, self._tools(rule.patterns))))

    def _is_callable(self, tool: PinnedDefinition) -> bool:
        """Resources and prompts that no profile grants are no concern of any rule."""
        return not tool.is_reserved or any(self._policy.grants(name, tool.name) for name in self._policy.profiles)

    def _seen_in(self, at: Location, profile: CompiledProfile, source: model.SeenIn) -> Iterator[Finding]:
        yield from self._pattern((*at, "tool"), source.tool)
        if source.field is None and source.when is None:
            message = (
                f'Whoever can write into a result of "{source.tool}" can make any value pass here. '
                "Add a `when` that says which calls' results you trust, or name a `field`."
            )
            yield warning(at, message)
        if (tool := self._policy.definitions.get(source.tool)) is None:
            return
        if not profile.grants_for(source.tool):
            message = f'This profile does not grant "{source.tool}", so its sessions see no result of it. Grant it.'
            yield warning((*at, "tool"), message)
        if source.field is None:
            return
        output = tool.pinned.get("outputSchema")
        try:
            shapes.field(Shape.of_schema(output), tuple(source.field.split(".")))
        except shapes.NoSuchField as advice:
            yield error((*at, "field"), f'{quoted(source.field)} is not in the result of "{source.tool}".{advice}')
        except ValueError:
            pass  # A schema that cannot be followed says nothing.

    def _lacks_paths(self, tool: PinnedDefinition) -> bool:
        """Whether it runs on this machine, with no argument declared as a file."""
        server = self._servers.get(server_of(tool.name))
        return server is not None and not (server.builtin or server.remote or server.path_arguments)

    def _files_of(self, server: str) -> list[str]:
        return self._servers[server].path_arguments if server in self._servers else []

    def _paths(self, server: str) -> Iterator[Finding]:
        listed, tools, settings = self._files_of(server), self._tools([f"{server}/*"]), self._servers[server]
        prompts = [tool for tool in tools if tool.is_reserved]
        tools = [tool for tool in tools if not tool.is_reserved]
        names = [name for tool in tools for name, _ in shapes.field_names(tool.shape)]
        for index, name in enumerate(listed):
            if not any(_has_argument(tool, name) for tool in tools) and not any(
                _has_argument(prompt, f"arguments.{name}") for prompt in prompts
            ):
                advice = did_you_mean(name, names) or " Remove it."
                at = ("servers", server, "paths", "args", index)
                yield error(at, f'No tool of server "{server}" has an argument {quoted(name)}.{advice}')
        if settings.builtin or (settings.remote and not listed):
            return  # Its paths are not files of this machine.
        unlisted = {
            name: tool.name
            for tool in tools
            if listed or not is_about_a_remote_store(tool.shape.fields)
            for name, shape in shapes.field_names(tool.shape)
            if name not in listed
            and _is_path_like(name, shape, bool(listed) and _may_move_files(tool))
            and self._lets_through(tool, name)
        }
        for name, tool_name in unlisted.items():
            yield warning(
                ("servers", server, "paths"),
                f'{quoted(name)} of "{tool_name}" looks like a path, but is not under `paths`, so links in it are '
                "not resolved and no root bounds it. If it names a file, list it under `paths: {root, args}`.",
            )

    def _lets_through(self, tool: PinnedDefinition, name: str) -> bool:
        granted = (self._policy.rules_for(profile, tool.name) for profile in self._policy.profiles)
        first = tool.steps_of(name)[0]
        return any(all(each.named is None or first in each.named for each in r.grants) for r in granted if r)


def _grants_nothing(grant: GrantRule) -> Finding:
    if grant.pattern.endswith(f"/{INSTRUCTIONS}"):
        return error(grant.location, "A server's instructions are passed on once they are pinned. Remove this grant.")
    message = 'A `*` never grants resources or prompts. Grant each by its full name, as in "SERVER/resources.read".'
    return warning(grant.location, message)


def _is_path_like(name: str, shape: Shape, among_files: bool) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    sounds_so = bool(_PATH_LIKE.search(words)) or (among_files and words in _PATH_LIKE_AMONG_FILES)
    return sounds_so and shapes.kind_of(str) in (shapes.element_kinds(shape) or ())


def _may_move_files(tool: PinnedDefinition) -> bool:
    """A `source` by itself may as well be a commit or a language."""
    has_both_ends = len(tool.shape.fields.keys() & set(_PATH_LIKE_AMONG_FILES)) > 1
    return has_both_ends or bool(re.search("file|folder|dir|path", tool.name.partition("/")[2].lower()))


def _has_argument(tool: PinnedDefinition, name: str) -> bool:
    try:
        shapes.argument(tool, name)
    except shapes.NoSuchField:
        return False
    return True
