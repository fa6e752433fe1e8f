"""A grant's `args`, `limits` and `redact`, against the schema of one tool."""

from collections.abc import Iterator
from typing import Any

from authz.formats.text import quoted
from authz.formats.values import as_list
from authz.lint import shapes
from authz.lint.findings import RuleFault
from authz.policy import model
from authz.policy.placeholders import Template
from authz.policy.rules import GrantRule, LimitRule
from authz.policy.schema import PinnedDefinition
from authz.policy.shape import Shape
from authz.vocabulary.errors import Location, did_you_mean


def grant_faults(grant: GrantRule, tool: PinnedDefinition) -> Iterator[RuleFault]:
    at, written = grant.location, grant.written
    for name, rules in grant.arguments.items():
        try:
            shape = shapes.argument(tool, name)
        except shapes.NoSuchField as advice:
            yield _no_argument((*at, "args", name), tool, name, advice, not any(rule.required for rule in rules))
            continue
        for rule, constraint in zip(rules, (written.args or {})[name], strict=True):
            yield from _constraint_faults(rule.location, constraint, shape, f'{quoted(name)} of "{tool.name}"')
    if written.args is not None and not written.other_args:
        for name in _left_out(tool.shape, [tool.steps_of(name) for name in written.args]):
            message = (
                f'"{tool.name}" requires {quoted(name)}, which this grant does not name, so no call can pass. '
                f"Add `{name}: any`, a constraint, or `other_args: any`."
            )
            yield RuleFault((*at, "args"), name, message)
    for limit in grant.limits:
        yield from sum_faults(limit, tool)


def redact_faults(grant: GrantRule, tool: PinnedDefinition) -> Iterator[RuleFault]:
    for index, name in enumerate(grant.written.redact):
        try:
            shapes.argument(tool, name)
        except shapes.NoSuchField as advice:
            yield _no_argument((*grant.location, "redact", index), tool, name, advice, True)


def sum_faults(rule: LimitRule, tool: PinnedDefinition, passes_without: bool = False) -> Iterator[RuleFault]:
    if (name := rule.limit.sum) is None:
        return
    at = (*rule.location, "sum")
    try:
        kinds = shapes.element_kinds(shapes.argument(tool, name))
    except shapes.NoSuchField as advice:
        yield _no_argument(at, tool, name, advice, passes_without)
        return
    if kinds and shapes.kind_of(int) not in kinds:
        yield RuleFault(at, "type", f'{quoted(name)} of "{tool.name}" is {_either(kinds)}. Name a number to sum.')


def constraints_under(at: Location, constraint: model.Constraint) -> Iterator[tuple[Location, model.Constraint]]:
    """The map itself, and every map inside its `any_of`."""
    yield at, constraint
    for index, alternative in enumerate(constraint.any_of or ()):
        for position, inner in enumerate(alternative):
            yield from constraints_under((*at, "any_of", index, position), inner)


def listed_values(constraint: model.Constraint) -> Iterator[tuple[str, Any]]:
    """With the name of the constraint that lists it, each value that holds no placeholder."""
    for name in (kind.name for kind in constraint.kinds if kind.lists_values):
        values = as_list(getattr(constraint, name))
        yield from ((name, value) for value in values if not (isinstance(value, str) and Template(value).names))


def _no_argument(
    at: Location, tool: PinnedDefinition, name: str, advice: Exception, harmless_for_some: bool
) -> RuleFault:
    return RuleFault(at, "unknown", f'{quoted(name)} is not an argument of "{tool.name}".{advice}', harmless_for_some)


def _constraint_faults(location: Location, outer: model.Constraint, shape: Shape, subject: str) -> Iterator[RuleFault]:
    elements, choices = shapes.element_kinds(shape), shapes.choices(shape)
    for at, constraint in constraints_under(location, outer):
        for each in constraint.kinds:
            name, takes = each.name, set(map(shapes.kind_of, each.types))
            kinds = shapes.kinds(shape) if each.judges_lists else elements
            if kinds and not kinds & takes:
                message = f"`{name}` is for {_either(takes)}, but {subject} is {_either(kinds)}, so it never holds."
                yield RuleFault((*at, name), "type", f"{message} Use a constraint for that type.")
        for name, value in listed_values(constraint):
            if elements and (kind := shapes.kind_of(type(value))) not in elements:
                message = f"{quoted(value)} is {kind}, but {subject} is {_either(elements)}. Types are never converted"
                yield RuleFault((*at, name), quoted(value), f"{message}, so check the quotes.")
            elif choices and value not in choices and not constraint.ignore_case:
                advice = did_you_mean(str(value), map(str, choices)) or f" It takes {quoted(choices, 200)}."
                yield RuleFault((*at, name), quoted(value), f"{subject} is never {quoted(value)}.{advice}", True)
        if None not in (constraint.min, constraint.max) and constraint.min > constraint.max:
            yield RuleFault((*at, "min"), "range", "`min` is above `max`, so no value can pass. Swap them.")


def _left_out(shape: Shape, named: list[tuple[str, ...]]) -> Iterator[str]:
    """Once a nested field is named, its siblings must be too."""
    fields = shapes.fields_of(shape)
    for name in shapes.required_fields(shape):
        below = [steps[1:] for steps in named if steps[0] == name]
        if not below:
            yield name
        elif any(below) and name in fields:
            yield from (f"{name}.{inner}" for inner in _left_out(fields[name], list(filter(None, below))))


def _either(kinds: set[str]) -> str:
    return " or ".join(sorted(kinds))
