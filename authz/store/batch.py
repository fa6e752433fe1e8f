"""All that a batch of calls reads under its locks, in one statement. On PostgreSQL that saves five round trips."""

from collections.abc import Collection
from typing import NamedTuple

from authz.store.approvals import LIVE
from authz.store.authority import Epochs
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
    epochs: Epochs
    records: list[Row]
    sessions: list[Row]
    memory: list[Row]
    live_requests: list[Row]
    chain: Row | None
    """As `Transaction.take_chain` gives it."""


def read_batch(
    tx: Transaction, record_ids: Collection[str], sessions: Collection[str], scopes: Collection[str], now: float
) -> BatchRows:
    """The requests are those of the delegation trees whose roots are among `sessions`."""
    parts: list[list[Row]] = [[] for _ in _COLUMNS]
    sql = _SQL.replace("{free_chain}", tx.free_chain)
    for row in tx.rows(sql, list(record_ids), list(sessions), list(scopes), list(sessions), now):
        parts[row[0]].append(row[1 : 1 + _COLUMNS[row[0]]])
    [epochs], records, found, memory, requests, chains = parts
    chain = next(((int(number), int(seq), *links) for number, seq, *links in chains), None)
    return BatchRows(Epochs(*epochs), records, found, memory, requests, chain)
