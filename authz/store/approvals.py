"""The tables of requests for approval."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from authz.core.approvals import ApprovalRequest
from authz.store.base import Row, Transaction
from authz.vocabulary.approval_states import LIVE_STATES, OPEN_STATES, ApprovalState

_decode = msgspec.json.Decoder(ApprovalRequest).decode
_encode = msgspec.json.Encoder().encode
_OPEN, LIVE = (f"state IN {tuple(state.value for state in states)}" for states in (OPEN_STATES, LIVE_STATES))


class Contents(NamedTuple):
    """As JSON."""

    id: str
    arguments: str
    preview: str
    redacted: str | None = None


def read_requests(tx: Transaction, ids: Collection[str]) -> dict[str, ApprovalRequest]:
    return requests_in(tx.rows("SELECT id, body FROM approvals WHERE id IN ?", list(ids))) if ids else {}


def read_live(tx: Transaction, roots: Collection[str], now: float) -> dict[str, ApprovalRequest]:
    """What a call in these delegation trees could wait for, spend, or be refused by."""
    sql = f"SELECT id, body FROM approvals WHERE root IN ? AND expires > ? AND {LIVE}"
    return requests_in(tx.rows(sql, list(roots), now)) if roots else {}


def read_of_trees(tx: Transaction, roots: Collection[str], unexpired_at: float = 0) -> list[ApprovalRequest]:
    rows = tx.rows("SELECT body FROM approvals WHERE root IN ? AND expires > ?", list(roots), unexpired_at)
    return [_decode(body) for (body,) in rows]


def find_requests(tx: Transaction, states: Sequence[ApprovalState], now: float) -> list[ApprovalRequest]:
    """The oldest first."""
    return list(newest_requests(tx, states, now))[::-1]


def newest_requests(
    tx: Transaction, states: Sequence[ApprovalState], now: float, session: str = "", by_decision: bool = False
) -> Iterator[ApprovalRequest]:
    """Those in any of the states, or in any at all."""
    clauses: list[str] = []
    parameters: list[Any] = []
    for state in states:
        if state is ApprovalState.EXPIRED:
            clauses.append(f"({_OPEN} AND expires <= ?)")
            parameters.append(now)
        else:
            clauses.append("(state = ? AND expires > ?)")
            parameters += [state.value, now if state in OPEN_STATES else 0]
    where = f"({' OR '.join(clauses) or 'TRUE'})"
    if session:
        where += " AND session = ?"
        parameters.append(session)
    decided = f"CASE WHEN {_OPEN} AND expires <= {now:f} THEN expires ELSE coalesce(decided, created) END"
    rows = tx.newest_first("approvals", decided if by_decision else "created", where, *parameters)
    return (_decode(body) for _, body in rows)


def approved_for_session(tx: Transaction, since: float) -> list[ApprovalRequest]:
    """Those made since then, unless it is on record that the approval has ended."""
    rows = tx.rows("SELECT body FROM approvals WHERE created >= ? AND body LIKE ?", since, '%"for_session":true%')
    return [each for each in (_decode(body) for (body,) in rows) if each.for_session and not each.reuse_ended]


def put_requests(tx: Transaction, requests: Collection[ApprovalRequest], contents: Sequence[Contents]) -> None:
    tx.insert(
        "approvals (id, root, session, state, created, expires, decided, body)",
        [
            (r.id, r.root, r.scope.session, r.state.value, r.created, r.expires, r.decided or None, _encode(r).decode())
            for r in requests
        ],
        "ON CONFLICT (id) DO UPDATE SET state = excluded.state, decided = excluded.decided, body = excluded.body",
    )
    tx.insert("approval_contents (id, arguments, preview, redacted)", contents)
    tx.must_sync = True


def read_contents(tx: Transaction, id: str) -> Contents:
    return Contents(*tx.rows("SELECT id, arguments, preview FROM approval_contents WHERE id = ?", id)[0])


def read_short_arguments(tx: Transaction, ids: Collection[str], max_bytes: int) -> dict[str, str]:
    sql = "SELECT id, arguments FROM approval_contents WHERE id IN ? AND length(arguments) <= ?"
    return {id: text for id, text in tx.rows(sql, list(ids), max_bytes) if len(text.encode()) <= max_bytes}


def redact_settled(tx: Transaction, now: float) -> None:
    """An approver had to see the redacted arguments. Once nothing can run any more, no one has to."""
    tx.run(
        "UPDATE approval_contents SET arguments = redacted, preview = '', redacted = NULL WHERE redacted IS NOT NULL "
        "AND NOT EXISTS "
        f"(SELECT 1 FROM approvals WHERE approvals.id = approval_contents.id AND {_OPEN} AND expires > ?)",
        now,
    )


def forget_requests(tx: Transaction, expired_before: float) -> None:
    tx.run("DELETE FROM approval_contents WHERE id IN (SELECT id FROM approvals WHERE expires < ?)", expired_before)
    tx.run("DELETE FROM approvals WHERE expires < ?", expired_before)


def forget_trees(tx: Transaction, roots: Collection[str]) -> None:
    tx.run("DELETE FROM approval_contents WHERE id IN (SELECT id FROM approvals WHERE root IN ?)", list(roots))
    tx.run("DELETE FROM approvals WHERE root IN ?", list(roots))


def erase_contents(tx: Transaction, ids: Collection[str]) -> None:
    tx.run("UPDATE approval_contents SET arguments = '{}', preview = '', redacted = NULL WHERE id IN ?", list(ids))


def oldest_waiting(tx: Transaction, now: float) -> float | None:
    """When the request that has waited longest for a person was made."""
    [(created,)] = tx.rows("SELECT min(created + 0) FROM approvals WHERE state = 'pending' AND expires > ?", now)
    return None if created is None else float(created)


def requests_in(rows: list[Row]) -> dict[str, ApprovalRequest]:
    return {id: _decode(body) for id, body in rows}
