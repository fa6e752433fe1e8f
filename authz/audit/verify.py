"""Walking the chains, in constant memory."""

from collections.abc import Iterator, Sequence

import msgspec

from authz.audit import records
from authz.audit.chain import (
    SEARCH_COLUMNS,
    SEQ_BITS,
    Chain,
    Head,
    chain_and_seq,
    link,
    position_of,
    read_chains,
    search_values,
)
from authz.audit.prune import PRUNE_ACTION, pruned_heads
from authz.store.base import Row, Store
from authz.vocabulary.errors import Refused

_PAGE_RECORDS = 512


class LogFault(Exception):
    """The first thing that is wrong with the log."""


class Verification:
    def __init__(self, store: Store, checkpoint: Sequence[Head]) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self._expected: dict[tuple[int, int], set[str]] = {}
        for head in checkpoint:
            self._expected.setdefault((head.chain, head.seq), set()).add(head.hash)
        self._pruning_is_recorded = False
        with store.read() as tx:
            self._chains = read_chains(tx)
        self.checked = 0
        self.total = sum(chain.head.seq - chain.pruned.seq for chain in self._chains.values())
        self.pruned_past_checkpoint = sorted(
            {
                head.chain
                for head in checkpoint
                if head.chain in self._chains and head.seq < self._chains[head.chain].pruned.seq
            }
        )

    def steps(self) -> Iterator[int]:
        """Yields the number of records checked, after each page. Raises Fault."""
        for chain in self._chains.values():
            yield from self._walk(chain)
        self._check_for_strays()
        if pruned_heads(self._chains) and not self._pruning_is_recorded:
            raise LogFault("The log's oldest records were deleted, and no record of `audit prune` accounts for that.")
        for head in self._checkpoint:
            last = self._chains[head.chain].head.seq if head.chain in self._chains else 0
            if last < head.seq:
                what = f"was cut off after record {head.chain}:{last}" if last else "was dropped"
                raise LogFault(
                    f"Chain {head.chain} {what}: the checkpoint has it reach record {head.chain}:{head.seq}."
                )

    def _walk(self, chain: Chain) -> Iterator[int]:
        at = chain.pruned
        self._compare_with_checkpoint(at)
        while at.seq < chain.head.seq:
            with self._store.read() as tx:
                rows = tx.rows(
                    f"SELECT position, body, hash, {SEARCH_COLUMNS} FROM audit "
                    "WHERE position > ? AND position <= ? ORDER BY position LIMIT ?",
                    *(position_of(at.chain, at.seq), position_of(at.chain, chain.head.seq), _PAGE_RECORDS),
                )
            if not rows:
                raise self._missing(at)
            for row in rows:
                at = self._check(row, at)
            self.checked += len(rows)
            yield self.checked
        if at != chain.head:
            raise LogFault(f"Record {at.chain}:{at.seq} was edited: the chain's head does not match it.")

    def _check(self, row: Row, previous: Head) -> Head:
        position, body, hash = row[:3]
        at = Head(previous.chain, previous.seq + 1, hash)
        if position != position_of(at.chain, at.seq):
            raise self._missing(previous)
        data = body.encode() if isinstance(body, str) else body
        if hash != link(previous.hash, at.chain, at.seq, data):
            raise LogFault(f"Record {at.chain}:{at.seq} was edited or reordered: its hash does not match.")
        try:
            record = records.decode(data)
        except msgspec.MsgspecError:
            raise LogFault(f"Record {at.chain}:{at.seq} is not one that this release can read.") from None
        if row[3:] != search_values(record):
            raise LogFault(
                f"Record {at.chain}:{at.seq} was edited: the columns that it is searched by do not match it."
            )
        if isinstance(record, records.OperatorRecord) and record.action == PRUNE_ACTION:
            self._pruning_is_recorded |= record.detail.get("pruned") == pruned_heads(self._chains)
        self._compare_with_checkpoint(at)
        return at

    def _compare_with_checkpoint(self, at: Head) -> None:
        if any(hash != at.hash for hash in self._expected.get((at.chain, at.seq), ())):
            raise LogFault(f"Chain {at.chain} was rewritten at or before record {at.chain}:{at.seq} of the checkpoint.")

    def _missing(self, previous: Head) -> Exception:
        with self._store.read() as tx:
            now = read_chains(tx).get(previous.chain)
        if now and now.pruned.seq > previous.seq:
            return Refused("The log was pruned while it was being verified. Verify it again.")
        return LogFault(f"Record {previous.chain}:{previous.seq + 1} was deleted.")

    def _check_for_strays(self) -> None:
        """Records that a search would show, but that no chain vouches for."""
        with self._store.read() as tx:
            strays = tx.rows(
                f"SELECT position FROM audit LEFT JOIN audit_chains ON chain = position >> {SEQ_BITS} "
                "WHERE chain IS NULL OR (position & ?) NOT BETWEEN pruned_seq + 1 AND seq LIMIT 1",
                (1 << SEQ_BITS) - 1,
            )
        if strays:
            chain, seq = chain_and_seq(strays[0][0])
            raise LogFault(f"Record {chain}:{seq} was inserted: it is outside its chain.")
