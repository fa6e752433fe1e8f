"""Which calls share a commit. The service runs in this process, so that the turns of its loop can be counted."""

import asyncio

import pytest

from authz.server import batcher
from authz.server.callers import local_caller
from authz.server.checks import Check
from authz.v1 import decision_pb2 as pb
from tests.authz.in_process import in_process
from tests.authz.sample import HANDBOOK
from tests.support.authz import check_request


@pytest.fixture
async def served(tmp_path_factory):
    """A way to send one unary call, the decisions in each commit, and the client."""
    async with in_process(tmp_path_factory.mktemp("b"), "store: sqlite:authz.db\n") as (authz, service):
        token, commits = await authz.mint(), []

        def send(call=HANDBOOK):
            return asyncio.create_task(service.batcher.submit([check_request(token, *call)], local_caller(), True))

        await send()
        service.engine.listeners.append(lambda books: books.records and commits.append(len(books.records)))
        yield send, commits, authz


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def test_unary_calls_that_come_one_after_the_other_share_commits_of_a_bounded_size(served):
    send, commits, _ = served
    calls = []
    for _ in range(batcher._CROWD + 3):
        calls.append(send())
        await turns(6)
    assert {answer.effect for [answer] in await asyncio.gather(*calls)} == {pb.EFFECT_ALLOW}
    assert commits == [batcher._CROWD, 3]


async def test_a_lone_call_waits_for_no_timer_even_after_a_crowd(served):
    send, commits, _ = served
    await asyncio.gather(*(send() for _ in range(50)))
    lone = send()
    await turns(batcher._UNARY_TURNS + 5)
    assert lone.done() and commits == [50, 1]


async def test_a_fault_in_reading_one_check_spares_the_others_in_its_batch(served, monkeypatch):
    send, commits, authz = served
    read = Check.read
    monkeypatch.setattr(Check, "read", lambda check: 1 / 0 if check.request.tool == "desk/faulty" else read(check))
    first, faulty, last = await asyncio.gather(send(), send(("desk/faulty", {})), send(), return_exceptions=True)
    assert isinstance(faulty, ZeroDivisionError)
    assert first[0].effect == last[0].effect == pb.EFFECT_ALLOW and commits == [2]
    assert {record["tool"] for record in await authz.audit()} == {HANDBOOK[0]}
