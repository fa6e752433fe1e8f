"""Removing data: `audit prune` takes old records, and `audit erase` what one ticket's or principal's sessions held."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from authz.audit import retention
from authz.audit.chain import chain_and_seq, read_chains
from authz.client.wire import seconds_of, timestamp
from authz.core.session_validity import RevocationTarget
from authz.decision import locks
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.locks import ADMINISTRATION
from authz.decision.reuse import end_lapsed
from authz.decision.unit_of_work import UnitOfWork
from authz.server.handlers.inputs import name_of
from authz.server.handlers.sessions import session_state
from authz.store import approvals as approval_tables
from authz.store import sessions as session_tables
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError

T = TypeVar("T")

# Each step is a transaction of its own, and small enough that decisions never wait long for the store.
_STEP_SESSIONS = 50
_STEP_RECORDS = 500
_ERASED = "Its contents were erased."


async def prune_audit(engine: Engine, caller: Caller, request: pb.PruneAuditRequest) -> pb.PruneAuditResponse:
    if not request.HasField("before"):
        raise ConfigError("Say before which time to prune.")
    # The time is never later than the start of this prune, which would otherwise prune its own records for ever.
    before = min(seconds_of(request.before), await engine.read(None, lambda work: work.now))

    def step(work: UnitOfWork) -> int:
        work.begin(caller, ADMINISTRATION)
        if removed := retention.prune_step(work.tx, before):
            detail = {"before": before, "removed": removed, "pruned": retention.pruned_heads(read_chains(work.tx))}
            work.record_operator(caller, retention.PRUNE_ACTION, detail)
        else:
            approval_tables.forget_requests(work.tx, before)
            session_tables.forget_sessions(work.tx, work.now - limits.SESSION_SECONDS - limits.APPROVAL_SECONDS)
        return removed

    await engine.write(partial(end_lapsed, pruning_before=before))
    total = 0
    while removed := await engine.write(step):
        total += removed
    roots = await engine.read(caller, lambda work: session_tables.unrecorded_trees(work.tx, before))
    for some in _in_steps(roots, _STEP_SESSIONS):
        await engine.write(partial(_blank_finished_trees, caller, some))
    return pb.PruneAuditResponse(removed=total)


def _blank_finished_trees(caller: Caller, roots: list[str], work: UnitOfWork) -> None:
    work.begin(caller, *map(locks.for_tree, roots))
    work.load_sessions(roots)
    waiting = {each.root for each in approval_tables.read_of_trees(work.tx, roots) if each.is_open(work.now)}
    finished = [
        root
        for root in work.sessions.keys() - waiting
        if session_state(work, work.sessions[root]) != pb.SESSION_STATE_OPEN
    ]
    approval_tables.forget_trees(work.tx, finished)
    session_tables.blank_trees(work.tx, finished, work.now)


async def erase_audit(engine: Engine, caller: Caller, request: pb.EraseAuditRequest) -> pb.EraseAuditResponse:
    if bool(request.ticket) == bool(request.principal):
        raise ConfigError("Name one ticket, or one principal.")
    target = RevocationTarget.TICKET if request.ticket else RevocationTarget.PRINCIPAL
    value = name_of(request.ticket or request.principal, target)

    def erase_records(positions: list[int], work: UnitOfWork) -> int:
        work.begin(caller, ADMINISTRATION)
        if sessions := retention.erase_records(work.tx, positions):
            note(work, sessions, len(sessions))
        return len(sessions)

    def erase_sessions(ids: list[str], work: UnitOfWork) -> None:
        _erase_sessions(work, caller, ids)
        note(work, ids, 0)

    def note(work: UnitOfWork, sessions: list[str], records: int) -> None:
        detail = {"target": target, "value": value, "sessions": sorted(set(sessions)), "records": records}
        work.record_operator(caller, retention.ERASE_ACTION, detail)
        work.tx.must_sync = True

    ids = await engine.read(caller, lambda work: _sessions_of(work, target, value))
    erased, kept = 0, []
    for some in _in_steps(ids, _STEP_SESSIONS):
        await engine.write(partial(erase_sessions, some))
        sealed, unsealed = await engine.read(caller, partial(_records_of, some))
        kept += unsealed
        for positions in _in_steps(sealed, _STEP_RECORDS):
            erased += await engine.write(partial(erase_records, positions))
    first_kept = (chain_and_seq(position) for position, _ in sorted(kept)[: limits.LISTED_ITEMS])
    return pb.EraseAuditResponse(
        sessions=len(ids),
        erased=erased,
        kept=len(kept),
        kept_records=[pb.RecordPosition(chain=chain, seq=seq) for chain, seq in first_kept],
        newest_kept=timestamp(max((time for _, time in kept), default=None)),
    )


def _sessions_of(work: UnitOfWork, target: RevocationTarget, value: str) -> list[str]:
    """The matching sessions and their descendants, which may have been told what the parent read."""
    matching = {each.scope.session for each in session_tables.newest_sessions(work.tx, {target: value})}
    trees = session_tables.find_trees(work.tx, target, value, 0)
    return [id for id, session in trees.items() if matching.intersection((id, *session.ancestors))]


def _records_of(sessions: list[str], work: UnitOfWork) -> tuple[list[int], list[tuple[int, float]]]:
    return retention.sealed_positions(work.tx, sessions), retention.unsealed(work.tx, sessions)


def _erase_sessions(work: UnitOfWork, caller: Caller, ids: list[str]) -> None:
    """Rules read what is erased here, so the sessions are ended, and their open requests made void."""
    work.load_sessions(ids)
    roots = {session.root for session in work.sessions.values()}
    work.begin(caller, *map(locks.for_tree, roots))
    work.load_sessions(ids)
    for session in (work.sessions[id] for id in ids if id in work.sessions):
        erased = replace(session, scope=replace(session.scope, context={}, attributes={}))
        if session.ended is None:
            work.put_session(replace(erased, ended=work.now), "ended", actor=caller.actor)
        else:
            session_tables.put_sessions(work.tx, [erased])
    session_tables.forget_details(work.tx, ids)

    requests = [each for each in approval_tables.read_of_trees(work.tx, roots) if each.scope.session in ids]
    for found in requests:
        scope, ask = replace(found.scope, context={}, attributes={}), replace(found.ask, call="", resource={}, why=())
        request = replace(found, scope=scope, ask=ask, digest="", reason=_ERASED)
        if request.is_open(work.now):
            work.put_voided(request.voided(_ERASED, work.now))
        else:
            approval_tables.put_requests(work.tx, [request], [])
    approval_tables.erase_contents(work.tx, [request.id for request in requests])


def _in_steps(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))
