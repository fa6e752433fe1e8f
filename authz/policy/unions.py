"""The fields that a server may drop because it reads an object as one branch of a union.

zod takes the first branch that fits and strips the fields that this branch lacks, although its schema says that it
refuses them. pydantic takes the branch that keeps the most fields. A rule that relied on a dropped field would have
judged another call than the one that runs.
"""

from collections.abc import Iterator
from typing import Any

from authz.formats.fields import Steps
from authz.formats.schemas import compile_schema
from authz.policy.shape import NESTED, Shape

_SCALAR_TYPES = ("string", "integer", "number", "boolean", "null")


class Unions:
    """The unions in one tool's schema."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._validators: dict[int, Any] = {}
        self._unions: dict[Shape, list[tuple[Any, list[Any]]]] = {}

    def dropped(self, arguments: Any, read: Steps) -> Steps | None:
        """A field on the way to `read`, or inside it, that the server may drop."""
        return next(self._search(self._shape, arguments, read), None)

    def _search(self, shape: Shape, value: Any, read: Steps) -> Iterator[Steps]:
        for holder, alternatives in self._unions_of(shape):
            fitting = [shape.of([each]) for each in alternatives if self._fits(each, value)]
            losses = [len(list(_stripped(each, value, ()))) for each in fitting]
            for index, branch in enumerate(fitting):
                if index == 0 or (losses[0] and losses[index] == min(losses)):
                    stripped = _stripped(branch, value, read)
                    yield from (steps for steps in stripped if steps[0] not in holder.get("properties", ()))
        for key, child, inner in _towards(shape, value, read):
            if type(child) in NESTED and inner.branches:
                yield from (key + steps for steps in self._search(inner, child, read[len(key) :]))

    def _unions_of(self, shape: Shape) -> list[tuple[Any, list[Any]]]:
        """Each subschema that has several alternatives for an object or a list, with those alternatives."""
        if shape not in self._unions:
            found = (
                (branch, [each for each in branch.get("anyOf", ()) if NESTED & shape.of([each]).types])
                for branch in shape.branches
            )
            self._unions[shape] = [(branch, alternatives) for branch, alternatives in found if len(alternatives) > 1]
        return self._unions[shape]

    def _fits(self, alternative: Any, value: Any) -> bool:
        if id(alternative) not in self._validators:
            schema = {"allOf": [alternative], "$defs": self._shape.root.get("$defs", {})}
            self._validators[id(alternative)] = compile_schema(_tolerating_more_fields(schema))
        return bool(self._validators[id(alternative)].is_valid(value))


def _stripped(shape: Shape, value: Any, read: Steps) -> Iterator[Steps]:
    for key, child, inner in _towards(shape, value, read):
        if key and not (shape.declared(key[0]) or shape.is_open or shape.takes_any_object):
            yield key
        elif type(child) in NESTED and inner.branches:
            yield from (key + steps for steps in _stripped(inner, child, read[len(key) :]))


def _towards(shape: Shape, value: Any, read: Steps) -> Iterator[tuple[Steps, Any, Shape]]:
    """The children that lie on the way to `read`, or inside it. An element of a list takes no step."""
    for name, child, inner in shape.children(value):
        if isinstance(name, int):
            yield (), child, inner
        elif not read or name == read[0]:
            yield (name,), child, inner


def has_unions(node: Any) -> bool:
    """A quick look, so that most tools are spared the search. It may err towards yes."""
    if isinstance(node, list):
        return any(map(has_unions, node))
    if not isinstance(node, dict):
        return False
    alternatives = node["anyOf"] if isinstance(node.get("anyOf"), list) else ()
    nested = [each for each in alternatives if not (isinstance(each, dict) and each.get("type") in _SCALAR_TYPES)]
    return len(nested) > 1 or any(map(has_unions, node.values()))


def _tolerating_more_fields(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_tolerating_more_fields, node))
    if not isinstance(node, dict):
        return node
    kept = (item for item in node.items() if not (item[0] == "additionalProperties" and item[1] is False))
    return {key: _tolerating_more_fields(part) for key, part in kept}
