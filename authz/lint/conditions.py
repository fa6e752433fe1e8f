"""Mistakes in a CEL condition: those that the engine's type checker finds, and names that this policy lacks."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from authz.formats.fields import Steps
from authz.formats.regex import compile_regex
from authz.formats.text import quoted, visible
from authz.formats.tools import server_of
from authz.lint import shapes
from authz.lint.findings import Finding, RuleFault, across, error, warning
from authz.policy.cel_cost import TIME_PARTS, TooMuchWork
from authz.policy.cel_engine import VARIABLES, type_errors
from authz.policy.cel_syntax import (
    Field,
    FunctionCall,
    Literal,
    Local,
    Loop,
    Node,
    compared,
    operands,
    path_of,
    reads,
    text_of,
    walk,
)
from authz.policy.conditions import Condition, ConditionError
from authz.policy.policy import Policy
from authz.policy.schema import PinnedDefinition
from authz.vocabulary.errors import did_you_mean

FUNCTIONS = (
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("string", "bytes", "double", "int", "uint", "bool", "duration", "timestamp", "type", "dyn"),
    *TIME_PARTS,
    *("lowerAscii", "upperAscii", "trim", "reverse", "charAt", "substring", "indexOf", "lastIndexOf"),
    *("split", "join", "replace", "format"),
    *("of", "ofNonZeroValue", "none", "value", "hasValue", "or", "orValue"),
)
"""What to suggest for a misspelt name. The engine cannot list its functions, so a test calls each."""
SESSION_FIELDS = ("id", "profile", "issuer", "started", "labels")
DESK_FACTS = ("version", "department")

_MACROS = ("has", "all", "exists", "exists_one", "map", "filter")
_UNDECLARED = re.compile(r"undeclared reference to '\.?(\w+)")
_NO_OVERLOAD = re.compile(r"found no matching overload for '(.+)' applied to '(.+)'")


def check_condition(
    condition: Condition,
    policy: Policy,
    tools: list[PinnedDefinition],
    desks: Collection[str],
    signed: Collection[str] | None,
    given: Collection[str],
) -> Iterator[Finding]:
    """`tools` are all that it covers, or none if some are not pinned. `desks` are the built-in servers.

    `signed` are the attributes that tokens may carry, or None if they may carry any.
    `given` are the arguments that a constraint requires.
    """
    at, tree = condition.location, condition.tree
    if condition.fault:
        yield error(at, condition.fault)
        return
    paths = list(dict.fromkeys(map(path_of, reads(tree))))
    only_desk = bool(tools) and all(server_of(tool.name) in desks for tool in tools)
    # The checker would report many of the same mistakes, in less helpful words.
    mistakes = [*_unknown_fields(paths, policy, only_desk, signed), *_lists_as_values(tree)] or _type_mistakes(
        condition
    )
    for message in dict.fromkeys([*mistakes, *_unknown_labels(tree, policy), *_bad_patterns(condition)]):
        yield error(at, message)

    # Where the condition asks which tool it is, or whether the field is there, some tools may lack it.
    guarded = "tool" in condition.variables or any(path_of(right) == ("args",) for _, right in operands(tree, "@in"))
    tested = {path_of(node)[:2] for node in walk(tree) if isinstance(node, Field) and node.guarded}

    def argument_faults(tool: PinnedDefinition) -> Iterator[RuleFault]:
        for path in (path for path in paths if path[0] == "args" and path[1:]):
            try:
                shapes.field(tool.shape, path[1:], closed=True)
            except shapes.NoSuchField as advice:
                name = ".".join(path[1:])
                message = f'The condition reads {quoted(name)}, which is not an argument of "{tool.name}".{advice}'
                yield RuleFault(at, name, message, guarded or path[:2] in tested)

    yield from across(tools, argument_faults)
    yield from _unguarded_reads(condition, tools, given)
    yield from _unseen_defaults(condition, tools, given)


def _unguarded_reads(condition: Condition, tools: list[PinnedDefinition], given: Collection[str]) -> Iterator[Finding]:
    sought = {text_of(left) for left, right in operands(condition.tree, "@in") if path_of(right) == ("args",)}
    safe = {*given, *sought, *(steps[0] for steps in _guarded_arguments(condition))}
    for name in dict.fromkeys(steps[0] for steps in condition.argument_paths if steps and steps[0] not in safe):
        taking = [tool for tool in tools if name in tool.shape.fields]
        optional = [tool for tool in taking if not shapes.is_required(tool.shape, (name,))]
        # A condition that asks which tool it is may read the argument only where it is required.
        if optional and (optional == taking or "tool" not in condition.variables):
            yield warning(
                condition.location,
                f'{quoted(name)} is optional in "{optional[0].name}", and a call without it is denied as policy_error '
                f"where this condition reads it. Guard it with has(args.{name}), or require it with a constraint.",
            )


def _guarded_arguments(condition: Condition) -> set[Steps]:
    paths = (path_of(node) for node in walk(condition.tree) if isinstance(node, Field) and node.guarded)
    return {path[1:] for path in paths if path[:1] == ("args",)}


def _treats_alike(condition: Condition, steps: Steps, default: object) -> bool:
    """False also if that cannot be told. Reading another argument is an error here, unless `&&` or `||` drops it."""
    if condition.variables != ["args"] or condition.arguments is None or _guarded_arguments(condition) != {steps}:
        return False
    try:
        return not steps[1:] and condition.holds({"args": {}}) == condition.holds({"args": {steps[0]: default}})
    except (ConditionError, TooMuchWork):
        return False


def _unseen_defaults(condition: Condition, tools: list[PinnedDefinition], given: Collection[str]) -> Iterator[Finding]:
    """A condition that lets an argument be left out never sees the default that the tool then takes."""
    for steps in sorted(steps for steps in _guarded_arguments(condition) if ".".join(steps) not in given):
        for tool in tools:
            with suppress(shapes.NoSuchField):
                found = shapes.field(tool.shape, steps).defaults
                if defaults := [each for each in found if each and not _treats_alike(condition, steps, each)]:
                    yield warning(
                        condition.location,
                        f'If {quoted(".".join(steps))} is left out, "{tool.name}" takes {quoted(defaults[0])}, which '
                        "this condition does not see. Make sure that it treats the two alike.",
                    )
                    break


def _type_mistakes(condition: Condition) -> Iterator[str]:
    called = {node.function for node in walk(condition.tree) if isinstance(node, FunctionCall)}
    for complaint in type_errors(condition.source):
        if (undeclared := _UNDECLARED.match(complaint)) and (name := undeclared[1]) in called:
            advice = did_you_mean(name, {*FUNCTIONS, *_MACROS} - {name}) or " Write the condition without it."
            yield f"{quoted(name)} is not a function that conditions have, in this form.{advice}"
        elif undeclared:
            name = undeclared[1]
            advice = did_you_mean(name, VARIABLES) or f" Put text in quotes. The variables are: {', '.join(VARIABLES)}."
            yield f"{quoted(name)} is not a variable.{advice}"
        elif mismatch := _NO_OVERLOAD.match(complaint):
            operator = mismatch[1].replace("_", "").lstrip("@")
            yield f"`{operator}` does not take {mismatch[2]}. Convert a value first, as with int() or string()."
        else:
            yield f"The condition's types do not fit: {visible(complaint)}."


def _unknown_fields(
    paths: list[tuple[str, ...]], policy: Policy, only_desk: bool, signed: Collection[str] | None
) -> Iterator[str]:
    known: dict[str, Collection[str]] = {"session": SESSION_FIELDS, "tool": (), "tickets": (), "now": ()}
    if signed is not None:
        known["principal"] = attribute_names(policy, signed)
    if only_desk:
        known["resource"] = DESK_FACTS
    for root, field in (path[:2] for path in paths if path[1:]):
        if root in known and field not in known[root]:
            advice = did_you_mean(field, known[root]) or f" It has: {', '.join(known[root]) or 'no fields'}."
            where = " under `principals` or `identity.attributes`" if root == "principal" else ""
            yield f"{root} has no field {quoted(field)}{where}.{advice}"


def attribute_names(policy: Policy, signed: Collection[str]) -> list[str]:
    written = (name for each in policy.written.principals.values() for name in each)
    return list(dict.fromkeys(("id", *written, *signed)))


def _lists_as_values(tree: Node) -> Iterator[str]:
    for one, other in compared(tree):
        path = path_of(one)
        is_list = path in (("tickets",), ("session", "labels")) or (len(path) == 2 and path[0] == "context")
        if is_list and (isinstance(other, Literal) or path_of(other) in (("tool",), ("principal", "id"))):
            name = visible(".".join(path))
            yield f"{name} is a list, and never equals one value. Write `VALUE in {name}`."


def _unknown_labels(tree: Node, policy: Policy) -> Iterator[str]:
    labels = ("session", "labels")
    sought = [left for left, right in operands(tree, "@in") if path_of(right) == labels]
    for loop in (node for node in walk(tree) if isinstance(node, Loop) and path_of(node.children[0]) == labels):
        sought += [other for one, other in compared(loop) if one == Local((), loop.item)]
    marked = {label for profile in policy.profiles.values() for grant in profile.grants for label, _ in grant.marks}
    for label in map(text_of, sought):
        if label is not None and label not in marked:
            advice = did_you_mean(label, marked) or f" Add `marks: [{visible(label)}]` to a grant."
            yield f"No grant marks a session {quoted(label)}.{advice}"


def _bad_patterns(condition: Condition) -> Iterator[str]:
    for pattern in condition.patterns():
        try:
            compile_regex(pattern)
        except ValueError as cause:
            yield f"{quoted(pattern)} is not an RE2 pattern: {visible(str(cause))}."
