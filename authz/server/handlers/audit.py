"""Searching, following and verifying the log."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from authz.audit import feed, queries
from authz.audit.chain import SEQ_BITS, Head, chain_and_seq, read_chains
from authz.audit.verify import LogFault, Verification
from authz.client.wire import EFFECTS, OUTCOMES, seconds_of
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.formats.text import visible
from authz.server.handlers.inputs import name_of
from authz.store.base import Transaction
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import OUTCOME_UNSPECIFIED
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotFound
from authz.vocabulary.reasons import Effect

T = TypeVar("T")
_Reader = Callable[..., Awaitable[Any]]

_FOLLOW_SECONDS = 0.25
_COUNT_FIELDS = {Effect.ALLOW: "allowed", Effect.DENY: "denied", Effect.PENDING: "pending"}


async def list_audit(
    engine: Engine, caller: Caller, request: pb.ListAuditRequest
) -> AsyncIterator[pb.ListAuditResponse]:
    filter = _filter_of(request)
    read = partial(_read, engine, caller)
    if request.HasField("before"):
        filter = filter._replace(before=await read(_cursor_at, request.before))
    if request.count:
        yield await read(_counts, filter, request.last)

    if request.HasField("resume"):
        cursor = await _resumed(read, request)
    else:
        cursor = {number: chain.head for number, chain in (await read(read_chains)).items()}
        async for records in _in_order_of_time(read, filter, request.last, cursor):
            yield pb.ListAuditResponse(records=records)
        if not request.follow:
            return

    # Later records are read chain by chain, because with replicas they are not committed in order of time.
    tells_place = request.resumable or request.HasField("resume")
    if tells_place:
        yield pb.ListAuditResponse(reached=_cursor_message(cursor))
    while True:
        for number, chain in (await read(feed.check_cursor, cursor)).items():
            while (at := cursor.get(number, Head(number, 0, ""))).seq < chain.head.seq:
                page = await read(feed.next_page, filter, at, chain.head.seq)
                for some in _within_one_message(list(map(record_message, page.records))):
                    cursor[number] = Head(number, some[-1].seq, some[-1].hash)
                    yield pb.ListAuditResponse(records=some, reached=_cursor_message(cursor) if tells_place else None)
                is_told = cursor.get(number, at).seq == page.reached.seq
                cursor[number] = page.reached
                if tells_place and not is_told:
                    yield pb.ListAuditResponse(reached=_cursor_message(cursor), missed=page.missed)
        if not request.follow:
            return
        await asyncio.sleep(_FOLLOW_SECONDS)


async def _resumed(read: _Reader, request: pb.ListAuditRequest) -> dict[int, Head]:
    if request.last or request.HasField("before"):
        raise ConfigError("A feed that resumes goes on from its cursor, so it takes no `last` and no `before`.")
    if not request.resume.heads:
        return {number: chain.pruned for number, chain in (await read(read_chains)).items()}
    return {head.chain: Head(head.chain, max(0, head.seq), head.hash) for head in request.resume.heads}


async def _in_order_of_time(
    read: _Reader, filter: queries.Filter, last: int, heads: dict[int, Head]
) -> AsyncIterator[list[pb.AuditRecord]]:
    """The matches up to these heads, in lists that each fit one message."""
    newest = await read(queries.newest_time)
    after = await read(queries.cursor_before_last, filter, last) if last > 0 else None
    while page := await read(queries.page_after, filter, after):
        after = page[-1].cursor
        records = map(record_message, page)
        for some in _within_one_message([r for r in records if r.chain in heads and r.seq <= heads[r.chain].seq]):
            yield some
        if len(page) < queries.PAGE_RECORDS or after[0] > newest:
            return


def _cursor_message(cursor: dict[int, Head]) -> pb.Cursor:
    return pb.Cursor(heads=[pb.ChainHead(chain=at.chain, seq=at.seq, hash=at.hash) for at in cursor.values()])


def count_decisions(work: UnitOfWork, _: Caller, request: pb.CountDecisionsRequest) -> pb.CountDecisionsResponse:
    since, size = seconds_of(request.since), request.bucket_seconds
    if size <= 0:
        raise ConfigError("bucket_seconds must be above zero.")
    until = seconds_of(request.until) if request.HasField("until") else None
    buckets: dict[int, pb.DecisionCount] = {}
    for number, effect, count in queries.count_by_time(work.tx, since, until, size):
        start = Timestamp(seconds=request.since.seconds + int(number) * size, nanos=request.since.nanos)
        bucket = buckets.setdefault(int(number), pb.DecisionCount(start=start))
        setattr(bucket, _COUNT_FIELDS[effect], count)
    return pb.CountDecisionsResponse(buckets=buckets.values())


def get_checkpoint(work: UnitOfWork, _: Caller, __: pb.GetCheckpointRequest) -> pb.GetCheckpointResponse:
    return pb.GetCheckpointResponse(heads=[pb.ChainHead(**c.head._asdict()) for c in read_chains(work.tx).values()])


async def verify_audit(
    engine: Engine, caller: Caller, request: pb.VerifyAuditRequest
) -> AsyncIterator[pb.VerifyAuditResponse]:
    await engine.read(caller, lambda _: None)  # The certificate must still be good.
    checkpoint = [Head(head.chain, head.seq, head.hash, head.seal) for head in request.checkpoint]
    verification = await asyncio.to_thread(Verification, engine.store, checkpoint)
    steps, fault = verification.steps(), ""
    try:
        while await asyncio.to_thread(next, steps, None):
            yield pb.VerifyAuditResponse(checked=verification.checked, total=verification.total)
    except LogFault as found:
        fault = str(found)
    yield pb.VerifyAuditResponse(
        checked=verification.checked,
        total=verification.total,
        done=True,
        fault=fault,
        pruned_past_checkpoint=verification.pruned_past_checkpoint,
    )


def record_message(found: queries.FoundRecord) -> pb.AuditRecord:
    chain, seq = chain_and_seq(found.cursor[1])
    outcome = OUTCOMES.to_wire[found.outcome] if found.outcome else OUTCOME_UNSPECIFIED
    return pb.AuditRecord(
        chain=chain, seq=seq, body_json=found.body.encode(), hash=found.hash, seal=found.seal, outcome=outcome
    )


def _cursor_at(tx: Transaction, at: pb.RecordPosition) -> queries.Cursor:
    is_in_range = 0 <= at.chain < 1 << 16 and 0 < at.seq < 1 << SEQ_BITS
    if not (is_in_range and (cursor := queries.cursor_at(tx, at.chain, at.seq))):
        raise NotFound(f"The log has no record {at.chain}:{at.seq}. It may have been pruned.")
    return cursor


def _counts(tx: Transaction, filter: queries.Filter, last: int) -> pb.ListAuditResponse:
    listed = queries.count(tx, filter)
    matches = queries.count(tx, filter._replace(before=None)) if filter.before else listed
    total = min(listed, last) if last > 0 else listed
    return pb.ListAuditResponse(total=total, matches=matches, older=listed - total)


def _within_one_message(records: list[pb.AuditRecord]) -> list[list[pb.AuditRecord]]:
    if sum(len(record.body_json) for record in records) > limits.GRPC_MESSAGE_BYTES // 2:
        return [[record] for record in records]
    return [records] if records else []


async def _read(engine: Engine, caller: Caller, query: Callable[..., T], *arguments: Any) -> T:
    """The caller's certificate is checked for every page, so that a revoked one cannot go on following."""
    return await engine.read(caller, lambda work: query(work.tx, *arguments))


def _filter_of(request: pb.ListAuditRequest) -> queries.Filter:
    if request.effect and request.effect not in EFFECTS.from_wire:
        raise ConfigError("The effect is not known to this release of authz.")
    return queries.Filter(
        kinds=[name_of(kind, "kind") for kind in request.kinds],
        session=request.session and name_of(request.session, "session"),
        principal=request.principal and name_of(request.principal, "principal"),
        ticket=request.ticket and name_of(request.ticket, "ticket"),
        tool=visible(request.tool),
        effect=EFFECTS.from_wire[request.effect].value if request.effect else "",
        id=request.id and name_of(request.id, "id"),
        since=seconds_of(request.since) if request.HasField("since") else None,
        until=seconds_of(request.until) if request.HasField("until") else None,
    )
