"""An embedded set-up on the built-in desk."""

import sqlite3
from contextlib import closing

import capgate

CONFIG = """\
version: 1
servers:
  desk: {builtin: desk}
profiles:
  support:
    budget: {calls: 50}
    tools:
      desk/read_document:
        args: {path: {path: ["public/**", "drafts/**"]}}
      desk/edit_draft:
        args: {path: {path: ["drafts/**"]}, content: any}
      desk/add_ticket_note:
        args: {ticket_id: ticket, note: any}
        approval: required
      desk/request_export:
        args:
          path: {path: ["public/**", "drafts/**"]}
          destination: {email_domain: [partner.example]}
        approval: {deferred: true, expires: 24h}
"""


def desk_session(folder, config=CONFIG):
    if not (path := folder / "capgate.yaml").exists():
        path.write_text(config)
    return capgate.session(profile="support", principal="alice", tickets=["T-100"], config=path)


async def ask(session, tool, **arguments):
    """The id of the request that the call makes."""
    answer = await session.call_tool(tool, arguments)
    assert answer.effect == "pending", answer.text
    return answer.approval


async def ask_export(session, recipient, path="public/handbook.txt"):
    return await ask(session, "request_export", path=path, destination=f"{recipient}@partner.example")


def exports_to(folder, recipient):
    with closing(sqlite3.connect(folder / ".capgate" / "desk.db")) as desk:
        query = "SELECT count(*) FROM outbox WHERE destination = ?"
        return desk.execute(query, [f"{recipient}@partner.example"]).fetchone()[0]
