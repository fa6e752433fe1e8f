"""Pruning the oldest records and erasing contents, so that the log still verifies. `chain.py` explains how."""

from collections.abc import Collection, Mapping
from typing import Any

from authz.audit.chain import Chain, chain_and_seq, erased_form, position_of, read_chains
from authz.store.base import Transaction

PRUNE_ACTION = "audit_prune"
ERASE_ACTION = "audit_erase"

_STEP_RECORDS = 10_000
"""Few enough that decisions never wait long for the store."""


def prune_step(tx: Transaction, before: float) -> int:
    """Removes some of the records before that time, and says how many. The caller logs `pruned_heads` with it."""
    for number, chain in read_chains(tx).items():
        start = position_of(number, chain.pruned.seq)
        end = position_of(number, min(chain.head.seq, chain.pruned.seq + _STEP_RECORDS))
        # Only a chain's start can go, so an old record behind a newer one stays.
        in_step = "FROM audit WHERE position > ? AND position <= ?"
        [(first_kept,)] = tx.rows(f"SELECT min(position) {in_step} AND time + 0 >= ?", start, end, before)
        last = end if first_kept is None else first_kept - 1
        if last > start and (hashes := tx.rows("SELECT hash FROM audit WHERE position = ?", last)):
            seals = tx.rows(f"SELECT seal {in_step} AND seal IS NOT NULL ORDER BY position DESC LIMIT 1", start, last)
            sql = "UPDATE audit_chains SET pruned_seq = ?, pruned_hash = ?, pruned_seal = ? WHERE chain = ?"
            tx.run(sql, chain_and_seq(last)[1], hashes[0][0], seals[0][0] if seals else chain.pruned.seal, number)
            return tx.run(f"DELETE {in_step}", start, last)
    return 0


def pruned_heads(chains: Mapping[int, Chain]) -> list[list[Any]]:
    return [[number, chain.pruned.seq, chain.pruned.hash] for number, chain in chains.items() if chain.pruned.seq]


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
