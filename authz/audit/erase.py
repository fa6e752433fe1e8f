"""Erasing the contents of records, so that their seals still verify. `chain.py` explains how."""

from collections.abc import Collection

from authz.audit.chain import erased_form
from authz.store.base import Transaction

ERASE_ACTION = "audit_erase"


def sealed_positions(tx: Transaction, sessions: Collection[str]) -> list[int]:
    sql = "SELECT position FROM audit WHERE session IN ? AND seal IS NOT NULL"
    return [position for (position,) in tx.rows(sql, list(sessions))]


def unsealed(tx: Transaction, sessions: Collection[str]) -> list[tuple[int, float]]:
    """The position and time of each record that an earlier release wrote. Erasing one would break its chain."""
    sql = "SELECT position, time FROM audit WHERE session IN ? AND seal IS NULL AND kind != 'operator'"
    return [(position, time) for position, time in tx.rows(sql, list(sessions))]


def erase_records(tx: Transaction, positions: list[int]) -> list[str]:
    """Gives the session of each record that had anything left to erase."""
    sessions = []
    for position, session, body in tx.rows("SELECT position, session, body FROM audit WHERE position IN ?", positions):
        if (erased := erased_form(body.encode()).decode()) != body:
            tx.run("UPDATE audit SET body = ? WHERE position = ?", erased, position)
            sessions.append(session)
    return sessions
