"""The desk's five tools. Users have pinned these: any change here hides the tool until they pin again."""

from authz.formats.ijson import JsonObject
from authz.formats.tools import DEFERRED_ONLY

_TEXT = {"type": "string"}
_NUMBER = {"type": "integer"}
_PATH = _TEXT | {"description": "The document's path, such as public/handbook.txt."}
_TICKET = _TEXT | {"description": "The ticket's id, such as T-100."}
_READS = {"readOnlyHint": True, "openWorldHint": False}
_ADDS = {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False}


def _object(**properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


_TOOLS: list[JsonObject] = [
    {
        "name": "read_document",
        "description": "Read a document.",
        "inputSchema": _object(path=_PATH),
        "outputSchema": _object(path=_TEXT, version=_NUMBER, content=_TEXT),
        "annotations": _READS,
    },
    {
        "name": "edit_draft",
        "description": "Replace the content of a draft, or start a new one. Drafts are under drafts/.",
        "inputSchema": _object(
            path=_TEXT | {"description": "The draft's path, such as drafts/reply.txt."},
            content=_TEXT | {"description": "The whole new text."},
        ),
        "outputSchema": _object(path=_TEXT, version=_NUMBER),
        "annotations": _ADDS | {"destructiveHint": True},
    },
    {
        "name": "read_ticket",
        "description": "Read a ticket and its notes.",
        "inputSchema": _object(ticket_id=_TICKET),
        "outputSchema": _object(
            ticket_id=_TEXT,
            department=_TEXT,
            customer=_TEXT,
            subject=_TEXT,
            body=_TEXT,
            notes={"type": "array", "items": _TEXT},
        ),
        "annotations": _READS,
    },
    {
        "name": "add_ticket_note",
        "description": "Add an internal note to a ticket.",
        "inputSchema": _object(ticket_id=_TICKET, note=_TEXT | {"description": "The note's text.", "minLength": 1}),
        "outputSchema": _object(ticket_id=_TEXT, note_id=_NUMBER),
        "annotations": _ADDS,
    },
    {
        "name": "request_export",
        "description": "Ask for a document to be sent to an outside address. Nothing leaves until a person approves.",
        "inputSchema": _object(path=_PATH, destination=_TEXT | {"description": "One email address."}),
        "outputSchema": _object(path=_TEXT, version=_NUMBER, destination=_TEXT, outbox_id=_NUMBER),
        "annotations": _ADDS | {"openWorldHint": True},
        "_meta": {DEFERRED_ONLY: True},
    },
]

DEFINITIONS: dict[str, JsonObject] = {tool["name"]: tool for tool in _TOOLS}
