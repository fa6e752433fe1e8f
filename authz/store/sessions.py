"""The tables of sessions and of what they remember."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from authz.core.memory import PAGES, Key, scope_of
from authz.core.session_validity import KnownSession, RevocationTarget
from authz.formats.cache import Cache
from authz.store.base import Row, Transaction
from authz.token.claims import Scope
from authz.vocabulary import limits

_decode = msgspec.json.Decoder(KnownSession).decode
_decoded: Cache[str, KnownSession] = Cache(8 * limits.MIB)
_SCOPES_OF_A_SESSION = ("session", PAGES)
_NOT_BLANK = "principal != ''"
_MATCHING = {
    RevocationTarget.SESSION: "id = ?",
    RevocationTarget.PRINCIPAL: "principal = ?",
    RevocationTarget.ISSUER: "issuer = ?",
    RevocationTarget.TICKET: "id IN (SELECT session FROM session_tickets WHERE ticket = ?)",
}


class StoredMemory(dict[Key, Any]):
    """The rows of memory that were read. A session's pages are read when the first of them is asked for."""

    def __init__(self, tx: Transaction, rows: Iterable[Row]) -> None:
        super().__init__(_by_key(rows))
        self._tx = tx
        self._paged: set[str] = set()

    def get(self, key: Key, default: Any = None) -> Any:
        scope = key[0]
        if key not in self and scope.startswith(scope_of(PAGES, "")) and scope not in self._paged:
            self._paged.add(scope)
            self.update(read_memory(self._tx, [scope]) | self)  # What this transaction has changed is newer.
        return super().get(key, default)


def _decoded_session(body: str) -> KnownSession:
    """Every call reads its session's row, and one with 1,000 tools is slow to decode and to compare with a token."""
    if (session := _decoded.get(body)) is None:
        session = _decode(body)
        scope = msgspec.structs.replace(session.scope, tools=tuple(map(sys.intern, session.scope.tools)))
        session = msgspec.structs.replace(session, scope=scope)
        _decoded.put(body, session, len(body))
    return session


def read_sessions(tx: Transaction, ids: Collection[str]) -> dict[str, KnownSession]:
    return sessions_in(tx.rows("SELECT id, body FROM sessions WHERE id IN ?", list(ids))) if ids else {}


def newest_sessions(tx: Transaction, filters: Mapping[RevocationTarget, str]) -> Iterator[KnownSession]:
    where = " AND ".join([_NOT_BLANK, *(_MATCHING[target] for target in filters)])
    return (_decode(body) for _, body in tx.newest_first("sessions", "began", where, *filters.values()))


def find_trees(tx: Transaction, target: RevocationTarget, value: str, since: float) -> dict[str, KnownSession]:
    """Every session of each delegation tree in which one matches, the newest first."""
    roots = f"SELECT root FROM sessions WHERE {_MATCHING[target]} AND began >= ?"
    return sessions_in(
        tx.rows(f"SELECT id, body FROM sessions WHERE root IN ({roots}) ORDER BY began DESC", value, since)
    )


def read_runtimes(tx: Transaction, ids: Collection[str]) -> dict[str, str | None]:
    return dict(tx.rows("SELECT id, runtime FROM sessions WHERE id IN ?", list(ids)))


def put_sessions(tx: Transaction, sessions: Collection[KnownSession]) -> None:
    tx.insert(
        "sessions (id, root, issuer, principal, began, body)",
        [(s.scope.session, s.root, s.scope.issuer, s.scope.principal, s.began, _json(s)) for s in sessions],
        "ON CONFLICT (id) DO UPDATE SET body = excluded.body",
    )
    tickets = [(ticket, session.scope.session) for session in sessions for ticket in session.scope.tickets]
    tx.insert("session_tickets (ticket, session)", tickets, "ON CONFLICT DO NOTHING")


def put_runtime(tx: Transaction, session: str, runtime: Any) -> None:
    tx.run("UPDATE sessions SET runtime = ? WHERE id = ?", _json(runtime), session)


def read_memory(tx: Transaction, scopes: Collection[str]) -> dict[Key, Any]:
    rows = tx.rows("SELECT scope, name, value FROM memory WHERE scope IN ?", list(scopes)) if scopes else []
    return StoredMemory(tx, rows)


def put_memory(tx: Transaction, changes: Mapping[Key, Any]) -> None:
    rows = [(scope, name, _json(value)) for (scope, name), value in changes.items()]
    tx.insert("memory (scope, name, value)", rows, "ON CONFLICT (scope, name) DO UPDATE SET value = excluded.value")


def forget_sessions(tx: Transaction, began_before: float) -> None:
    """Those that the log no longer mentions."""
    old = "FROM sessions WHERE began < ? AND NOT EXISTS (SELECT 1 FROM audit WHERE audit.session = sessions.id)"
    for kind in _SCOPES_OF_A_SESSION:
        tx.run(f"DELETE FROM memory WHERE scope IN (SELECT '{kind}:' || id {old})", began_before)
    tx.run(f"DELETE FROM session_tickets WHERE session IN (SELECT id {old})", began_before)
    tx.run(f"DELETE {old}", began_before)


def unrecorded_trees(tx: Transaction, began_before: float) -> list[str]:
    """The roots of the delegation trees of which the log mentions no session."""
    mentioned = "SELECT 1 FROM sessions member JOIN audit ON audit.session = member.id WHERE member.root = s.id"
    sql = f"SELECT id FROM sessions s WHERE id = root AND began < ? AND {_NOT_BLANK} AND NOT EXISTS ({mentioned})"
    return [id for (id,) in tx.rows(sql, began_before)]


def blank_trees(tx: Transaction, roots: Collection[str], now: float) -> None:
    """Leaves of each session only that it has ended. Were it deleted, one of its tokens could start it anew."""
    sessions = sessions_in(tx.rows("SELECT id, body FROM sessions WHERE root IN ?", list(roots)))
    for id, session in sessions.items():
        issuer, started = session.scope.issuer, session.scope.started
        scope = Scope(session=id, issuer=issuer, principal="", profile="", tickets=(), tools=(), started=started)
        blank = msgspec.structs.replace(session, scope=scope, ended=session.ended or now)
        tx.run("UPDATE sessions SET principal = '', body = ? WHERE id = ?", _json(blank), id)
    tx.run("DELETE FROM session_tickets WHERE session IN ?", list(sessions))
    forget_details(tx, sessions)


def forget_details(tx: Transaction, ids: Collection[str]) -> None:
    """How they ran, and all that they remember. Only for sessions that have ended."""
    tx.run("UPDATE sessions SET runtime = NULL WHERE id IN ?", list(ids))
    tx.run("DELETE FROM memory WHERE scope IN ?", [scope_of(kind, id) for id in ids for kind in _SCOPES_OF_A_SESSION])


def sessions_in(rows: list[Row]) -> dict[str, KnownSession]:
    return {id: _decoded_session(body) for id, body in rows}


def _by_key(rows: Iterable[Row]) -> dict[Key, Any]:
    return {(scope, name): msgspec.json.decode(value) for scope, name, value in rows}


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
