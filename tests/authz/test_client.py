"""The client, against a server that answers wrongly."""

import asyncio
import tempfile
from contextlib import asynccontextmanager

import grpc
import pytest

from authz.client import Connection, DecisionClient
from authz.client.connection import Endpoint
from authz.v1 import decision_pb2 as pb
from authz.v1.decision_pb2_grpc import DecisionServiceServicer, add_DecisionServiceServicer_to_server
from authz.vocabulary.errors import Unavailable


class Scripted(DecisionServiceServicer):
    """Allows everything, once `may_answer` is set, but with `changes` to each answer. With None, it gives none."""

    def __init__(self, changes):
        self.changes = changes
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        self.asked = []

    async def CheckStream(self, batches, context):
        async for batch in batches:
            self.asked += [check.id for check in batch.checks]
            await self.may_answer.wait()
            answers = [] if self.changes is None else [self._answer(check) for check in batch.checks]
            yield pb.CheckStreamResponse(decisions=answers)

    def _answer(self, check):
        effect, reason = ("EFFECT_DENY", "REASON_FORBIDDEN") if check.tool else ("EFFECT_ALLOW", "REASON_ALLOWED")
        return pb.CheckResponse(**{"id": check.id, "effect": effect, "reason": reason} | self.changes)


@asynccontextmanager
async def client_of(service, timeout=60):
    with tempfile.TemporaryDirectory(prefix="capgate-") as folder:  # Short enough for a socket's path.
        server, address = grpc.aio.server(), f"unix:{folder}/s"
        add_DecisionServiceServicer_to_server(service, server)
        server.add_insecure_port(address)
        await server.start()
        try:
            async with Connection(Endpoint((address,), timeout=timeout)) as connection:
                client = DecisionClient(connection)
                yield client
                client.close()
        finally:
            await server.stop(None)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("allow", "allowed")),
        ({"effect": 99}, ("deny", "unavailable")),
        ({"effect": pb.EFFECT_UNSPECIFIED}, ("deny", "unavailable")),
        ({"reason": 99}, ("deny", "unavailable")),
        ({"reason": pb.REASON_UNSPECIFIED}, ("deny", "unavailable")),
        ({"id": "another"}, ("deny", "unavailable")),
        ({"id": ""}, ("deny", "unavailable")),
        (None, ("deny", "unavailable")),
    ],
    ids=str,
)
async def test_invariant_fail_closed_on_an_unknown_enum_value_a_wrong_id_or_a_missing_answer(changes, expected):
    service = Scripted(changes)
    async with client_of(service) as client:
        decision = await client.check(pb.CheckRequest(id="mine"))
    assert set(service.asked) == {"mine"}
    assert (decision.id, decision.effect, decision.reason) == ("mine", *expected)


async def test_invariant_fail_closed_on_a_late_answer_which_no_later_call_takes_for_its_own():
    service = Scripted({})
    service.may_answer.clear()
    async with client_of(service, timeout=0.3) as client:
        while not service.asked:
            late = await client.check(pb.CheckRequest())
            assert (late.effect, late.reason) == ("deny", "unavailable")
        service.may_answer.set()
        while (following := await client.check(pb.CheckRequest(tool="s/forbidden"))).reason == "unavailable":
            pass  # On a loaded machine this one may be late too.
    assert (following.effect, following.reason) == ("deny", "forbidden")


async def test_a_service_that_is_not_there_is_named_once_with_the_cause():
    async with Connection(Endpoint(("unix:absent.sock",))) as connection:
        with pytest.raises(Unavailable, match=r"No such file or directory\. Check that it runs") as raised:
            await connection.decisions.GetPolicyVersion(pb.GetPolicyVersionRequest())
    assert str(raised.value).count("absent.sock") == 1
