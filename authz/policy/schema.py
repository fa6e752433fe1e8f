"""A pinned tool definition, and the check of arguments against its schema."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from authz.common import ijson
from authz.common.ijson import JsonObject
from authz.common.reasons import Denial, Reason
from authz.common.schemas import validator_of
from authz.common.text import quoted, visible
from authz.common.tools import DEFERRED_ONLY
from authz.policy.constraints import compile_pattern
from authz.policy.fields import Steps

_NESTED = {dict, list}
_EXPLAINING_STEPS = 10_000
_DESCENDING = {"properties", "patternProperties", "additionalProperties", "items", "prefixItems"}


class Definition:
    def __init__(self, name: str, pinned: JsonObject) -> None:
        self.name = name
        self.pinned = pinned
        self.schema = pinned.get("inputSchema", {})
        self.shape = Shape([self.schema], self.schema)
        meta = pinned.get("_meta")
        self.deferred_only = isinstance(meta, dict) and bool(meta.get(DEFERRED_ONLY))

    @cached_property
    def digest(self) -> str:
        return ijson.digest(self.pinned)

    @cached_property
    def validator(self) -> Any:
        return validator_of(self.schema, mask="the value")  # Values may be redacted, or huge.

    def steps_of(self, argument: str) -> Steps:
        """`a.b` is a nested field, unless the tool has an argument of that very name."""
        return (argument,) if argument in self.shape.fields else tuple(argument.split("."))

    def check(self, arguments: JsonObject) -> None:
        try:
            fits = self.validator.is_valid(arguments)
            undeclared = self.shape.undeclared(arguments, takes_any=False)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            detail = quoted(str(error), 300)
            raise Denial(Reason.POLICY_ERROR, "The tool's schema cannot be enforced.", detail=detail) from None
        if undeclared is not None:
            raise Denial(Reason.INVALID_ARGUMENTS, f"The tool has no argument {quoted(undeclared)}.")
        if not fits and not self.shape.is_quick_to_explain(arguments):
            raise Denial(Reason.INVALID_ARGUMENTS, "The arguments miss the tool's schema.")
        if not fits:
            fault = next(self.validator.iter_errors(arguments))
            where = f" at {quoted('.'.join(map(str, fault.instance_path)))}" if fault.instance_path else ""
            cause = visible(fault.message[:300])
            raise Denial(Reason.INVALID_ARGUMENTS, f"The arguments miss the tool's schema{where}: {cause}.")


class Shape:
    """The fields that a schema declares, through references and combinators.

    Real schemas leave `additionalProperties` open, so the validator alone would pass any extra field.
    """

    def __init__(self, schemas: list[Any], root: Any, family: dict[frozenset[int], "Shape"] | None = None) -> None:
        self._schemas = schemas
        self._root = root
        self._family = {} if family is None else family

    @cached_property
    def branches(self) -> list[JsonObject]:
        """Every subschema that may apply to this value."""
        found: dict[int, JsonObject] = {}
        waiting = list(self._schemas)
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, list):
                waiting += schema
            elif isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                waiting += [schema.get(keyword) for keyword in ("allOf", "anyOf", "oneOf", "then", "else")]
                waiting += _map_at(schema, "dependentSchemas").values()
                waiting += [self._resolve(schema[keyword]) for keyword in ("$ref", "$dynamicRef") if keyword in schema]
        return list(found.values())

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        declared = [_map_at(branch, "properties") for branch in self.branches]
        return {name: self._of([each.get(name) for each in declared]) for own in declared for name in own}

    @cached_property
    def items(self) -> "Shape":
        return self._under("items", "prefixItems", "additionalItems")

    @cached_property
    def _other_fields(self) -> "Shape":
        return self._under("additionalProperties")

    @cached_property
    def _patterns(self) -> list[tuple[Any, "Shape"]]:
        return [
            (compile_pattern(pattern), self._of([schema]))
            for branch in self.branches
            for pattern, schema in _map_at(branch, "patternProperties").items()
        ]

    def undeclared(self, value: Any, takes_any: bool = True) -> str | None:
        """The first field that the schema does not declare. A nested object that declares none takes any."""
        if type(value) is dict and value.keys() <= self.fields.keys() and _NESTED.isdisjoint(map(type, value.values())):
            return None  # The usual, flat call.
        for name, child, shape in self._children(value, takes_any):
            if shape is None:
                return name
            if isinstance(child, dict | list) and (inner := shape.undeclared(child)) is not None:
                return f"{name}.{inner}" if name else inner
        return None

    def is_quick_to_explain(self, arguments: JsonObject) -> bool:
        """To name one fault, the validator lists them all, under every alternative: exponential work in a tree."""
        steps = 0
        waiting: list[tuple[Shape, Any, int]] = [(self, arguments, 1)]
        while waiting:
            shape, value, ways = waiting.pop()
            children = len(value) if isinstance(value, dict | list) else 0
            if (steps := steps + ways * len(shape.branches) + children) > _EXPLAINING_STEPS:
                return False
            if children:
                ways *= max(1, sum(not _DESCENDING.isdisjoint(branch) for branch in shape.branches))
                waiting += [(inner, child, ways) for _, child, inner in shape._children(value, True) if inner]
        return True

    def _children(self, value: Any, takes_any: bool) -> Iterator[tuple[str, Any, "Shape | None"]]:
        if isinstance(value, list):
            yield from (("", item, self.items) for item in value if self.branches)
        elif takes_any and not self.fields and not self._patterns:
            yield from ((name, child, self._other_fields) for name, child in value.items() if self.branches)
        else:
            for name, child in value.items():
                shape = self.fields.get(name) or next((s for regex, s in self._patterns if regex.search(name)), None)
                yield name, child, shape

    def _under(self, *keywords: str) -> "Shape":
        return self._of([branch.get(keyword) for branch in self.branches for keyword in keywords])

    def _of(self, schemas: list[Any]) -> "Shape":
        """One shape for the same subschemas, or a schema that refers to itself would grow with every value it met."""
        return self._family.setdefault(frozenset(map(id, schemas)), Shape(schemas, self._root, self._family))

    def _resolve(self, reference: Any) -> Any:
        node = self._root
        try:
            start, *steps = unquote(reference).split("/")
            if start != "#":
                raise LookupError(start)
            for step in steps:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, AttributeError):
            raise ValueError(f"Only references of the form #/... are followed, not {quoted(reference)}.") from None
        return node


def _map_at(schema: JsonObject, keyword: str) -> JsonObject:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}
