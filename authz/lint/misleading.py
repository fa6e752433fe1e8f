"""Constraints and placeholders that work as written, but seldom as their author meant."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from authz.formats.text import quoted
from authz.lint.findings import Finding, warning
from authz.lint.placeholders import texts_in
from authz.policy import model
from authz.policy.rules import GrantRule
from authz.policy.schema import PinnedDefinition
from authz.vocabulary.errors import Location, did_you_mean

_COMMAND = re.compile(r"(^|[._-])(command|cmd|cmdline|command_?line)$", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"\{principal\.([\w.-]+)\}")
_CONTEXT_KEY = re.compile(r"\bcontext\.(\w[\w-]*)")
_WITHOUT_BRACES = re.compile(r"(group:)?\$?(principal|(principal|context)\.[\w.-]+)")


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


def doubtful_placeholders(sections: Any, attributes: Collection[str] | None) -> Iterator[Finding]:
    """`attributes` are those that a principal may have, or None if the config cannot tell."""
    texts = [(at, text) for at, text, is_key in texts_in(sections, ()) if not is_key and at[:1] != ("principals",)]
    keys = Counter(key for _, text in texts for key in _CONTEXT_KEY.findall(text))
    for at, text in texts:
        if "approvers" in at[-2:] and _WITHOUT_BRACES.fullmatch(text):
            yield warning(
                at, f"{quoted(text)} is taken as a name. A placeholder is written as in {{principal.manager}}."
            )
        for name in _ATTRIBUTE.findall(text):
            if attributes is not None and name not in attributes:
                advice = did_you_mean(name, attributes) or " Add it to `identity.attributes`, or under `principals`."
                yield warning(at, f"No principal has an attribute {quoted(name)}, so this denies.{advice}")
        # Nothing declares the keys of a context, so a slip shows only beside the key that was meant.
        for key in _CONTEXT_KEY.findall(text):
            if keys[key] == 1 and (close := get_close_matches(key, keys.keys() - {key}, n=1, cutoff=0.9)):
                yield warning(at, f"The context key {quoted(key)} is used only here. Is it {quoted(close[0])}?")


def _takes_only_lists(tool: PinnedDefinition, name: str) -> bool:
    return name in tool.shape.fields and tool.shape.fields[name].types - {type(None)} == {list}
