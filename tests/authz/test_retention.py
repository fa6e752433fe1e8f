"""Erasing and pruning leave nothing behind in any table, and a log that still verifies."""

import json

import pytest

from authz.audit.chain import Head, erased_form, read_chains, seal_after
from authz.client.wire import plain, timestamp
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Outcome
from tests.authz.conformance.steps import end, opened, renewed, session, sid, state_of
from tests.authz.sample import HANDBOOK
from tests.faults.cluster import fault_in_log


@pytest.fixture
async def service(replica):
    async with replica() as (authz, service):
        yield authz, service.engine.store


def everything_in(store):
    with store.read() as tx:
        catalogue = "pg_tables WHERE schemaname = 'public'" if tx.locks_rows else "sqlite_master WHERE type = 'table'"
        tables = tx.rows(f"SELECT {'tablename' if tx.locks_rows else 'name'} FROM {catalogue}")
        return str([tx.rows(f"SELECT * FROM {name}") for (name,) in tables])


async def busy_session(authz, word, **claims):
    """Puts the word wherever an agent, a launcher, a tool or an approver can put text."""
    token = await authz.mint(context={"customer": [word]}, attributes={"home": word}, **claims)
    await authz.operator.OpenSession(pb.OpenSessionRequest(token=token, runtime_json=json.dumps({"in": word}).encode()))
    allowed = await authz.check(token, "desk/read_document", {"path": f"public/{word}"}, {"title": word})
    await authz.client.report(allowed.id, Outcome.FAILED, detail=word)
    await authz.check(token, "desk/read_document", {word: {"a": 1, "salt": "x"}})
    preview, requests = json.dumps({"text": word}).encode(), []
    for path in "ab":
        export = {"path": path, "destination": word}
        asked = await authz.check(token, "desk/request_export", export, {"title": word}, preview_json=preview)
        requests.append(asked.approval)
    await authz.operator.Reject(pb.RejectRequest(id=requests[0], reason=word))
    return token, requests[1]


async def checkpoint_of(authz):
    return (await authz.operator.GetCheckpoint(pb.GetCheckpointRequest())).heads


@pytest.mark.parametrize("target", [{"ticket": "T-7"}, {"principal": "dana"}], ids=["ticket", "principal"])
async def test_erasing_leaves_the_words_nowhere_and_earlier_checkpoints_verifying(service, target):
    authz, store = service
    await busy_session(authz, "unrelated")
    token, waiting = await busy_session(authz, "PRIVATE", sub="dana", tickets=["T-7"])
    child = await opened(authz, parent=token, sub="dana", tickets=[], attributes={"home": "PRIVATE"})
    await authz.check(child, "desk/read_document", {"path": "public/PRIVATE"})
    checkpoint, unrelated = await checkpoint_of(authz), everything_in(store).count("unrelated")

    report = await authz.operator.EraseAudit(pb.EraseAuditRequest(**target))

    assert (report.sessions, report.kept) == (2, 0)
    assert (await authz.check(renewed(authz, token), *HANDBOOK)).effect == "deny"
    assert "PRIVATE" not in everything_in(store) and everything_in(store).count("unrelated") == unrelated
    assert await fault_in_log(authz, checkpoint) == ""
    assert (await state_of(authz, waiting), (await session(authz, token))["state"]) == ("void", "ended")
    first = (await authz.audit(session=sid(token)))[0]
    assert (first["tool"], first["effect"], first["outcome"]) == ("desk/read_document", "allow", "failed")
    assert (await authz.operator.EraseAudit(pb.EraseAuditRequest(**target))).erased == 1  # The call that came since.


def forge(store, change, reseal):
    """Changes the first decision, and may compute every seal anew, as whoever can write the store could."""
    with store.write() as tx:
        [(position, body)] = tx.rows("SELECT position, body FROM audit WHERE kind = 'decision' ORDER BY 1 LIMIT 1")
        tx.run("UPDATE audit SET body = ? WHERE position = ?", change(body.encode()).decode(), position)
        at = Head(0, 0, "")
        for seq, body, hash in tx.rows("SELECT position, body, hash FROM audit ORDER BY 1") if reseal else ():
            at = Head(0, seq, hash, seal_after(at, hash, body.encode()))
            tx.run("UPDATE audit SET seal = ? WHERE position = ?", at.seal, seq)
            tx.run("UPDATE audit_chains SET seal = ? WHERE chain = 0", at.seal)
        assert list(read_chains(tx)) == [0]


async def test_an_erasure_hides_no_tampering(service):
    authz, store = service
    await busy_session(authz, "PRIVATE")
    checkpoint = await checkpoint_of(authz)
    unsealed = [pb.ChainHead(chain=head.chain, seq=head.seq, hash=head.hash) for head in checkpoint]

    forge(store, erased_form, reseal=False)
    assert "no record of `audit erase`" in await fault_in_log(authz, checkpoint)
    await authz.operator.EraseAudit(pb.EraseAuditRequest(principal="alice"))
    assert await fault_in_log(authz, checkpoint) == ""

    forge(store, lambda body: body.replace(b'"policy":1', b'"policy":2'), reseal=False)
    assert "its seal does not match" in await fault_in_log(authz)
    forge(store, bytes, reseal=True)
    assert await fault_in_log(authz) == ""
    assert "was rewritten" in await fault_in_log(authz, checkpoint)
    assert "has no seal" in await fault_in_log(authz, unsealed)


async def test_a_finished_session_goes_with_its_records_and_stays_dead(service, clock):
    authz, store = service
    token, waiting = await busy_session(authz, "PRIVATE", sub="PRIVATE-user", tickets=["PRIVATE-ticket"])
    await authz.operator.Reject(pb.RejectRequest(id=waiting))
    await end(authz, token)
    idle, (parked, request) = await opened(authz), await busy_session(authz, "parked")
    await end(authz, parked)

    await authz.operator.PruneAudit(pb.PruneAuditRequest(before=timestamp(clock.time())))

    listed = await authz.operator.ListSessions(pb.ListSessionsRequest())
    assert {each.id for each in listed.sessions} == {sid(idle), sid(parked)}
    assert "PRIVATE" not in everything_in(store)
    assert (await authz.check(token, *HANDBOOK)).effect == "deny"
    assert (await authz.check(idle, *HANDBOOK)).effect == "allow"
    assert plain(await authz.approve(request))["state"] == "approved"


async def test_a_cursor_says_what_was_pruned_before_it_was_read_and_refuses_another_log(service, clock):
    authz, _ = service

    async def resume(cursor):
        return [page async for page in authz.operator.ListAudit(pb.ListAuditRequest(resume=cursor))]

    cursor = (await resume(pb.Cursor()))[-1].reached
    await authz.check(await authz.mint(), *HANDBOOK)
    await authz.operator.PruneAudit(pb.PruneAuditRequest(before=timestamp(clock.time())))
    pages = await resume(cursor)
    assert sum(page.missed for page in pages) == 2
    assert [plain(record)["body"]["action"] for page in pages for record in page.records] == ["audit_prune"]

    [head] = pages[-1].reached.heads
    for other in (pb.ChainHead(seq=head.seq + 1, hash=head.hash), pb.ChainHead(seq=head.seq, hash="0" * 64)):
        with pytest.raises(Refused, match="restored"):
            await resume(pb.Cursor(heads=[other]))
