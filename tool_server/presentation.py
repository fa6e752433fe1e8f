"""Making a server's definitions fit for any client.

Clients validate a list as a whole. Behind Capgate all servers share one list, so one malformed entry would cost the
agent every tool. Only what the client is shown changes here: authz checks calls against the pin.
"""

import re
from typing import Any

import jsonschema_rs
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from authz.formats.ijson import JsonObject
from authz.formats.values import value_at
from tool_server.sameness import SCHEMA_MAPS

UNCACHED = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
"""What a result needs in the revisions with no handshake. A client must not reuse it, since each is a decision."""

_TIMESTAMP = re.compile(
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3])(:[0-5]\d){2}(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)",
    re.ASCII,
)
# Ajv, which the TypeScript client compiles output schemas with, may throw on these where other validators do not.
_RISKY_KEYWORDS = re.compile(r"\$?id|\$(async|anchor|dynamic.*|recursive.*)|nullable|format(Exclusive)?M(in|ax)imum")
_ESCAPE = r"\\[nrtfv^$\\.*+?()\[\]{}|/]"
_IN_CLASS = rf"(?:[^\\\[\]-]|{_ESCAPE}|\\-)"
_CLASS = rf"\[\^?+-?(?:\\[dDwWsS]|{_IN_CLASS}(?:-{_IN_CLASS})?)*+-?\]"
_ATOM = rf"{_CLASS}|{_ESCAPE}|\\[dDwWsS]|[^\\^$*+?(\[\]{{}}|]"
_PORTABLE_PATTERN = re.compile(rf"(?:(?:{_ATOM})(?:(?:[*+?]|\{{\d+(?:,\d*)?\}})\??)?|\(\?:|[(|^$])*+")
"""The regular expressions that JavaScript's strict Unicode mode takes, provided that ours takes them too."""


def tool_for_clients(tool: JsonObject, version: str) -> JsonObject:
    shown = {key: value for key, value in tool.items() if key != "outputSchema"}
    if "execution" in shown:
        shown["execution"] = {"taskSupport": "forbidden"}  # The tool server waits for a task itself.
    shown["inputSchema"] = _object_schema(tool.get("inputSchema"))
    if isinstance(output := tool.get("outputSchema"), dict) and _compiles_everywhere(output):
        if output.get("type") == "object":
            shown["outputSchema"] = _object_schema(output)
        elif version in MODERN_PROTOCOL_VERSIONS:  # The handshake revisions know only objects.
            shown["outputSchema"] = output
    return shown


def list_result(method: str, version: str, key: str, entries: list[JsonObject]) -> JsonObject:
    """An entry loses the fields that miss the protocol's schema. It is left out if it cannot do without them."""
    fitted = (_fitted(method, version, key, _without_odd_time(entry)) for entry in entries)
    return {key: [entry for entry in fitted if entry]} | UNCACHED


def _fitted(method: str, version: str, key: str, entry: JsonObject) -> JsonObject | None:
    try:
        serialize_server_result(method, version, {key: [entry]} | UNCACHED)
    except ValidationError as error:
        faulty = {fault["loc"][2] for fault in error.errors() if len(fault["loc"]) > 2}
        kept = {name: value for name, value in entry.items() if name not in faulty}
        return _fitted(method, version, key, kept) if len(kept) < len(entry) else None
    return entry


def _without_odd_time(entry: JsonObject) -> JsonObject:
    """The TypeScript client insists on a full time with its zone, which the protocol's schema does not."""
    annotations = entry.get("annotations")
    if isinstance(annotations, dict) and not _TIMESTAMP.fullmatch(str(annotations.get("lastModified"))):
        return entry | {"annotations": {key: value for key, value in annotations.items() if key != "lastModified"}}
    return entry


def _object_schema(schema: Any) -> JsonObject:
    mended: JsonObject = (schema if isinstance(schema, dict) else {}) | {"type": "object"}
    for keyword, kind in (("properties", dict), ("required", list), ("$schema", str)):
        if keyword in mended and not isinstance(mended[keyword], kind):
            del mended[keyword]
    if "properties" in mended:
        mended["properties"] = {
            name: each if isinstance(each, dict) else {"not": {}} if each is False else {}
            for name, each in mended["properties"].items()
        }
    if "required" in mended:
        mended["required"] = [name for name in mended["required"] if isinstance(name, str)]
    return mended


def _compiles_everywhere(schema: JsonObject) -> bool:
    """In doubt the answer is no, which costs little: the result still arrives, and the client does not check it."""
    if not _is_portable(schema, schema):
        return False
    try:
        jsonschema_rs.Draft7Validator(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True


def _is_portable(schema: Any, root: JsonObject) -> bool:
    if isinstance(schema, list):
        return all(_is_portable(each, root) for each in schema)
    if not isinstance(schema, dict):
        return True
    return all(_is_portable_keyword(keyword, value, root) for keyword, value in schema.items())


def _is_portable_keyword(keyword: str, value: Any, root: JsonObject) -> bool:
    if keyword == "pattern":
        return isinstance(value, str) and bool(_PORTABLE_PATTERN.fullmatch(value))
    if keyword == "$ref":
        return _leads_to_a_schema(value, root)
    if keyword in SCHEMA_MAPS and isinstance(value, dict):
        names_fit = keyword != "patternProperties" or all(map(_PORTABLE_PATTERN.fullmatch, value))
        return names_fit and _is_portable(list(value.values()), root)
    return not _RISKY_KEYWORDS.fullmatch(keyword) and (keyword, value) != ("enum", []) and _is_portable(value, root)


def _leads_to_a_schema(reference: Any, root: JsonObject) -> bool:
    """Within this schema, and not by way of another reference, which might close a loop."""
    if not isinstance(reference, str) or not re.fullmatch(r"#(/[\w$.-]+)*", reference):
        return False
    target = value_at(root, tuple(reference.split("/")[1:]))
    return isinstance(target, dict) and "$ref" not in target
