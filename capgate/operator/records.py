"""Records of the audit log as people and scripts read them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from authz.client.connection import Operator
from authz.client.wire import EFFECTS, OUTCOMES, timestamp
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.times import format_time
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import EFFECT_UNSPECIFIED
from authz.vocabulary.reasons import Effect, Outcome, Reason

KINDS = ("decision", "outcome", "session", "approval", "operator")
TIMELINE_KINDS = ("decision", "session", "approval", "operator")
"""Outcome records are left out, since a decision is shown with its outcome."""
UNREADABLE = "unreadable"

_ALWAYS_IN_A_DECISION = dict.fromkeys(
    ("id", "time", "session", "principal", "tool", "arguments", "effect", "reason", "outcome")
)
_PARTICULARS = ("reason", "client", "message", "detail", "runtime", "chosen")
_LATEST_TIME = 2**36
_decode = msgspec.json.Decoder(JsonObject).decode


def audit_request(
    kinds: Sequence[str],
    effect: str | None = None,
    since: float | None = None,
    until: float | None = None,
    **fields: str | int | None,
) -> pb.ListAuditRequest:
    return pb.ListAuditRequest(
        kinds=() if "all" in kinds else kinds,
        effect=EFFECTS.to_wire[Effect(effect)] if effect else EFFECT_UNSPECIFIED,
        since=timestamp(since),
        until=timestamp(until),
        **fields,  # type: ignore[arg-type]
    )


class RecordPage(NamedTuple):
    entries: list[JsonObject]
    """The oldest first."""
    matches: int
    older: int
    """How many of the matches come before this page."""


async def read_page(operator: Operator, request: pb.ListAuditRequest) -> RecordPage:
    request.count = True
    counts, *rest = [message async for message in operator.ListAudit(request)]
    return RecordPage([entry_of(record) for each in rest for record in each.records], counts.matches, counts.older)


def body_of(record: pb.AuditRecord) -> JsonObject:
    """A record that has been tampered with must not hide the others from whoever investigates."""
    try:
        body = _decode(record.body_json)
        if isinstance(body["kind"], str) and 0 <= body["time"] < _LATEST_TIME:
            return body
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    return {"kind": UNREADABLE, "time": 0, "detail": record.body_json.decode(errors="backslashreplace")}


def outcome_of(record: pb.AuditRecord, body: JsonObject) -> str | None:
    """The outcome of a decision, or the one that an outcome record reports."""
    if body["kind"] == "decision":
        return OUTCOMES.from_wire.get(record.outcome, Outcome.UNKNOWN).value
    return body.get("outcome")


def entry_of(record: pb.AuditRecord) -> JsonObject:
    """The body, flat, with its time in RFC 3339 and its place in the log."""
    body = body_of(record)
    entry = body | {"time": format_time(body["time"]), "chain": record.chain, "seq": record.seq, "hash": record.hash}
    if body["kind"] == "decision":
        return _ALWAYS_IN_A_DECISION | entry | {"outcome": outcome_of(record, body)}
    return entry


def verdict(entry: JsonObject) -> str:
    """The one word for a record: its effect, outcome or action."""
    if entry.get("reason") == Reason.OBSERVED:
        return Reason.OBSERVED
    return str(entry.get("effect") or entry.get("outcome") or entry.get("action") or entry["kind"])


def ending(decision: JsonObject) -> str:
    """What became of an allowed call, or why another was not allowed."""
    if decision["effect"] != Effect.ALLOW:
        return str(decision["reason"])
    if isinstance(would := decision.get("would"), dict):
        return f"{decision['outcome']}; if enforced: {would.get('effect')} ({would.get('reason')})"
    if reused := decision.get("reused"):
        return f"{decision['outcome']}; approved for the session in {reused}"
    return str(decision["outcome"])


def is_digest(value: Any) -> bool:
    """Whether it has the form of what the log keeps in place of a secret or very large value."""
    return isinstance(value, dict) and value.keys() == {"sha256", "salt", "bytes"}


def logged_arguments(decision: JsonObject) -> Any:
    """A decision's arguments for a short line, with a word in place of each digest."""

    def worded(value: Any) -> Any:
        if is_digest(value):
            return "(redacted)"
        if isinstance(value, dict):
            return {name: worded(each) for name, each in value.items()}
        return [worded(each) for each in value] if isinstance(value, list) else value

    return worded(decision["arguments"]) if decision.get("redacted") else decision.get("arguments")


def particulars(entry: JsonObject) -> str:
    """What a record says beyond its `verdict`, in one line. It is not escaped."""
    if entry["kind"] == "decision":
        return f"{entry['tool']} {quoted(logged_arguments(entry))}: {ending(entry)}"
    scope = entry.get("scope")
    parts = (
        entry.get("approval"),
        entry.get("tool"),
        entry.get("for_session") and "for the session",
        entry.get("actor") and f"by {entry['actor']}",
        isinstance(scope, dict) and f"under profile {scope.get('profile')}",
        *(quoted(entry[name], 200) for name in _PARTICULARS if entry.get(name)),
    )
    return " ".join(str(part) for part in parts if part)
