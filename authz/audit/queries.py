"""Searching the log, a page at a time, so that no reader holds the store or much memory."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

from authz.audit import records
from authz.audit.chain import position_of
from authz.audit.records import DecisionRecord
from authz.store.base import Row, Transaction
from authz.vocabulary.reasons import Effect, Outcome

PAGE_RECORDS = 128
"""With the largest records, a page is still well within one gRPC message."""

_SELECT = (
    "SELECT a.time, a.position, a.body, a.hash, a.seal, a.kind, a.result, o.result FROM audit a "
    "LEFT JOIN audit o ON a.kind = 'decision' AND o.id = a.id AND o.kind = 'outcome'"
)

Cursor = tuple[float, int]
"""A record's time and position."""


class FoundRecord(NamedTuple):
    cursor: Cursor
    body: str
    hash: str
    seal: str
    outcome: Outcome | None
    """Of a decision."""


class Filter(NamedTuple):
    kinds: Sequence[str] = ()
    session: str = ""
    principal: str = ""
    ticket: str = ""
    tool: str = ""
    effect: str = ""
    id: str = ""
    since: float | None = None
    until: float | None = None
    before: Cursor | None = None

    def where(self) -> tuple[str, list[Any]]:
        clauses = {
            "a.kind IN ?": list(self.kinds),
            "a.session = ?": self.session,
            "a.principal = ?": self.principal,
            "a.session IN (SELECT session FROM session_tickets WHERE ticket = ?)": self.ticket,
            "a.tool = ?": self.tool,
            "a.result = ?": self.effect,
            "a.id = ?": self.id,
            "a.time >= ?": self.since,
            "a.time < ?": self.until,
        }
        used = {clause: value for clause, value in clauses.items() if value not in (None, "", [])}
        where, parameters = " AND ".join(used) or "TRUE", list(used.values())
        if self.before is None:
            return where, parameters
        time, position = self.before
        return f"{where} AND a.time <= ? AND (a.time < ? OR a.position < ?)", [*parameters, time, time, position]


def page_after(tx: Transaction, filter: Filter, cursor: Cursor | None) -> list[FoundRecord]:
    time, position = cursor or (filter.since or 0.0, -1)
    where, parameters = filter._replace(since=time).where()
    sql = f"{_SELECT} WHERE {where} AND (a.time > ? OR a.position > ?) ORDER BY a.time, a.position LIMIT ?"
    return _found(tx.rows(sql, *parameters, time, position, PAGE_RECORDS))


def page_of_chain(tx: Transaction, filter: Filter, chain: int, after_seq: int, last_seq: int) -> list[FoundRecord]:
    where, parameters = filter.where()
    sql = f"{_SELECT} WHERE {where} AND a.position > ? AND a.position <= ? ORDER BY a.position"
    return _found(tx.rows(sql, *parameters, position_of(chain, after_seq), position_of(chain, last_seq)))


def cursor_before_last(tx: Transaction, filter: Filter, count: int) -> Cursor | None:
    """Where to begin so as to get only the newest `count` matches."""
    where, parameters = filter.where()
    sql = f"SELECT a.time, a.position FROM audit a WHERE {where} ORDER BY a.time DESC, a.position DESC LIMIT 1 OFFSET ?"
    rows = tx.rows(sql, *parameters, count)
    return (rows[0][0], rows[0][1]) if rows else None


def newest_time(tx: Transaction) -> float:
    return float(tx.rows("SELECT coalesce(max(time), 0) FROM audit")[0][0])


def cursor_at(tx: Transaction, chain: int, seq: int) -> Cursor | None:
    rows = tx.rows("SELECT time, position FROM audit WHERE position = ?", position_of(chain, seq))
    return (rows[0][0], rows[0][1]) if rows else None


def count(tx: Transaction, filter: Filter) -> int:
    where, parameters = filter.where()
    return int(tx.rows(f"SELECT count(*) FROM audit a WHERE {where}", *parameters)[0][0])


def count_by_time(tx: Transaction, since: float, until: float | None, bucket_seconds: int) -> list[Row]:
    """Rows of bucket number, effect and count."""
    # SQLite may lack floor(), and a division is inexact at a bucket's edge. So this finds the nearest edge, and then
    # compares the time with it, exactly as a search from that edge would.
    where, parameters = Filter(["decision"], since=since, until=until).where()
    nearest = f"SELECT time, result, round((time - ?) / ?) AS edge FROM audit a WHERE {where}"
    return tx.rows(
        "SELECT CASE WHEN time < ? + edge * ? THEN edge - 1 ELSE edge END, result, count(*) "
        f"FROM ({nearest}) AS decisions GROUP BY 1, 2 ORDER BY 1",
        *(since, bucket_seconds, since, bucket_seconds, *parameters),
    )


def count_by_session(tx: Transaction, sessions: Collection[str], kid: str = "") -> list[Row]:
    """Rows of session, effect, tool and count."""
    return tx.rows(
        "SELECT session, result, tool, count(*) FROM audit WHERE session IN ? AND kind = 'decision' "
        f"AND {'kid = ?' if kid else 'TRUE'} GROUP BY 1, 2, 3",
        *(list(sessions), *filter(None, [kid])),
    )


def sessions_under_key(tx: Transaction, kid: str, since: float, limit: int) -> list[str]:
    sql = "SELECT session FROM audit WHERE time >= ? AND kid = ? GROUP BY 1 ORDER BY max(time) DESC LIMIT ?"
    return [session for (session,) in tx.rows(sql, since, kid, limit)]


def read_decisions(tx: Transaction, ids: list[str]) -> tuple[dict[str, DecisionRecord], dict[str, Outcome]]:
    """The decisions of these ids that exist, and the outcomes that were reported."""
    return decisions_in(tx.rows("SELECT id, kind, result, body FROM audit WHERE id IN ?", ids) if ids else [])


def decisions_in(rows: list[Row]) -> tuple[dict[str, DecisionRecord], dict[str, Outcome]]:
    decisions, outcomes = {}, {}
    for id, kind, result, body in rows:
        if kind == "decision":
            decisions[id] = cast("DecisionRecord", records.decode(body))
        elif kind == "outcome":
            outcomes[id] = Outcome(result)
    return decisions, outcomes


def _found(rows: list[Row]) -> list[FoundRecord]:
    return [
        FoundRecord((time, position), body, hash, seal or "", _outcome(effect, outcome) if kind == "decision" else None)
        for time, position, body, hash, seal, kind, effect, outcome in rows
    ]


def _outcome(effect: str, reported: str | None) -> Outcome:
    """An allowed call that nothing was reported of may have run. It is never shown as done."""
    if effect != Effect.ALLOW:
        return Outcome.NOT_RUN
    return Outcome(reported) if reported in set(Outcome) else Outcome.UNKNOWN
