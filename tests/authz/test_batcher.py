"""Which calls share a commit, and that a fault in one spares the rest. The service runs in this process."""

import asyncio

import pytest

from authz.audit import records
from authz.decision import locks, sessions, transaction
from authz.server import batcher
from authz.server.admission import local_caller
from authz.server.messages import digest_of
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from tests.authz.in_process import in_process
from tests.authz.sample import DRAFT, HANDBOOK
from tests.support.authz import check_request


@pytest.fixture(params=["sqlite", "postgres"])
async def served(request, tmp_path_factory):
    """A way to send one call, the number of records in each commit, and the client."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else "sqlite:authz.db"
    async with in_process(tmp_path_factory.mktemp("b"), f"store: {url}\n") as (authz, service):
        token, commits = await authz.mint(), []

        async def send(call=HANDBOOK, token=token, **fields):
            [answer] = await service.batcher.submit([check_request(token, *call, **fields)], local_caller())
            return answer

        await send()
        service.engine.listeners.append(lambda work: work.records and commits.append(len(work.records)))
        yield send, commits, authz


async def test_calls_that_wait_together_share_commits_of_a_bounded_size(served):
    send, commits, _ = served
    answers = await asyncio.gather(*(send() for _ in range(limits.BATCH_CALLS + 3)))
    assert {answer.effect for answer in answers} == {"allow"}
    assert sorted(commits) == [3, limits.BATCH_CALLS]


async def test_a_lone_call_is_committed_alone_even_after_a_crowd(served):
    send, commits, _ = served
    await asyncio.gather(*(send() for _ in range(50)))
    assert (await send()).effect == "allow" and commits == [50, 1]


STEPS = {
    "verify": (transaction, "read_attempt"),
    "lock": (locks, "for_session"),
    "admit": (sessions, "admit_token"),
    "decide": (transaction, "decide"),
    "apply": (transaction, "apply_verdict"),
    "record": (transaction, "decision_record"),
    "write": (records, "encode"),
}


@pytest.mark.parametrize("step", STEPS)
async def test_invariant_fail_closed_a_fault_in_any_step_of_one_call_denies_that_call_alone(served, monkeypatch, step):
    send, _, authz = served
    owner, name = STEPS[step]
    working = getattr(owner, name)

    def failing(*arguments):
        return 1 / 0 if "faulty" in repr(arguments) else working(*arguments)

    faulty_token = await authz.mint(sid="s-faulty")
    monkeypatch.setattr(owner, name, failing)
    asks = send(DRAFT, faulty_token, id="d-faulty")  # It would open a request, and so passes every step.
    first, faulty, last = await asyncio.gather(send(id="d-1"), asks, send(id="d-2"))
    assert (first.effect, faulty.effect, last.effect) == ("allow", "deny", "allow")
    allowed = [record["id"] for record in await authz.audit() if record["effect"] == "allow"]
    assert sorted(allowed[1:]) == ["d-1", "d-2"]


async def test_a_message_that_cannot_be_read_fails_alone(served, monkeypatch):
    send, commits, _ = served
    working = batcher.question_of
    monkeypatch.setattr(
        batcher, "question_of", lambda request, caller: 1 / 0 if request.id == "d-faulty" else working(request, caller)
    )
    first, faulty, last = await asyncio.gather(send(), send(id="d-faulty"), send(), return_exceptions=True)
    assert (first.effect, type(faulty), last.effect) == ("allow", ZeroDivisionError, "allow")
    assert commits == [2]


async def test_a_call_that_its_caller_gave_up_on_is_not_decided(served):
    send, commits, _ = served
    abandoned = asyncio.create_task(send())
    await asyncio.sleep(0)
    abandoned.cancel()
    assert (await send()).effect == "allow" and commits == [1]


def test_a_check_keeps_the_digest_that_the_first_release_stored_for_it():
    """Otherwise a check that is sent again across an upgrade would be refused as another use of its id."""
    request = pb.CheckRequest(
        id="d-1",
        token="a.b.c",
        tool="desk/read_document",
        arguments_json=b'{"path":"/srv/a"}',
        resource_json=b'{"version":1}',
        definition_digest="00ff",
        files=pb.Files(root="/srv", arguments=["path"]),
        traceparent="00-1-2-01",
    )
    assert digest_of(request) == "ca7f8d0c84d9896de57485979fe0e1db"
