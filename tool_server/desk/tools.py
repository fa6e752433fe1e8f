"""What each of the desk's tools does. None of this decides who may."""

import sqlite3
import time
from collections.abc import Callable
from typing import NamedTuple

from authz.client import Decision
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.times import format_time
from authz.vocabulary import limits
from authz.vocabulary.reasons import Reason
from tool_server.results import data_result

_PREVIEWED_CHARACTERS = 64 * limits.KIB


class Declined(Exception):
    """The tool cannot do what it was asked, and has changed nothing."""


class Found(NamedTuple):
    """The resource that a call is about. One that does not exist has blank facts, so a rule reads both alike."""

    facts: JsonObject
    data: JsonObject | None
    what: str

    def require(self) -> JsonObject:
        if self.data is None:
            raise Declined(f"There is no {self.what}.")
        return self.data


class Tool(NamedTuple):
    find: Callable[[sqlite3.Connection, JsonObject], Found]
    read: Callable[[Found], JsonObject] | None = None
    write: Callable[[sqlite3.Connection, Found, JsonObject, Decision], JsonObject] | None = None
    preview: Callable[[JsonObject, JsonObject], JsonObject] | None = None


def _find_document(db: sqlite3.Connection, arguments: JsonObject) -> Found:
    path = _text(arguments, "path")
    row = db.execute("SELECT path, version, content FROM documents WHERE path = ?", (path,)).fetchone()
    return Found({"version": row["version"] if row else 0}, row and dict(row), f"document {quoted(path)}")


def _find_ticket(db: sqlite3.Connection, arguments: JsonObject) -> Found:
    id = _text(arguments, "ticket_id")
    query = "SELECT id AS ticket_id, department, customer, subject, body FROM tickets WHERE id = ?"
    row = db.execute(query, (id,)).fetchone()
    notes = [note for (note,) in db.execute("SELECT note FROM notes WHERE ticket = ? ORDER BY id", (id,))]
    ticket = row and dict(row, notes=notes)
    return Found({"department": row["department"] if row else ""}, ticket, f"ticket {quoted(id)}")


def _read_document(document: Found) -> JsonObject:
    return data_result(document.require(), text=document.require()["content"])


def _edit_draft(db: sqlite3.Connection, draft: Found, arguments: JsonObject, _: Decision) -> JsonObject:
    path, version = arguments["path"], draft.facts["version"] + 1
    folder, *names = path.split("/")
    if folder != "drafts" or not names or {"", ".", ".."} & set(names):
        raise Declined("Only a document under drafts/ can be edited.")
    db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", (path, version, arguments["content"]))
    return {"path": path, "version": version}


def _add_note(db: sqlite3.Connection, ticket: Found, arguments: JsonObject, _: Decision) -> JsonObject:
    id = ticket.require()["ticket_id"]
    added = db.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?)", (id, arguments["note"], format_time(time.time())))
    return {"ticket_id": id, "note_id": added.lastrowid}


def _export(db: sqlite3.Connection, document: Found, arguments: JsonObject, decision: Decision) -> JsonObject:
    if decision.reason is not Reason.APPROVED:
        raise Declined("An export needs a person's approval, and this one had none.")
    row = _preview_export(document.require(), arguments) | {
        "decision": decision.id,
        "created": format_time(time.time()),
    }
    added = db.execute(
        "INSERT INTO outbox VALUES (NULL, :decision, :path, :version, :content, :destination, :created)", row
    )
    return {name: row[name] for name in ("path", "version", "destination")} | {"outbox_id": added.lastrowid}


def _preview_edit(draft: JsonObject, _: JsonObject) -> JsonObject:
    content = draft["content"]
    shown = content if len(content) <= _PREVIEWED_CHARACTERS else content[:_PREVIEWED_CHARACTERS] + "… (cut short)"
    return {"path": draft["path"], "version": draft["version"], "current_content": shown}


def _preview_export(document: JsonObject, arguments: JsonObject) -> JsonObject:
    return document | {"destination": _text(arguments, "destination")}


def _text(arguments: JsonObject, name: str) -> str:
    """The schema is checked later, by authz."""
    value = arguments.get(name)
    return value if isinstance(value, str) else ""


TOOLS = {
    "read_document": Tool(_find_document, read=_read_document),
    "edit_draft": Tool(_find_document, write=_edit_draft, preview=_preview_edit),
    "read_ticket": Tool(_find_ticket, read=lambda ticket: data_result(ticket.require())),
    "add_ticket_note": Tool(_find_ticket, write=_add_note),
    "request_export": Tool(_find_document, write=_export, preview=_preview_export),
}
