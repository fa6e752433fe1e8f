"""Walking the chains, a page at a time."""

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
    seal_after,
    search_values,
)
from authz.audit.retention import ERASE_ACTION, PRUNE_ACTION, pruned_heads
from authz.store.base import Row, Store
from authz.vocabulary.errors import Refused

_PAGE_RECORDS = 512


class LogFault(Exception):
    """The first thing that is wrong with the log."""


class Verification:
    def __init__(self, store: Store, checkpoint: Sequence[Head]) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self._expected: dict[tuple[int, int], set[Head]] = {}
        for head in checkpoint:
            self._expected.setdefault((head.chain, head.seq), set()).add(head)
        self._confirmed: dict[int, int] = {}
        """By chain, the last record that a checkpoint has vouched for so far."""
        self._chains_with_erasures: set[int] = set()
        self._erased: dict[str, Head] = {}
        """By session, its first erased record."""
        self._erased_on_purpose: set[str] = set()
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
        """Yields the number of records checked, after each page. Raises LogFault."""
        for chain in self._chains.values():
            yield from self._walk(chain)
        self._check_for_strays()
        if pruned_heads(self._chains) and not self._pruning_is_recorded:
            raise LogFault("The log's oldest records were deleted, and no record of `audit prune` accounts for that.")
        if cuts := [
            fault for chain in sorted({head.chain for head in self._checkpoint}) if (fault := self._cut(chain))
        ]:
            raise LogFault(" ".join(cuts))
        self._check_erasures()

    def _cut(self, chain: int) -> str:
        last = self._chains[chain].head.seq if chain in self._chains else 0
        if last >= (reach := self._reach(chain)):
            return ""
        what = f"was cut off after record {chain}:{last}" if last else "was dropped"
        return f"Chain {chain} {what}: the checkpoint's records {chain}:{last + 1} to {chain}:{reach} are lost."

    def _reach(self, chain: int) -> int:
        return max(head.seq for head in self._checkpoint if head.chain == chain)

    def _check_erasures(self) -> None:
        with self._store.read() as tx:
            for number, chain in read_chains(tx).items():
                # An erasure that ran during the walk has its record past where the walk ended.
                walked = self._chains[number].head.seq if number in self._chains else 0
                sql = "SELECT body FROM audit WHERE position > ? AND position <= ? AND kind = 'operator'"
                for (body,) in tx.rows(sql, position_of(number, walked), position_of(number, chain.head.seq)):
                    self._note_erasure(records.decode(body))
        if not (sessions := self._erased.keys() - self._erased_on_purpose):
            return
        at = min(self._erased[session] for session in sessions)
        raise LogFault(f"Record {at.chain}:{at.seq} was erased, and no record of `audit erase` accounts for that.")

    def _walk(self, chain: Chain) -> Iterator[int]:
        at = chain.pruned
        self._compare_with_checkpoint(at)
        while at.seq < chain.head.seq:
            with self._store.read() as tx:
                rows = tx.rows(
                    f"SELECT position, body, hash, seal, {SEARCH_COLUMNS} FROM audit "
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
        position, body, hash, seal = row[:4]
        at = Head(previous.chain, previous.seq + 1, hash, seal or previous.seal)
        if position != position_of(at.chain, at.seq):
            raise self._missing(previous)
        data = body.encode() if isinstance(body, str) else body
        try:
            record = records.decode(data)
        except msgspec.MsgspecError:
            record = None
        is_erased = bool(record and record.erased and seal)
        if not is_erased and hash != link(previous.hash, at.chain, at.seq, data):
            raise LogFault(f"Record {at.chain}:{at.seq} was edited or reordered: its hash does not match.")
        if seal and seal != seal_after(previous, hash, data):
            raise LogFault(f"Record {at.chain}:{at.seq} was edited or reordered: its seal does not match.")
        if record is None:
            raise LogFault(f"Record {at.chain}:{at.seq} is not one that this release can read.")
        if row[4:] != search_values(record):
            raise LogFault(
                f"Record {at.chain}:{at.seq} was edited: the columns that it is searched by do not match it."
            )
        if is_erased:
            self._erased.setdefault(record.session, at)
            self._chains_with_erasures.add(at.chain)
        if isinstance(record, records.OperatorRecord) and record.action == PRUNE_ACTION:
            self._pruning_is_recorded |= record.detail.get("pruned") == pruned_heads(self._chains)
        self._note_erasure(record)
        self._compare_with_checkpoint(at)
        return at

    def _note_erasure(self, record: records.AnyRecord) -> None:
        if isinstance(record, records.OperatorRecord) and record.action == ERASE_ACTION:
            self._erased_on_purpose.update(record.detail.get("sessions", ()))

    def _compare_with_checkpoint(self, at: Head) -> None:
        chain = at.chain
        for head in self._expected.get((chain, at.seq), ()):
            if head.hash != at.hash or head.seal not in ("", at.seal):
                first = self._confirmed.get(chain, self._chains[chain].pruned.seq) + 1
                raise LogFault(
                    f"Chain {chain} was rewritten at or before record {chain}:{at.seq} of the checkpoint, or restored "
                    f"from a backup and written to since. Of the checkpoint's records {chain}:{min(first, at.seq)} to "
                    f"{chain}:{self._reach(chain)}, some or all are lost."
                )
            # Past an erased record, a hash says nothing of what came before it.
            if not head.seal and chain in self._chains_with_erasures:
                raise LogFault(
                    f"Records up to {chain}:{at.seq} were erased, and the checkpoint has no seal to vouch for them. "
                    "If an earlier release's command took it of this release's log, leave it out. "
                    "Otherwise the chain was rewritten."
                )
            self._confirmed[chain] = at.seq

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
