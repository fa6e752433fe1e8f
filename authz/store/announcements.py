"""The webhook's outbox. An event is committed with the change that it tells of, so any replica can send it later."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from authz.core.approvals import ApprovalRequest
from authz.store.base import Transaction
from authz.vocabulary import limits
from authz.vocabulary.approval_states import OPEN_STATES, ApprovalState

Event = Literal["approval.requested", "approval.settled"]
REQUESTED: Event = "approval.requested"
SETTLED: Event = "approval.settled"

OUTCOME_WAIT_SECONDS = 15 * limits.MINUTE
"""How long a spent request's event waits for the call's outcome. After that it says `unknown`."""


class Announcement(NamedTuple):
    approval: str
    event: Event
    due: float
    attempts: int = 0


def add(tx: Transaction, opened: Iterable[ApprovalRequest], events: Collection[Event]) -> None:
    """Until something else settles a request, its end is due when it has expired by every replica's clock."""
    rows = [
        (request.id, event, request.created if event == REQUESTED else request.expires + limits.CLOCK_LEEWAY_SECONDS)
        for request in opened
        for event in events
    ]
    tx.insert("announcements (approval, event, due)", rows)


def note_changes(tx: Transaction, changed: Iterable[ApprovalRequest]) -> None:
    for request in changed:
        if request.state not in OPEN_STATES:
            wait = OUTCOME_WAIT_SECONDS if request.state is ApprovalState.SPENT else 0
            settle_at(tx, request.id, request.changed + wait)


def settle_at(tx: Transaction, approval: str, due: float) -> None:
    """An event that is already being sent is left alone."""
    sql = "UPDATE announcements SET due = ? WHERE approval = ? AND event = ? AND attempts = 0"
    tx.run(sql, due, approval, SETTLED)


def next_due(tx: Transaction, now: float) -> Announcement | None:
    rows = tx.rows("SELECT approval, event, due, attempts FROM announcements WHERE due <= ? ORDER BY due LIMIT 1", now)
    return Announcement(*rows[0]) if rows else None


def claim(tx: Transaction, found: Announcement, until: float) -> bool:
    """True for one of the replicas that found it. If that one dies, the event is due again at `until`."""
    same = "approval = ? AND event = ? AND due = ? AND attempts = ?"
    return bool(tx.run(f"UPDATE announcements SET due = ?, attempts = attempts + 1 WHERE {same}", until, *found))


def put_off(tx: Transaction, claimed: Announcement, until: float) -> None:
    tx.run("UPDATE announcements SET due = ? WHERE approval = ? AND event = ?", until, claimed.approval, claimed.event)


def remove(tx: Transaction, claimed: Announcement) -> None:
    tx.run("DELETE FROM announcements WHERE approval = ? AND event = ?", claimed.approval, claimed.event)


def forget(tx: Transaction, due_before: float) -> None:
    tx.run("DELETE FROM announcements WHERE due < ?", due_before)
