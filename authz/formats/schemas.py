"""How a tool's schema is read. `pin`, the tool server and authz must agree on it.

Servers write schemas in every draft of JSON Schema, in OpenAPI's dialect, and with plain mistakes. Refusing them would
protect no one. So a schema is first rewritten in one dialect, with only the keywords that are well formed and that we
can check as every server would. What is left out only narrows values, and the server still enforces it. The pinned
definition itself never changes.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from authz.formats.ijson import MAX_INTEGER, JsonObject
from authz.formats.regex import compile_regex
from authz.formats.text import visible
from authz.formats.values import as_list, list_at, object_at

DEFINITIONS = "#/$defs/"
"""Every reference in a rewritten schema is this and a key of the root's `$defs`."""

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_DEPENDS_ON_UNICODE = re.compile(r"\\[wWdDsSbB]")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAX_INTEGER


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= MAX_INTEGER


_COPIED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), _is_count),
    "multipleOf": lambda value: _is_count(value) and value > 0,  # Validators disagree on multiples of 0.01.
    "uniqueItems": lambda value: type(value) is bool,
    "enum": lambda value: type(value) is list and bool(value),
    "const": lambda _: True,
    # These two check nothing. They tell rules what the server makes of a value.
    "default": lambda _: True,
    "format": lambda value: type(value) is str,
}
"""The keywords that hold no schema, each with the test of whether it is well formed."""
_ANNOTATIONS = {"title", "description", "examples", "$comment"}


def checkable(schema: Any) -> JsonObject:
    """The schema in draft 2020-12, taking at least what the server takes. Raises ValueError if it is too deep."""
    try:
        return _Rewriter(schema).root()
    except RecursionError:
        raise ValueError("The schema is nested too deeply") from None


def compile_schema(rewritten: Any, mask: str | None = None) -> Any:
    """It works offline, and matches patterns in linear time. In its messages, `mask` stands in place of any value."""
    return jsonschema_rs.Draft202012Validator(
        rewritten, validate_formats=False, offline=True, pattern_options=jsonschema_rs.RegexOptions(), mask=mask
    )


def validator_of(schema: Any) -> Any:
    return compile_schema(checkable(schema))


def schema_fault(schema: Any) -> str | None:
    """Why authz cannot check arguments against this schema at all."""
    try:
        validator_of(schema)
    except ValueError as error:
        return visible(str(getattr(error, "message", error)).splitlines()[0])
    return None


