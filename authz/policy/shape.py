"""What a schema declares about one value: its types, fields, formats and defaults."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from authz.formats.fields import Steps, values_at
from authz.formats.ijson import JsonObject
from authz.formats.regex import compile_regex
from authz.formats.schemas import DEFINITIONS, checkable
from authz.vocabulary import limits

NESTED = {dict, list}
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


class Shape:
    """The fields and types that a schema declares, through references and combinators.

    Real schemas say nothing of `additionalProperties`, so the validator alone would pass any extra field.
    """

    def __init__(self, schemas: list[Any], root: Any, family: dict[frozenset[int], "Shape"] | None = None) -> None:
        self._schemas = [schema for schema in schemas if schema is not None]
        self.root = root
        """The whole schema, as `checkable` has rewritten it."""
        self._family = {} if family is None else family

    @classmethod
    def of_schema(cls, schema: Any) -> "Shape":
        """Raises ValueError as `checkable` does."""
        root = checkable(schema)
        return cls([root], root)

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
                waiting += [schema.get(keyword) for keyword in ("allOf", "anyOf", "then", "else")]
                waiting += [*schema.get("dependentSchemas", {}).values(), self._target(schema)]
        return list(found.values())

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        declared = [branch.get("properties", {}) for branch in self.branches]
        return {name: self.of([each.get(name) for each in declared]) for own in declared for name in own}

    @cached_property
    def items(self) -> "Shape":
        return self._under("items", "prefixItems")

    @cached_property
    def types(self) -> frozenset[type]:
        """The types that this value may have. `int` without `float` is an integer."""
        return self._types_of(self._schemas, {}) if self._schemas else ANY_TYPE

    @cached_property
    def formats(self) -> frozenset[str]:
        return frozenset(branch["format"] for branch in self.branches if "format" in branch)

    @cached_property
    def defaults(self) -> list[Any]:
        """What the tool takes if this value is left out. Null and empty text only say that there is none."""
        return [branch["default"] for branch in self.branches if branch.get("default") not in (None, "")]

    @cached_property
    def is_open(self) -> bool:
        """Whether this object may take fields that it does not name: it says so, or it names none at all."""
        return self.invites_more or (
            self.takes_any_object and not any("properties" in each for each in self._schemas if each)
        )

    @cached_property
    def invites_more(self) -> bool:
        return any(branch.get("additionalProperties", False) is not False for branch in self.branches)

    @cached_property
    def takes_any_object(self) -> bool:
        """Whether it, or one of its alternatives, is an object that declares no fields."""
        unions = (each["anyOf"] for each in self.branches if "anyOf" in each and not each.get("properties"))
        # An alternative that only lists what is required is a rule about fields that are declared elsewhere.
        alternatives = (self.of([each]) for union in unions for each in union)
        if any(each._is_bare and not each._required for each in alternatives):
            return True
        return not self._schemas or any(self.of([schema])._is_bare for schema in self._schemas)

    def at(self, name: str) -> "Shape":
        """The shape of a field, whether it is declared or not."""
        return self.declared(name) or self._other_fields

    def declared(self, name: str) -> "Shape | None":
        found = self.fields.get(name) or next((shape for regex, shape in self._patterns if regex.search(name)), None)
        return found or (self._other_fields if name in self._required else None)

    def of(self, schemas: list[Any]) -> "Shape":
        """One shape for the same subschemas, or a schema that refers to itself would grow with every value it met."""
        key = frozenset(id(schema) for schema in schemas if schema is not None)
        return self._family.get(key) or self._family.setdefault(key, Shape(schemas, self.root, self._family))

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

    def defaults_within(self, value: Any, steps: Steps) -> Iterator[Any]:
        """The defaults that the tool would take at `steps`, wherever the value has nothing there."""
        if isinstance(value, list):
            yield from (each for item in value for each in self.items.defaults_within(item, steps))
        elif isinstance(value, dict) and steps:
            inner, rest = self.at(steps[0]), steps[1:]
            if value.get(steps[0]) is not None:
                yield from inner.defaults_within(value[steps[0]], rest) if rest else ()
            elif steps[0] not in value or type(None) not in inner.types:
                for default in inner.defaults:
                    yield from (each for each in values_at(default, rest) if each not in (None, ""))
                    yield from inner.defaults_within(default, rest) if rest else ()

    def undeclared(self, value: Any, takes_any: bool = True) -> tuple[Steps, "Shape"] | None:
        """The first field that the schema does not take, and the shape of the object that holds it.

        Without `takes_any`, an object that names no fields takes none, unless its schema invites them.
        """
        if isinstance(value, list):
            nested = (item for item in value if type(item) in NESTED) if self.branches else ()
            return next(filter(None, map(self.items.undeclared, nested)), None)
        if value.keys() <= self.fields.keys() and NESTED.isdisjoint(map(type, value.values())):
            return None  # The usual, flat call.
        takes_more = self.invites_more or (takes_any and self.takes_any_object)
        for name, child in value.items():
            if (shape := self.declared(name)) is None and (not takes_more or self._is_alias(name)):
                return (name,), self
            is_bound = type(child) in NESTED and not (self.takes_any_object and self.fields)
            if is_bound and (inner := (shape or self._other_fields).undeclared(child)):
                return (name, *inner[0]), inner[1]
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
            if children and shape.branches:
                ways *= max(1, sum(not _DESCENDING.isdisjoint(branch) for branch in shape.branches))
                waiting += [(inner, child, ways) for _, child, inner in shape.children(value)]
        return True

    def children(self, value: Any) -> Iterator[tuple[str | int, Any, "Shape"]]:
        if isinstance(value, list):
            yield from ((index, item, self.items) for index, item in enumerate(value))
        elif isinstance(value, dict):
            yield from ((name, child, self.at(name)) for name, child in value.items())

    def _is_alias(self, name: str) -> bool:
        """Whether a server may take this field for a declared one. Go ignores case, and pydantic has aliases."""
        return bool(self.fields) and (name == "__proto__" or _stem(name) in self._stems)

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(_stem, self.fields))

    @cached_property
    def _is_bare(self) -> bool:
        is_closed = any(branch.get("additionalProperties") is False for branch in self.branches)
        return dict in self.types and not (self.fields or self._patterns or is_closed)

    @cached_property
    def _required(self) -> set[str]:
        return {name for branch in self.branches for name in branch.get("required", ())}

    @cached_property
    def _other_fields(self) -> "Shape":
        return self.of([each for branch in self.branches if (each := branch.get("additionalProperties")) is not False])

    @cached_property
    def _patterns(self) -> list[tuple[Any, "Shape"]]:
        return [
            (compile_regex(pattern), self.of([schema]))
            for branch in self.branches
            for pattern, schema in branch.get("patternProperties", {}).items()
        ]

    def _types_of(self, schema: Any, known: dict[int, frozenset[type]]) -> frozenset[type]:
        """A list holds alternatives. A keyword that is not read here could only have left fewer types."""
        if isinstance(schema, list):
            return frozenset[type]().union(*(self._types_of(each, known) for each in schema))
        if not isinstance(schema, dict):
            return frozenset() if schema is False else ANY_TYPE
        if id(schema) not in known:
            known[id(schema)] = ANY_TYPE  # In case it refers to itself.
            parts = [schema.get("anyOf"), *schema.get("allOf", ()), self._target(schema)]
            known[id(schema)] = _own_types(schema).intersection(*(self._types_of(part, known) for part in parts))
        return known[id(schema)]

    def _under(self, *keywords: str) -> "Shape":
        found = (branch.get(keyword) for branch in self.branches for keyword in keywords)
        return self.of([each for schema in found for each in (schema if isinstance(schema, list) else [schema])])

    def _target(self, schema: JsonObject) -> Any:
        return self.root["$defs"][schema["$ref"].removeprefix(DEFINITIONS)] if "$ref" in schema else None


def _own_types(schema: JsonObject) -> frozenset[type]:
    if written := schema.get("type"):
        return frozenset[type]().union(*(_TYPES[name] for name in ([written] if type(written) is str else written)))
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return frozenset(map(type, values)) or ANY_TYPE


def _stem(name: str) -> str:
    """Gives "dryrun" for "dry_run", "DryRun", "dry-run.x" and "dry_run[]"."""
    return re.sub(r"[\W_]", "", re.split(r"(?<=\w)[.\[]", name, maxsplit=1)[0]).casefold()
