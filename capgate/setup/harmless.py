"""Which arguments of a read-only tool are known to be harmless, judged by its schema. All others need a bound."""

import re
from collections.abc import Collection
from typing import Any

from authz.formats.ijson import JsonObject
from authz.formats.values import object_at
from tool_server.files.kinds import ArgumentKind, kind_of, words_of

_TYPES = ("boolean", "integer", "number", "null")
_FORMATS = ("date", "date-time", "time", "duration", "uuid")
_NAMES = ("id", "ids", "uuid", "cursor", "date", "timestamp", "timezone", "locale", "language")
_MAY_BE_MORE = re.compile(r"\b(path|file|folder|director|ur[li]|link|command|quer|sql)", re.IGNORECASE)
_ADDS_FIELDS = ("patternProperties", "anyOf", "oneOf", "allOf", "$ref", "$dynamicRef", "if", "dependentSchemas")
_DEEPEST = 6

_TAKES = {
    ArgumentKind.PATH: "a path",
    ArgumentKind.WORKPLACE: "a path",
    ArgumentKind.URL: "a URL",
    ArgumentKind.COMMAND: "a command",
    ArgumentKind.QUERY: "a query",
}


def has_plain_fields(schema: JsonObject) -> bool:
    """Whether `properties` lists every field, with all that it may hold."""
    return isinstance(schema.get("properties", {}), dict) and not any(key in schema for key in _ADDS_FIELDS)


def hides_its_arguments(schema: JsonObject) -> bool:
    """Whether the schema neither lists fields nor forbids them, as happens with a faulty schema library."""
    return "properties" not in schema and schema.get("additionalProperties") is not False and has_plain_fields(schema)


def open_arguments(definition: JsonObject, bounded: Collection[str]) -> dict[str, str]:
    """Each argument that is neither harmless nor bounded, with what it takes."""
    root = definition["inputSchema"]
    return {
        name: "a URL" if object_at(schema).get("format") in ("uri", "url") else _TAKES.get(kind_of(name), "free text")
        for name, schema in root.get("properties", {}).items()
        if name not in bounded and not _is_harmless(name, schema, root.get("$defs"), _DEEPEST)
    }


def _is_harmless(name: str, schema: Any, shared: Any, depth: int) -> bool:
    if not isinstance(schema, dict) or depth == 0:
        return False

    def holds(inner: Any, name: str = name) -> bool:
        described = {"description": schema.get("description")} | inner if isinstance(inner, dict) else None
        return _is_harmless(name, described, shared, depth - 1)

    if "enum" in schema or "const" in schema:
        return True
    if isinstance(reference := schema.get("$ref"), str):
        return isinstance(shared, dict) and holds(shared.get(reference.removeprefix("#/$defs/")))
    if isinstance(branches := schema.get("anyOf") or schema.get("oneOf"), list):
        return all(map(holds, branches))
    match schema.get("type"):
        case list(types):
            return all(holds(schema | {"type": each}) for each in types)
        case "array":
            return "prefixItems" not in schema and holds(schema.get("items"))
        case "object":
            fields = schema.get("properties")
            is_closed = fields and has_plain_fields(schema) and not schema.get("additionalProperties")
            return bool(is_closed) and all(holds(field, key) for key, field in schema["properties"].items())
        case "string":
            if "format" in schema:
                return schema["format"] in _FORMATS
            is_listed = (words_of(name) or [""])[-1] in _NAMES
            return is_listed and not _MAY_BE_MORE.search(str(schema.get("description")))
        case other:
            return other in _TYPES
