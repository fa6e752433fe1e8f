"""All that a batch of calls reads under its locks, in one statement. On PostgreSQL that saves five round trips."""

from typing import NamedTuple

from authz.store.approvals import LIVE
from authz.store.base import Row, Transaction

_SQL = f"""
    SELECT 0, policy, keys, revocations, '' FROM epochs
    UNION ALL SELECT 1, id, kind, result, body FROM audit WHERE id IN ?
    UNION ALL SELECT 2, id, body, '', '' FROM sessions WHERE id IN ?
    UNION ALL SELECT 3, scope, name, value, '' FROM memory WHERE scope IN ?
    UNION ALL SELECT 4, id, body, '', '' FROM approvals WHERE root IN ? AND expires > ? AND {LIVE}
    UNION ALL SELECT 5, CAST(chain AS TEXT), CAST(seq AS TEXT), hash, seal FROM ({{free_chain}}) AS free
"""
_COLUMNS = (3, 4, 2, 3, 2, 4)
"""How many of each part's columns are its own. The rest are padding."""


class BatchRows(NamedTuple):
    epochs: list[Row]
    records: list[Row]
    sessions: list[Row]
    memory: list[Row]
    live_requests: list[Row]
    free_chain: list[Row]


def read_batch(tx: Transaction, record_ids: list[str], sessions: list[str], scopes: list[str], now: float) -> BatchRows:
    """The requests are those of the delegation trees whose roots are among `sessions`."""
    found = BatchRows([], [], [], [], [], [])
    for row in tx.rows(_SQL.replace("{free_chain}", tx.free_chain), record_ids, sessions, scopes, sessions, now):
        found[row[0]].append(row[1 : 1 + _COLUMNS[row[0]]])
    return found
