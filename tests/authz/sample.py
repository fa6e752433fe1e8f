"""Tool definitions and a policy that the service's tests share."""

from authz.formats.tools import DEFERRED_ONLY

TEXT = {"type": "string"}


def tool(name, /, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def server(*tools):
    return {each["name"]: each for each in tools}


PINS = {
    "desk": server(
        tool("read_document", path=TEXT),
        tool("edit_draft", path=TEXT, content=TEXT),
        tool("read_ticket", ticket_id=TEXT),
        tool("request_export", path=TEXT, destination=TEXT) | {"_meta": {DEFERRED_ONLY: True}},
    ),
    "billing": server(tool("refund", amount={"type": "number"}), tool("close_account", name=TEXT)),
    "web": server(tool("search", query=TEXT), tool("fetch", id=TEXT), tool("send", to=TEXT)),
}

CONFIG = """\
version: 1
principals:
  alice: {department: support}
profiles:
  support:
    tools:
      desk/read_document:
        args: {path: {path: ["public/**", "drafts/**"]}}
      desk/read_ticket:
        args: {ticket_id: ticket}
      desk/edit_draft:
        approval: required
        redact: [content]
      desk/request_export:
        approval: {deferred: true, expires: 24h}
  narrow:
    budget: {calls: 3}
    tools:
      desk/read_document:
        args: {path: {path: ["public/faq/**", "private/**"]}}
  refunds:
    tools:
      billing/refund:
        limits: [{sum: amount, max: 500}]
  per_ticket:
    tools:
      billing/refund:
        limits: [{sum: amount, max: 100, per: ticket, window: 30d}]
  quorum:
    tools:
      billing/close_account:
        approval: {approvers: [alice, bob, carol], count: 2, not_self: true}
  hasty:
    tools:
      billing/close_account:
        approval: {expires: 1s}
  turns:
    budget: {turns: 2, calls_per_turn: 1, model_requests: 3, model_requests_per_turn: 2}
    tools:
      web/search: {}
  research:
    tools:
      web/search: {marks: [untrusted]}
      web/fetch:
        args: {id: [{seen_in: {tool: web/search, field: hits.id, scope: latest}}, chosen]}
      web/send:
        approval: {when: "'untrusted' in session.labels"}
"""

HANDBOOK = ("desk/read_document", {"path": "public/handbook.txt"})
DRAFT = ("desk/edit_draft", {"path": "drafts/reply.txt", "content": "Dear customer"})
EXPORT = ("desk/request_export", {"path": "drafts/reply.txt", "destination": "a@partner.example"})
