"""A desk, a profile and `capgate run`, for the tests that take the whole path."""

import sqlite3
from contextlib import closing

from tests.support.cli import CAPGATE, capgate_json

TOOLS = {
    "desk/read_document": {"args": {"path": {"path": ["public/**"]}}},
    "desk/add_ticket_note": {"args": {"ticket_id": "ticket", "note": "any"}},
    "desk/request_export": {"approval": {"deferred": True}},
}
NAMES = sorted(name.removeprefix("desk/") for name in TOOLS)
GRANT = ["--profile", "support", "--principal", "alice", "--ticket", "T-100"]

HANDBOOK = ("read_document", {"path": "public/handbook.txt"})
SECRETS = ("read_document", {"path": "private/customer-secrets.txt"})
NOTE = ("add_ticket_note", {"ticket_id": "T-100", "note": "Answered from the handbook."})
FOREIGN_NOTE = ("add_ticket_note", {"ticket_id": "T-200", "note": "Not ours."})
EXPORT = ("request_export", {"path": "public/handbook.txt", "destination": "a@partner.example"})


def set_up(project, model=None, servers=None, **profile):
    project.configure(
        servers={"desk": {"builtin": "desk"}} | (servers or {}),
        profiles={"support": {"tools": TOOLS} | profile},
        **({"model": model} if model else {}),
    )


def run_command(*arguments):
    return [*CAPGATE, "run", *GRANT, *map(str, arguments)]


def decisions(project):
    listed = capgate_json(project.folder, "audit", "list")
    return [(row["tool"].removeprefix("desk/"), row["arguments"], row["reason"]) for row in listed]


def desk_text(project):
    with closing(sqlite3.connect(project.folder / ".capgate/desk.db")) as database:
        return "\n".join(database.iterdump())


def outbox_rows(project):
    return desk_text(project).count('INSERT INTO "outbox"')
