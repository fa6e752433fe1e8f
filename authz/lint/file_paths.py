"""Rules that hold a file's path against a relative one. The path arrives resolved, so they can never match."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePath

import re2

from authz.formats.regex import compile_regex
from authz.formats.text import quoted
from authz.lint.arguments import listed_values
from authz.lint.findings import Finding, error, warning
from authz.policy import model
from authz.policy.cel_syntax import Collection, FunctionCall, Local, Loop, Node, path_of, text_of
from authz.policy.conditions import Condition
from authz.vocabulary.errors import Location


def relative_in_constraint(at: Location, name: str, constraint: model.Constraint) -> Iterator[Finding]:
    for key, value in listed_values(constraint):
        if isinstance(value, str) and not PurePath(value).is_absolute():
            instead = "not_path" if key == "none_of" else "path"
            yield error((*at, key), f"{_resolved(name)} is never {quoted(value)}. Use `{instead}`.")
    if constraint.pattern and _begins_relative(f"^{constraint.pattern}"):
        yield warning((*at, "pattern"), f"{_resolved(name)} never matches this. Use `path`.")
    if constraint.not_pattern and _begins_relative(constraint.not_pattern):
        yield warning((*at, "not_pattern"), f"{_resolved(name)} never matches this. Use `not_path`.")


def relative_in_condition(condition: Condition, is_file: Callable[[str], bool]) -> Iterator[Finding]:
    for name, function, other in _uses_of_arguments(condition.tree, {}):
        texts = map(text_of, other.children if isinstance(other, Collection) else [other])
        for text in filter(None, texts if is_file(name) else ()):
            if _begins_relative(text) if function == "re2_search" else not PurePath(text).is_absolute():
                message = (
                    f"{_resolved(name)} never matches {quoted(text)}, and this condition cannot do what it says. "
                    "Use `path`, `not_path` or `paths.deny`, or else `endsWith` or `contains` with a leading slash."
                )
                yield warning(condition.location, message)


def _resolved(name: str) -> str:
    return f"{quoted(name)} is resolved to an absolute path, so it"


def _uses_of_arguments(tree: Node, items: dict[str, str]) -> Iterator[tuple[str, str, Node]]:
    """Each argument whose start is compared, with the function and its other side. `items` are lists' loop names."""

    def name_of(node: Node) -> str:
        if isinstance(node, Local):
            return items.get(node.name, "")
        return ".".join(path[1:]) if (path := path_of(node))[:1] == ("args",) else ""

    if isinstance(tree, FunctionCall) and tree.function in ("_==_", "_!=_", "@in", "startsWith", "re2_search"):
        *_, left, right = tree.children if len(tree.children) > 1 else (tree, tree)
        for one, other in [(left, right), (right, left)] if tree.function != "startsWith" else [(left, right)]:
            if name := name_of(one):
                yield name, tree.function, other
    inner = items | {tree.item: name_of(tree.children[0])} if isinstance(tree, Loop) else items
    for child in tree.children:
        yield from _uses_of_arguments(child, inner)


def _begins_relative(pattern: str) -> bool:
    """Whether all that the pattern finds stands at the start of the text, and begins no absolute path."""
    if not pattern.startswith("^") or "|" in pattern or ":" in pattern:
        return False
    with suppress(ValueError, re2.error):
        least, most = compile_regex(pattern).possiblematchrange(8)
        return not least[:1] <= b"/" <= most[:1]
    return False
