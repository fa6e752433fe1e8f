"""What a tool's JSON Schema says about one field. Where it says nothing, nothing is held against the policy."""

from collections.abc import Iterator
from typing import Any

from authz.formats.fields import Steps
from authz.formats.text import quoted
from authz.formats.values import as_list
from authz.policy.schema import PinnedDefinition
from authz.policy.shape import Shape
from authz.vocabulary.errors import did_you_mean

_KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false", list: "a list", dict: "an object"}
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_COMBINATORS = {"$ref", "allOf", "anyOf"}
_ANYTHING = Shape([], {})


class NoSuchField(LookupError):
    """Its text is advice, to append to a message."""


def kind_of(python_type: type) -> str:
    return _KINDS.get(python_type, "null")


def argument(definition: PinnedDefinition, name: str) -> Shape:
    """Raises NoSuchField."""
    return field(definition.shape, definition.steps_of(name), closed=True)


def field(shape: Shape, steps: Steps, closed: bool = False) -> Shape:
    """Raises NoSuchField. An object that declares no fields has any, unless it is `closed`."""
    for index, step in enumerate(steps):
        fields = fields_of(shape)
        if step in fields:
            shape = fields[step]
        elif _has_patterns(shape) or not (fields or (closed and index == 0) or _is_scalar(shape)):
            return _ANYTHING
        else:
            names = [".".join((*steps[:index], name)) for name in fields]
            advice = did_you_mean(".".join(steps[: index + 1]), names)
            if not advice and any(level.is_open for level in shape.levels()):
                return _ANYTHING
            listed = f" It has: {', '.join(map(quoted, names))}." if names else " Remove it."
            raise NoSuchField(advice or listed)
    return shape


def fields_of(shape: Shape) -> dict[str, Shape]:
    """Across lists."""
    return {name: inner for level in shape.levels() for name, inner in level.fields.items()}


def required_fields(shape: Shape) -> list[str]:
    """Only those that are required whichever alternative of the schema applies."""
    branches = [branch for level in shape.levels() for branch in level.branches]
    declaring = [branch for branch in branches if "properties" in branch or "required" in branch]
    if any(branch.keys() & {"anyOf", "if", "dependentSchemas"} for branch in branches) and len(declaring) > 1:
        return []
    return [name for branch in declaring for name in branch.get("required", ())]


def is_required(shape: Shape, steps: Steps) -> bool:
    inner = fields_of(shape).get(steps[0], _ANYTHING)
    return steps[0] in required_fields(shape) and (not steps[1:] or is_required(inner, steps[1:]))


def kinds(shape: Shape) -> set[str] | None:
    """What the value may be, null aside. None if the schema leaves it open."""
    found: set[str] = set()
    for branch in shape.branches:
        if written := branch.get("type"):
            found.update(kind_of(_TYPES[name]) for name in as_list(written) if name in _TYPES)
        elif not branch.keys() & _COMBINATORS:
            return None
    return found or None


def element_kinds(shape: Shape) -> set[str] | None:
    """What a constraint is held against: the value or, of a list, each element."""
    found: set[str] = set()
    for level in shape.levels():
        if (own := kinds(level)) is None or (kind_of(list) in own and not level.items.branches):
            return None
        found |= own
    return found - {kind_of(list)} or None


def choices(shape: Shape) -> list[Any] | None:
    """The values of an enum, or None if the field takes others too."""
    found: list[Any] = []
    for branch in (branch for level in shape.levels() for branch in level.branches):
        if isinstance(branch.get("enum"), list) or "const" in branch:
            found += [branch["const"]] if "const" in branch else branch["enum"]
        elif not (branch.keys() & _COMBINATORS or branch.get("type") in ("null", "array")):
            return None
    return found or None


def field_names(shape: Shape, depth: int = 3) -> Iterator[tuple[str, Shape]]:
    """Every field as `a.b`. The depth is bounded, since a schema may refer to itself."""
    for name, inner in fields_of(shape).items() if depth else ():
        yield name, inner
        yield from ((f"{name}.{below}", deepest) for below, deepest in field_names(inner, depth - 1))


def _has_patterns(shape: Shape) -> bool:
    return any("patternProperties" in branch for level in shape.levels() for branch in level.branches)


def _is_scalar(shape: Shape) -> bool:
    found = element_kinds(shape)
    return found is not None and kind_of(dict) not in found
