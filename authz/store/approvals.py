"""The tables of requests for approval."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from authz.core.approvals import ApprovalRequest
from authz.store.base import Row, Transaction
from authz.vocabulary.approval_states import LIVE_STATES, OPEN_STATES, ApprovalState

_decode = msgspec.json.Decoder(ApprovalRequest).decode
_OPEN, _LIVE = (f"state IN {tuple(state.value for state in states)}" for states in (OPEN_STATES, LIVE_STATES))


class Contents(NamedTuple):
    """As JSON."""

    id: str
    arguments: str
    preview: str
    redacted: str | None = None


def read_requests(tx: Transaction, ids: Collection[str]) -> dict[str, ApprovalRequest]:
    return _by_id(tx.rows("SELECT id, body FROM approvals WHERE id IN ?", list(ids))) if ids else {}


def read_live(tx: Transaction, roots: Collection[str], now: float) -> dict[str, ApprovalRequest]:
    """What a call in these delegation trees could wait for, spend, or be refused by."""
    sql = f"SELECT id, body FROM approvals WHERE root IN ? AND expires > ? AND {_LIVE}"
    return _by_id(tx.rows(sql, list(roots), now)) if roots else {}


def find_requests(
    tx: Transaction, states: Sequence[ApprovalState], now: float, session: str = "", limit: int = 2**31
) -> dict[str, ApprovalRequest]:
    """The newest `limit` in any of the states (or in any at all), the oldest first."""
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
    rows = tx.rows(f"SELECT id, body FROM approvals WHERE {where} ORDER BY created DESC LIMIT ?", *parameters, limit)
    return _by_id(rows[::-1])


def put_requests(tx: Transaction, requests: Collection[ApprovalRequest], contents: Sequence[Contents]) -> None:
    tx.insert(
        "approvals (id, root, session, state, created, expires, body)",
        [
            (r.id, r.root, r.scope.session, r.state.value, r.created, r.expires, msgspec.json.encode(r).decode())
            for r in requests
        ],
        "ON CONFLICT (id) DO UPDATE SET state = excluded.state, body = excluded.body",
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


def _by_id(rows: list[Row]) -> dict[str, ApprovalRequest]:
    return {id: _decode(body) for id, body in rows}
