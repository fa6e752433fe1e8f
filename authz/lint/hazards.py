"""Mistakes that would let more through, or keep more in the log, than the author meant.

authz applies no policy that has one. A policy that is in the store already still loads.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from authz.formats.text import quoted
from authz.formats.tools import server_of
from authz.lint.placeholders import unexpanded_placeholders
from authz.policy.globs import matches_tool
from authz.policy.model import Forbid
from authz.vocabulary.errors import Location, Problem, did_you_mean

if TYPE_CHECKING:  # The launcher uses this module, and need not load the engines that a Policy does.
    from authz.policy.policy import CompiledProfile, Policy
    from authz.policy.rules import GrantRule


def find_hazards(policy: "Policy") -> Iterator[Problem]:
    yield from unexpanded_placeholders(policy.sections)
    for profile in policy.profiles.values():
        yield from _undeferred(policy, profile)
        for rule in profile.limits:
            if rule.limit.sum:
                yield from _no_such_argument(policy, profile.grants, rule.limit.sum, (*rule.location, "sum"))
        for grant in profile.grants:
            for index, name in enumerate(grant.written.redact):
                yield from _no_such_argument(policy, [grant], name, (*grant.location, "redact", index))
    for forbid in policy.forbids:
        for index, pattern in enumerate(forbid.written.tools or ()):
            if server_of(pattern) in policy.pins and not any(matches_tool(pattern, t) for t in policy.definitions):
                message = f'"{pattern}" is not a tool of server "{server_of(pattern)}", so this forbids nothing.'
                yield Problem((*forbid.location, "tools", index), message + did_you_mean(pattern, policy.definitions))


def forbids_on_no_server(forbids: list[Forbid], servers: Collection[str]) -> Iterator[Problem]:
    """Only whoever knows every server can ask this. authz knows only those that have pins."""
    for index, rule in enumerate(forbids):
        for position, pattern in enumerate(rule.tools or ()):
            if "*" not in (server := server_of(pattern)) and server not in servers:
                advice = did_you_mean(server, servers) or " Name one that is under `servers`."
                message = f"There is no server {quoted(server)}, so this would forbid nothing.{advice}"
                yield Problem(("forbid", index, "tools", position), message)


def _undeferred(policy: "Policy", profile: "CompiledProfile") -> Iterator[Problem]:
    for tool in (name for name, definition in policy.definitions.items() if definition.deferred_only):
        grants = profile.grants_for(tool)
        approvals = (grant.written.approval for grant in grants)
        if grants and not any(each and each.deferred and each.when is None for each in approvals):
            message = f'"{tool}" runs only after a deferred approval. Add `approval: {{deferred: true}}`.'
            yield Problem(grants[0].location, message)


def _no_such_argument(policy: "Policy", grants: Iterable["GrantRule"], name: str, at: Location) -> Iterator[Problem]:
    """Says nothing while one of the grants has no pinned tool, since that one may be meant."""
    matched = [[d for tool, d in policy.definitions.items() if matches_tool(grant.pattern, tool)] for grant in grants]
    definitions = [definition for each in matched for definition in each]
    if definitions and all(matched) and not any(each.steps_of(name)[0] in each.shape.fields for each in definitions):
        advice = did_you_mean(name, {field for each in definitions for field in each.shape.fields})
        if advice or not any(each.shape.is_open for each in definitions):
            yield Problem(at, f'No tool here has an argument "{name}", so this does nothing.{advice}')
