"""A pinned tool definition, and the check of arguments against its schema."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from authz.formats import ijson
from authz.formats.fields import Steps
from authz.formats.ijson import JsonObject
from authz.formats.schemas import validator_of
from authz.formats.text import quoted, visible
from authz.formats.tools import DEFERRED_ONLY
from authz.policy import spellings
from authz.policy.constraints import compile_pattern
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason

_NESTED = {dict, list}
_TYPES: dict[str, set[type]] = {
    "string": {str},
    "integer": {int},
    "number": {int, float},
    "boolean": {bool},
    "array": {list},
    "object": {dict},
    "null": {type(None)},
}
ANY_TYPE = frozenset[type]().union(*_TYPES.values())
_EXPLAINING_STEPS = 10_000
_DESCENDING = {"properties", "patternProperties", "additionalProperties", "items", "prefixItems"}


class PinnedDefinition:
    def __init__(self, name: str, pinned: JsonObject) -> None:
        self.name = name
        self.pinned = pinned
        self.schema = pinned.get("inputSchema", {})
        self.shape = Shape([self.schema], self.schema)
        self._takes_numbers: dict[Steps, bool] = {}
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

    def takes_numbers(self, steps: Steps) -> bool:
        """Whether the schema names numbers among the types of this argument, or of its elements."""
        if steps not in self._takes_numbers:
            try:
                shapes = {self.shape}
                for step in steps:
                    shapes = {level for shape in shapes for level in shape.at(step).levels()}
                found = any(int in shape.types and shape.types != ANY_TYPE for shape in shapes)
            except ValueError:
                found = True  # This part of the schema cannot be read, so assume the worse case.
            self._takes_numbers[steps] = found
        return self._takes_numbers[steps]

    def check(self, arguments: JsonObject) -> None:
        """Raises a Denial unless the arguments fit the schema, and every server reads them as we do."""
        try:
            fits = self.validator.is_valid(arguments)
            undeclared = self.shape.undeclared(arguments, takes_any=False)
            if fits and undeclared is None:
                self._refuse_ambiguous(arguments)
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

    def _refuse_ambiguous(self, arguments: JsonObject) -> None:
        for name, value in arguments.items():
            # The Python SDK parses an argument that is text once more, and passes on the result if its type fits.
            if type(value) is str:
                types = self.shape.at(name).types
                if types != {str} and spellings.container_in(value) in types:
                    cause = "is text that holds JSON, which the tool may parse again. Send the value itself"
                    raise Denial(Reason.INVALID_ARGUMENTS, f"The argument {quoted(name)} {cause}.")
            elif _holds_rounded(value):
                for inner, number, shape in self.shape.at(name).scalars(value, name):
                    if spellings.is_rounded(number) and float not in shape.types:
                        cause = "is an integer beyond ±(2^53 - 1), which servers round in different ways"
                        raise Denial(Reason.INVALID_ARGUMENTS, f"The argument {quoted(inner)} {cause}.")


class Shape:
    """The fields and types that a schema declares, through references and combinators.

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
    def types(self) -> frozenset[type]:
        """The types that this value may have. `int` without `float` is an integer."""
        declared = [schema for schema in self._schemas if schema is not None]
        return self._types_of(declared, {}) if declared else ANY_TYPE

    def at(self, name: str) -> "Shape":
        """The shape of a field, whether it is declared or not."""
        return self._declared(name) or self._other_fields

    def levels(self) -> Iterator["Shape"]:
        """This shape and, if it may be a list, the shapes of its elements at each depth."""
        shape = self
        for _ in range(limits.NESTING_LEVELS):
            yield shape
            if not (shape := shape.items).branches:
                return

    def scalars(self, value: Any, name: str = "") -> Iterator[tuple[str, Any, "Shape"]]:
        """Each text, number and boolean within the value, with the name of its field and its shape."""
        waiting = [(name, value, self)]
        while waiting:
            name, value, shape = waiting.pop()
            if isinstance(value, list):
                waiting += [(name, item, shape.items) for item in value]
            elif isinstance(value, dict):
                waiting += [(key, child, shape.at(key)) for key, child in value.items()]
            elif value is not None:
                yield name, value, shape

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
            yield from ((name, child, self._declared(name)) for name, child in value.items())

    def _declared(self, name: str) -> "Shape | None":
        return self.fields.get(name) or next((shape for regex, shape in self._patterns if regex.search(name)), None)

    def _types_of(self, schema: Any, known: dict[int, frozenset[type]]) -> frozenset[type]:
        """A list holds alternatives. A keyword that is not read here could only have left fewer types."""
        if isinstance(schema, list):
            return frozenset[type]().union(*(self._types_of(each, known) for each in schema))
        if not isinstance(schema, dict):
            return frozenset() if schema is False else ANY_TYPE
        if id(schema) not in known:
            known[id(schema)] = ANY_TYPE  # In case it refers to itself.
            parts = [schema.get("anyOf"), schema.get("oneOf"), *_list_at(schema, "allOf")]
            parts += [self._resolve(schema["$ref"])] if "$ref" in schema else []
            known[id(schema)] = _own_types(schema).intersection(*(self._types_of(part, known) for part in parts))
        return known[id(schema)]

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


def _own_types(schema: JsonObject) -> frozenset[type]:
    if names := [schema["type"]] if isinstance(schema.get("type"), str) else _list_at(schema, "type"):
        return frozenset[type]().union(*(_TYPES.get(str(name), ANY_TYPE) for name in names))
    values = [schema["const"]] if "const" in schema else _list_at(schema, "enum")
    return frozenset(map(type, values)) or ANY_TYPE


def _holds_rounded(value: Any) -> bool:
    if type(value) in _NESTED:
        return any(map(_holds_rounded, value.values() if type(value) is dict else value))
    return type(value) is float and spellings.is_rounded(value)


def _list_at(schema: JsonObject, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _map_at(schema: JsonObject, keyword: str) -> JsonObject:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}
