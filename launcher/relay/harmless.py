"""Compares a request with harmless.yaml, which explains the notation, and names what is not listed there.

A name is `shape.field`, or `shape.field=value` for one value. These are the names that `model.allow` takes.
"""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from authz.formats.ijson import JsonObject

HARMLESS: JsonObject = yaml.safe_load(Path(__file__).with_name("harmless.yaml").read_bytes())

Rule = str | list[Any] | JsonObject | None

_DATA_URL = r"data:(?!/)[\w.+/;= -]*,.*"
_TEXT_RULES = {
    "data_url": re.compile(_DATA_URL, re.DOTALL),
    "base64": re.compile(rf"{_DATA_URL}|[A-Za-z0-9+/=_\r\n-]*", re.DOTALL),
    # A path or a file's id can be valid base64. So bare data must be a PDF, end in padding, or be too long for a path.
    "file_data": re.compile(
        rf"{_DATA_URL}|(?=JVBERi0|[^/].*=\s*\Z|.{{4096}})[A-Za-z0-9+/\r\n]*={{0,2}}\s*",
        re.DOTALL,
    ),
    # vLLM also takes a JSON Schema here, whole or after Lark's %json, where escapes could hide a `$ref`.
    "grammar": re.compile(r"(?!\s*[{\[])(?!.*(%\s*json|\$ref)).*", re.DOTALL | re.IGNORECASE),
}


class Allowlist:
    """What is harmless in one format of request, and what the user allows besides."""

    def __init__(self, body_format: str, allowed: Collection[str]) -> None:
        self._shapes = HARMLESS["shared"] | HARMLESS[body_format]
        self._allowed = allowed

    def unknown(self, name: str, value: Any, rule: Rule) -> Iterator[str]:
        """The names of all in `value` that `rule` does not cover. Deletes the unknown fields that are null."""
        if value is None or rule == "opaque" or name in self._allowed:
            return
        if rule == "schema":
            if not isinstance(value, dict | bool):
                yield name  # A server may parse a schema that comes as text.
            elif _refers_elsewhere(value):
                yield from self._unless_allowed("schema.$ref")
        elif isinstance(value, list):
            for item in value:
                yield from self.unknown(name, item, rule)
        elif isinstance(rule, str) and rule not in _TEXT_RULES:
            yield from self._unknown_in_shape(name, value, rule)
        elif isinstance(value, dict):
            yield from self.unknown_fields(name, value, rule) if isinstance(rule, dict) else [name]
        elif isinstance(rule, list):
            if value not in rule:
                yield from self._unless_allowed(_with_value(name, value))
        elif isinstance(rule, dict) or (rule and not _TEXT_RULES[rule].fullmatch(str(value))):
            yield name

    def unknown_fields(self, name: str, value: JsonObject, fields: JsonObject) -> Iterator[str]:
        """Fields match exactly, so `Model` cannot stand in for `model` at a server that ignores case."""
        for field, content in list(value.items()):
            if field in fields:
                yield from self.unknown(f"{name}.{field}", content, fields[field])
            elif content is None and f"{name}.{field}" not in self._allowed:
                del value[field]  # SDKs write null for all that is unset.
            else:
                yield from self._unless_allowed(f"{name}.{field}")

    def _unknown_in_shape(self, name: str, value: Any, shape_name: str) -> Iterator[str]:
        shape = self._shapes[shape_name]
        if not isinstance(value, dict):
            yield from self.unknown(name, value, shape.get("text", []))
            return
        fields = shape.get("fields", {})
        if "types" in shape:
            kind = shape.get("untyped") if value.get("type") is None else value["type"]
            if not isinstance(kind, str) or kind not in shape["types"]:
                # A type that the user allows passes with all its fields, but not with a second spelling of `type`.
                yield from self._unless_allowed(_with_value(f"{shape_name}.type", kind))
                yield from (f"{shape_name}.{field}" for field in value if field != "type" and field.lower() == "type")
                return
            fields = fields | shape["types"][kind] | {"type": None}
            required = shape.get("required", {}).get(kind)
            if required and not value.get(required):
                yield from self._unless_allowed(_with_value(f"{shape_name}.{required}", None))
        yield from self.unknown_fields(shape_name, value, fields)

    def _unless_allowed(self, name: str) -> Iterator[str]:
        if name not in self._allowed:
            yield name


def _with_value(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"


def _refers_elsewhere(schema: Any) -> bool:
    """Some servers fetch a `$ref` when they turn a schema into a grammar."""
    if isinstance(schema, dict):
        references = (value for key, value in schema.items() if key.lower() in ("$ref", "$dynamicref"))
        if any(isinstance(reference, str) and not reference.startswith("#") for reference in references):
            return True
        schema = list(schema.values())
    return isinstance(schema, list) and any(map(_refers_elsewhere, schema))
