"""Reading the log chain by chain. Within a chain, records are committed in order, so a reader can miss none."""

from collections.abc import Mapping
from typing import NamedTuple

from authz.audit import queries
from authz.audit.chain import Chain, Head, position_of, read_chains
from authz.store.base import Transaction
from authz.vocabulary.errors import Refused


class Page(NamedTuple):
    records: list[queries.FoundRecord]
    reached: Head
    """The last record that was looked at, whether or not it matched."""
    missed: int
    """How many records were pruned before they could be read."""


def next_page(tx: Transaction, filter: queries.Filter, at: Head, last_seq: int) -> Page:
    """What follows `at` in its chain, up to `last_seq`."""
    pruned = read_chains(tx)[at.chain].pruned
    if at.seq < pruned.seq:
        return Page([], pruned, pruned.seq - at.seq)
    last = min(at.seq + queries.PAGE_RECORDS, last_seq)
    records = queries.page_of_chain(tx, filter, at.chain, at.seq, last)
    reached = Head(at.chain, last, _hash_at(tx, at.chain, last))
    if read_chains(tx)[at.chain].pruned != pruned:
        return Page([], at, 0)  # A prune may have cut into this page, so it is read again.
    return Page(records, reached, 0)


def check_cursor(tx: Transaction, cursor: Mapping[int, Head]) -> dict[int, Chain]:
    """Raises Refused unless the log still holds what the reader has read. Gives the chains as they are now."""
    chains = read_chains(tx)
    for at in cursor.values():
        chain = chains.get(at.chain)
        if chain is None or at.seq > chain.head.seq:
            raise _diverged(at)
        if at.hash and at.hash != chain.head.hash and _hash_at(tx, at.chain, at.seq) not in (at.hash, ""):
            raise _diverged(at)
    return chains


def _hash_at(tx: Transaction, chain: int, seq: int) -> str:
    rows = tx.rows("SELECT hash FROM audit WHERE position = ?", position_of(chain, seq))
    return str(rows[0][0]) if rows else ""


def _diverged(at: Head) -> Refused:
    return Refused(
        f"The log no longer has record {at.chain}:{at.seq} as it was read. This is another store, or it was restored "
        "from a backup or rewritten. Once you know which, read it from the start with a new cursor."
    )
