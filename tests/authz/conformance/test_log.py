import asyncio
import hashlib
import time

from authz.audit.queries import PAGE_RECORDS
from authz.client.wire import plain, timestamp
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.ids import new_id
from tests.authz.conformance.steps import opened, revoke, sid
from tests.authz.sample import DRAFT, HANDBOOK


async def verified(authz, checkpoint=()):
    return [each async for each in authz.operator.VerifyAudit(pb.VerifyAuditRequest(checkpoint=checkpoint))][-1]


async def test_filters(authz):
    start, user, ticket = time.time(), new_id("user"), new_id("T")
    token = await authz.mint(sub=user, tickets=[ticket])
    ids = [(await authz.check(token, *call)).id for call in (HANDBOOK, DRAFT, ("desk/nothing", {}))]
    await authz.check(await authz.mint(), *HANDBOOK)
    rows = [
        *(({name: value}, ids) for name, value in (("session", sid(token)), ("principal", user), ("ticket", ticket))),
        ({"ticket": ticket, "tool": DRAFT[0]}, ids[1:2]),
        ({"ticket": ticket, "effect": decision_pb2.EFFECT_DENY}, ids[2:]),
        ({"ticket": ticket, "last": 2}, ids[1:]),
        ({"ticket": ticket, "since": timestamp(start)}, ids),
        ({"ticket": ticket, "until": timestamp(start)}, []),
    ]
    for filters, expected in rows:
        assert [record["id"] for record in await authz.audit(**filters)] == expected, filters
    counted = await authz.operator.CountDecisions(pb.CountDecisionsRequest(since=timestamp(start), bucket_seconds=999))
    assert [(each.allowed, each.denied, each.pending) for each in counted.buckets] == [(2, 1, 1)]


async def test_listing_and_following_give_each_record_of_two_writers_once(authz, second):
    token = await authz.mint()

    async def burst():
        return [
            each.id
            for each in await asyncio.gather(*(a.check(token, *HANDBOOK) for a in (authz, second) * PAGE_RECORDS))
        ]

    ids, followed = await burst(), []
    async for page in authz.operator.ListAudit(
        pb.ListAuditRequest(kinds=["decision"], session=sid(token), follow=True)
    ):
        if not followed:
            ids += await burst()
        followed += [plain(record)["body"]["id"] for record in page.records]
        if len(followed) >= len(ids):
            break
    assert sorted(followed) == sorted(ids)
    assert (await verified(second)).fault == ""


async def test_anyone_can_recompute_a_chain_from_the_documented_formula(authz):
    await authz.check(await authz.mint(), *HANDBOOK)
    records = [record async for page in authz.operator.ListAudit(pb.ListAuditRequest()) for record in page.records]
    *_, previous, last = sorted((each for each in records if each.chain == 0), key=lambda each: each.seq)
    assert last.hash == hashlib.sha256(f"{previous.hash}\n0:{last.seq}\n".encode() + last.body_json).hexdigest()


async def test_a_pruned_log_verifies_and_keeps_what_is_newer(authz, second):
    token = await authz.mint()
    await asyncio.gather(*(each.check(token, *HANDBOOK) for each in (authz, second) * 5))
    before = timestamp(time.time())
    kept = await second.check(token, *HANDBOOK)
    checkpoint = (await authz.operator.GetCheckpoint(pb.GetCheckpointRequest())).heads
    assert (await authz.operator.PruneAudit(pb.PruneAuditRequest(before=before))).removed >= 10
    assert [record["id"] for record in await authz.audit()] == [kept.id]
    assert (await verified(authz, checkpoint)).fault == ""
    checkpoint[0].seq += 1000
    assert "cut off" in (await verified(authz, checkpoint)).fault


async def test_paging_backwards_through_a_burst_gives_each_record_once(authz, second):
    token = await authz.mint()
    await asyncio.gather(*(each.check(token, "desk/nothing", {}) for each in (authz, second) for _ in range(150)))
    paged, before = [], None
    while len(paged) < 300:
        request = pb.ListAuditRequest(kinds=["decision"], session=sid(token), last=140, before=before, count=True)
        counts, *pages = [page async for page in authz.operator.ListAudit(request)]
        records = [record for page in pages for record in page.records]
        paged[:0] = [plain(record)["body"]["id"] for record in records]
        assert (counts.total, counts.matches, counts.older) == (len(records), 300, 300 - len(paged))
        before = pb.RecordPosition(chain=records[0].chain, seq=records[0].seq)
    assert paged == [record["id"] for record in await authz.audit(session=sid(token))]


async def test_a_revoked_token_that_only_lists_tools_leaves_a_record(authz):
    token = await opened(authz)
    await revoke(authz, "session", sid(token))
    await authz.connection.decisions.ListTools(decision_pb2.ListToolsRequest(token=token))
    record = (await authz.audit(kinds=["session"], session=sid(token)))[-1]
    assert (record["action"], record["reason"], record["principal"]) == ("refused", "revoked", "alice")