class _Rewriter:
    def __init__(self, original: Any) -> None:
        self._original = object_at(original)
        self._names: dict[int, str] = {}
        self._referenced: list[Any] = []

    def root(self) -> JsonObject:
        # Arguments are an object, whatever the schema says.
        root = self._object({key: value for key, value in self._original.items() if key not in ("type", "nullable")})
        definitions = {}
        for target in self._referenced:  # The list grows as the targets are rewritten.
            definitions[self._names[id(target)]] = self._schema(target)
        return root | {"$defs": definitions} if definitions else root

    def _schema(self, schema: Any) -> Any:
        return self._object(schema) if isinstance(schema, dict) else False if schema is False else {}

    def _object(self, schema: JsonObject) -> JsonObject:
        found = {key: value for key, value in schema.items() if key in _COPIED and _COPIED[key](value)}
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if schema.get(exclusive) is True and bound in found:  # As draft 4 writes it.
                found[exclusive] = found.pop(bound)
        found |= _type(schema) | _pattern(schema) | self._fields(schema) | self._items(schema)
        found |= self._combinations(schema)
        return _or_null(found) if True in (schema.get("nullable"), schema.get("x-nullable")) else found

    def _fields(self, schema: JsonObject) -> JsonObject:
        found: JsonObject = {}
        if isinstance(properties := schema.get("properties"), dict):
            found["properties"] = {name: self._schema(each) for name, each in properties.items()}
        if required := list(dict.fromkeys(name for name in list_at(schema, "required") if isinstance(name, str))):
            found["required"] = required
        if isinstance(others := schema.get("additionalProperties"), dict | bool):
            found["additionalProperties"] = self._schema(others)
        elif isinstance(others := schema.get("unevaluatedProperties"), dict) or others is True:
            found["additionalProperties"] = {}
        for pattern, each in object_at(schema, "patternProperties").items():
            if _is_linear(pattern):
                found.setdefault("patternProperties", {})[pattern] = self._schema(each)
            else:
                found["additionalProperties"] = {}  # Any field may be one that the pattern declares.
        if isinstance(names := schema.get("propertyNames"), dict):
            found["propertyNames"] = self._schema(names)
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needs in object_at(schema, keyword).items():
                needed = {"required": needs} if isinstance(needs, list) else needs
                found.setdefault("dependentSchemas", {})[name] = self._schema(needed)
        return found

    def _items(self, schema: JsonObject) -> JsonObject:
        first, rest = schema.get("prefixItems"), schema.get("items")
        if isinstance(rest, list):  # As drafts before 2020-12 write a tuple.
            first, rest = rest, schema.get("additionalItems")
        found: JsonObject = {} if rest is None else {"items": self._schema(rest)}
        if isinstance(first, list) and first:
            found["prefixItems"] = list(map(self._schema, first))
        if isinstance(contains := schema.get("contains"), dict) and schema.get("minContains") != 0:
            found["contains"] = self._schema(contains)
        return found

    def _combinations(self, schema: JsonObject) -> JsonObject:
        found: JsonObject = {}
        parts = list(map(self._schema, list_at(schema, "allOf")))
        # The branches of `oneOf` often overlap, and few servers then refuse the value.
        unions = [list(map(self._schema, each)) for key in ("anyOf", "oneOf") if (each := list_at(schema, key))]
        # A looser schema under `not` or `if` could refuse more, so each is kept only if it needed no rewriting.
        if "not" in schema and _is_unchanged(schema["not"], negated := self._schema(schema["not"])):
            found["not"] = negated
        if "if" in schema:
            outcomes = {key: self._schema(schema[key]) for key in ("then", "else") if key in schema}
            if not _is_unchanged(schema["if"], test := self._schema(schema["if"])):
                test = False
                outcomes["else"] = {"anyOf": [outcomes.pop("then", {}), outcomes.get("else", {})]}
            found |= {"if": test} | outcomes
        if unions:
            found["anyOf"] = unions.pop(0)
        if parts := parts + [{"anyOf": union} for union in unions]:
            found["allOf"] = parts
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if (target := self._target(schema.get(keyword))) is not None:
                if id(target) not in self._names:
                    self._names[id(target)] = str(len(self._names))
                    self._referenced.append(target)
                found["$ref"] = DEFINITIONS + self._names[id(target)]
        return found

    def _target(self, reference: Any) -> Any:
        """None for a reference that leads nowhere in this schema. Nothing is ever fetched."""
        if not isinstance(reference, str):
            return None
        document, _, fragment = reference.partition("#")
        node: Any = _named(self._original, {"$id": document, "id": document}) if document else self._original
        if fragment and not fragment.startswith("/"):
            anchors = {"$anchor": fragment, "$dynamicAnchor": fragment, "$id": f"#{fragment}", "id": f"#{fragment}"}
            return _named(node, anchors)
        try:
            for step in unquote(fragment).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
        return node


def _type(schema: JsonObject) -> JsonObject:
    written = schema.get("type")
    names = list(dict.fromkeys(str(name).lower() for name in as_list(written)))
    if not names or any(name not in _TYPES for name in names):
        return {}
    return {"type": names if isinstance(written, list) else names[0]}


def _pattern(schema: JsonObject) -> JsonObject:
    pattern = schema.get("pattern")
    if not isinstance(pattern, str) or not _is_linear(pattern):
        return {}
    if _DEPENDS_ON_UNICODE.search(pattern):
        # Python counts é as a letter of \w and JavaScript does not, so only ASCII text can be judged.
        pattern = rf"(?:{pattern})|[^\x00-\x7f]"
    return {"pattern": pattern} if _is_linear(pattern) else {}


def _is_linear(pattern: str) -> bool:
    """Whether both of our engines take it. Neither has look-around or back-references."""
    try:
        compile_regex(pattern)
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    return True


def _or_null(schema: JsonObject) -> JsonObject:
    """What OpenAPI means by `nullable`."""
    return {"anyOf": [schema, {"type": "null"}]}


def _is_unchanged(original: Any, rewritten: Any) -> bool:
    if isinstance(original, dict) and isinstance(rewritten, dict):
        is_exact = "$ref" not in original and not isinstance(original.get("format"), str)
        return is_exact and all(
            _is_unchanged(original.get(key), rewritten.get(key))
            for key in original.keys() | rewritten.keys()
            if key in rewritten or key not in _ANNOTATIONS
        )
    if isinstance(original, list) and isinstance(rewritten, list) and len(original) == len(rewritten):
        return all(map(_is_unchanged, original, rewritten))
    return bool(original == rewritten)


def _named(root: Any, names: dict[str, str]) -> Any:
    """The first subschema that has one of these keywords with that value."""
    return next((each for each in _objects(root) if any(each.get(key) == name for key, name in names.items())), None)


def _objects(value: Any) -> Iterator[JsonObject]:
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(child)
