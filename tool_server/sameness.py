"""When two definitions mean the same. Many servers build a schema from sets, whose order differs at each start."""

from typing import Any

from authz.formats import ijson
from authz.formats.ijson import JsonObject

SCHEMA_MAPS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
"""The keywords whose values map names, which are no keywords, to schemas."""
_UNORDERED_VALUES = {"required", "enum", "type", "examples"}
_UNORDERED_SCHEMAS = {"anyOf", "oneOf", "allOf"}
_VALUES = {"const", "default", "example"}


def are_same(one: JsonObject | None, other: JsonObject | None) -> bool:
    return ijson.digest(one and normal_form(one)) == ijson.digest(other and normal_form(other))


def normal_form(definition: JsonObject) -> JsonObject:
    """For comparing only. A pin is stored and digested as it came, so earlier pins and approvals stay valid."""
    return {
        key: _normal_schema(value) if key in ("inputSchema", "outputSchema") else value
        for key, value in definition.items()
        if value is not None
    }


def _normal_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_normal_schema(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {key: _normal_value(key, value) for key, value in schema.items() if (key, value) != ("required", [])}


def _normal_value(keyword: str, value: Any) -> Any:
    if keyword in _UNORDERED_VALUES:
        return _sorted(value)
    if keyword in _UNORDERED_SCHEMAS:
        return _sorted(_normal_schema(value))
    if keyword == "dependentRequired" and isinstance(value, dict):
        return {name: _sorted(names) for name, names in value.items()}
    if keyword in SCHEMA_MAPS and isinstance(value, dict):
        return {name: _normal_schema(schema) for name, schema in value.items()}
    return value if keyword in _VALUES else _normal_schema(value)


def _sorted(values: Any) -> Any:
    return sorted(values, key=ijson.digest) if isinstance(values, list) else values
