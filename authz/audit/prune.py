"""Removing the oldest records so that the rest still verify."""

from collections.abc import Mapping
from typing import Any

from authz.audit.chain import Chain, chain_and_seq, position_of, read_chains
from authz.store.base import Transaction

PRUNE_ACTION = "audit_prune"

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
