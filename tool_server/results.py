"""MCP tool results, in wire form."""

import json
from contextlib import suppress

from authz.client import Decision
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.values import object_at, objects_at
from authz.vocabulary import limits

DECISION_KEY = "capgate/decision"


def error_result(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def data_result(data: JsonObject, text: str | None = None) -> JsonObject:
    content = [{"type": "text", "text": ijson.dump(data).decode() if text is None else text}]
    return {"content": content, "structuredContent": data, "isError": False}


def with_decision(result: JsonObject, decision: Decision) -> JsonObject:
    """Replaces whatever the tool itself put under our key."""
    ours = {"effect": decision.effect.value, "reason": decision.reason.value, "id": decision.id}
    if decision.approval:
        ours["approval"] = decision.approval
    return result | {"_meta": (result.get("_meta") or {}) | {DECISION_KEY: ours}}


def text_of(result: JsonObject) -> str:
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def data_of(result: JsonObject) -> bytes:
    """What a `seen_in` rule reads: a JSON list of the result's fields and, if there is room, of its text."""
    if result.get("isError"):
        return b""
    text = "\n".join([text_of(result), *_resource_texts(result)]).strip().encode(errors="replace")
    fields = _fields_of(result)
    parts = [fields] if fields else []
    if text and text != fields:
        quoted = ijson.dump(text.decode())
        if len(fields) + len(quoted) + len("[,]") <= limits.REPORTED_RESULT_BYTES:
            parts.append(quoted)
    return b"[" + b",".join(parts) + b"]"


def _fields_of(result: JsonObject) -> bytes:
    """The structured content, else the text if it is a JSON object or list."""
    if result.get("structuredContent") is not None:
        return ijson.dump(result["structuredContent"])
    text = text_of(result).strip().encode(errors="replace")
    with suppress(ValueError, RecursionError):
        if text.startswith((b"{", b"[")) and json.loads(text):
            return text
    return b""


def _resource_texts(result: JsonObject) -> list[str]:
    """Of the resources that are embedded in a tool's result, or that were read."""
    embedded = [object_at(block, "resource") for block in result["content"] if block["type"] == "resource"]
    parts = [*embedded, *objects_at(result, "structuredContent", "contents")]
    return [part["text"] for part in parts if isinstance(part.get("text"), str)]
