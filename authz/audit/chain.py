"""Appending to the log. It is several hash chains, so that writers do not wait for each other.

Each record is linked to the one before it twice. Its `hash` covers its whole body, and is simple for anyone to check.
Its `seal` covers that hash and the body as erasing would leave it, with a salted digest in place of the contents.
An erased record's hash can no longer be computed, but its seal can, and so a checkpoint goes on vouching for it.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from authz.audit import records
from authz.audit.records import AnyRecord, DecisionRecord, OperatorRecord, OutcomeRecord
from authz.store.base import Conflict, Row, Transaction

CHECKPOINT_VERSION = 1
"""Of the format in which the chains' heads are kept outside the store."""
SEQ_BITS = 40
SEARCH_COLUMNS = "time, kind, id, session, principal, tool, kid, result"

_INTO = f"audit (position, {SEARCH_COLUMNS}, body, hash, seal)"
_START_OF_CONTENTS = b',"salt":"'


class Head(NamedTuple):
    chain: int
    seq: int
    hash: str
    seal: str = ""
    """That of the newest record up to here that has one."""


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


def seal_after(previous: Head, hash: str, body: bytes) -> str:
    """The previous hash is covered too, since that record may be one with no seal."""
    return link(f"{previous.seal}\n{previous.hash}\n{hash}", previous.chain, previous.seq + 1, erased_form(body))


def erased_form(body: bytes) -> bytes:
    """A body that has no contents, or none left, stays as it is."""
    kept, mark, contents = body.partition(_START_OF_CONTENTS)
    return b'%s,"erased":"%s"}' % (kept, hashlib.sha256(mark + contents).hexdigest().encode()) if mark else body


def search_values(record: AnyRecord) -> Row:
    if type(record) is DecisionRecord:
        id, tool, kid, result = record.id, record.tool, record.kid, str(record.effect)
    elif type(record) is OutcomeRecord:
        id, tool, kid, result = record.id, record.tool, "", record.outcome.value
    else:
        id, tool, kid, result = None, getattr(record, "tool", ""), "", ""
    return record.time, record.__struct_config__.tag, id, record.session, record.principal, tool, kid, result


def append(tx: Transaction, new: Sequence[AnyRecord], taken: Sequence[Row] = ()) -> None:
    """`taken` is what `tx.free_chain` selected, if the transaction has asked already."""
    if not (free := taken or tx.rows(tx.free_chain)):
        raise Conflict("Every audit chain is being written to. Try again.")
    [(chain, seq, *links)] = free
    at, rows = Head(int(chain), int(seq), *links), []  # `read_batch` gives every column as text.
    salts = os.urandom(16 * len(new)).hex(" ", 16).split()
    for record, salt in zip(new, salts, strict=True):
        if not isinstance(record, OperatorRecord):
            record.salt = salt  # Without it, an erased value could be guessed from the hashes.
        body = records.encode(record)
        hash = link(at.hash, at.chain, at.seq + 1, body)
        at = Head(at.chain, at.seq + 1, hash, seal_after(at, hash, body))
        rows.append((position_of(at.chain, at.seq), *search_values(record), body.decode(), hash, at.seal))
    move_head = "UPDATE audit_chains SET seq = ?, hash = ?, seal = ? WHERE chain = ?"
    tx.insert_and_run(_INTO, rows, move_head, at.seq, at.hash, at.seal, at.chain)


def read_chains(tx: Transaction) -> dict[int, Chain]:
    """Those that were ever written to."""
    columns = "chain, seq, hash, seal, pruned_seq, pruned_hash, pruned_seal"
    rows = tx.rows(f"SELECT {columns} FROM audit_chains WHERE seq > 0 ORDER BY chain")
    return {row[0]: Chain(Head(*row[:4]), Head(row[0], *row[4:])) for row in rows}
