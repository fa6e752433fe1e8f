"""Appending to the log. It is several hash chains, so that writers do not wait for each other."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from authz.audit import records
from authz.audit.records import AnyRecord, DecisionRecord, OutcomeRecord
from authz.store.base import Row, Transaction

CHECKPOINT_VERSION = 1
"""Of the format in which the chains' heads are kept outside the store."""
SEQ_BITS = 40
SEARCH_COLUMNS = "time, kind, id, session, principal, tool, kid, result"

_INTO = f"audit (position, {SEARCH_COLUMNS}, body, hash)"


class Head(NamedTuple):
    chain: int
    seq: int
    hash: str


class Chain(NamedTuple):
    head: Head
    pruned: Head
    """The last record that was pruned. Its seq is 0 if none was."""


def position_of(chain: int, seq: int) -> int:
    return chain << SEQ_BITS | seq


def chain_and_seq(position: int) -> tuple[int, int]:
    return divmod(position, 1 << SEQ_BITS)


def link(previous_hash: str, chain: int, seq: int, body: bytes) -> str:
    return hashlib.sha256(f"{previous_hash}\n{chain}:{seq}\n".encode() + body).hexdigest()


def search_values(record: AnyRecord) -> Row:
    if type(record) is DecisionRecord:
        id, tool, kid, result = record.id, record.tool, record.kid, str(record.effect)
    elif type(record) is OutcomeRecord:
        id, tool, kid, result = record.id, record.tool, "", record.outcome.value
    else:
        id, tool, kid, result = None, getattr(record, "tool", ""), "", ""
    return record.time, record.__struct_config__.tag, id, record.session, record.principal, tool, kid, result


def append(tx: Transaction, new: Sequence[AnyRecord]) -> None:
    chain, seq, hash = tx.take_chain()
    rows = []
    for record in new:
        body = records.encode(record)
        seq += 1
        hash = link(hash, chain, seq, body)
        rows.append((position_of(chain, seq), *search_values(record), body.decode(), hash))
    tx.insert(_INTO, rows)
    tx.run("UPDATE audit_chains SET seq = ?, hash = ? WHERE chain = ?", seq, hash, chain)


def read_chains(tx: Transaction) -> dict[int, Chain]:
    """Those that were ever written to."""
    rows = tx.rows("SELECT chain, seq, hash, pruned_seq, pruned_hash FROM audit_chains WHERE seq > 0 ORDER BY chain")
    return {row[0]: Chain(Head(*row[:3]), Head(row[0], *row[3:])) for row in rows}
