"""Constraints that work as written, but seldom as their author meant."""

import re
from collections.abc import Iterator

from authz.formats.text import quoted
from authz.lint.findings import Finding, warning
from authz.policy import model
from authz.policy.rules import GrantRule
from authz.policy.schema import PinnedDefinition
from authz.vocabulary.errors import Location

_COMMAND = re.compile(r"(^|[._-])(command|cmd|cmdline|command_?line)$", re.IGNORECASE)


def misleading_constraints(
    at: Location, grant: GrantRule, name: str, constraint: model.Constraint, tools: list[PinnedDefinition]
) -> Iterator[Finding]:
    beside = {kind.name for each in (grant.written.args or {})[name] for kind in each.kinds}
    if constraint.not_path and "*" in grant.pattern and "path" not in beside:
        names = f": {quoted([tool.name for tool in tools], 200)}" if tools else ""
        yield warning(
            (*at, "not_path"),
            f"This also grants every tool that {quoted(grant.pattern)} matches{names}. "
            "To keep files from all of a server's tools and grant nothing, use that server's `paths.deny`.",
        )
    if constraint.shell and not name.endswith("commands") and any(_takes_only_lists(tool, name) for tool in tools):
        message = f"{quoted(name)} is a list, and `shell` reads each element as a whole command line."
        yield warning((*at, "shell"), f"{message} If it holds the words of one command, write `argv` instead.")
    if _COMMAND.search(name) and beside.isdisjoint(("shell", "argv")):
        for kind in sorted({"pattern", "not_pattern"} & constraint.model_fields_set):
            message = "A pattern on a command line easily lets through flags, such as --output=FILE. Use `shell`."
            yield warning((*at, kind), message)


def _takes_only_lists(tool: PinnedDefinition, name: str) -> bool:
    return name in tool.shape.fields and tool.shape.fields[name].types - {type(None)} == {list}
