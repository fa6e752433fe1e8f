"""MCP tool results, in wire form."""

from authz.client import Decision
from authz.formats import ijson
from authz.formats.ijson import JsonObject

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
    """What a `seen_in` rule reads: the structured content, else the text if it may be JSON."""
    if result.get("isError"):
        return b""
    if result.get("structuredContent") is not None:
        return ijson.dump(result["structuredContent"])
    text = text_of(result).strip()
    return text.encode(errors="replace") if text.startswith(("{", "[")) else b""
