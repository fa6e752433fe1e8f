"""A large call holds up no one else's, and the short cuts for large inputs give the usual results."""

import asyncio
import hashlib

import pytest
import rfc8785

from authz.formats import ijson
from authz.server.pacing import Pacer
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial
from tests.authz.test_client import Scripted, client_of


async def test_a_small_check_is_answered_while_a_large_one_waits():
    arrived, may_answer = asyncio.Event(), asyncio.Event()

    class SlowOnLarge(Scripted):
        async def Check(self, request, context):
            arrived.set()
            await may_answer.wait()
            return pb.CheckResponse(id=request.id, effect=pb.EFFECT_ALLOW, reason=pb.REASON_ALLOWED)

    async with client_of(SlowOnLarge({})) as client, asyncio.timeout(30):
        large = asyncio.create_task(client.check(pb.CheckRequest(arguments_json=b" " * limits.MIB)))
        await arrived.wait()
        assert (await client.check(pb.CheckRequest())).effect == "allow" and not large.done()
        may_answer.set()
        assert (await large).effect == "allow"


async def test_large_calls_take_turns_with_those_of_their_own_token_alone():
    pacer, order = Pacer(), []

    async def call(token):
        async with pacer.turn(token):
            order.append(token)

    async with pacer.turn("a"):
        second = asyncio.create_task(call("a"))
        await asyncio.create_task(call("b"))
        assert order == ["b"]
    await second
    assert order == ["b", "a"]


def test_the_digest_of_a_string_is_that_of_its_canonical_form():
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x10100)]))
    assert ijson.digest(text) == hashlib.sha256(rfc8785.dumps(text)).hexdigest()
    with pytest.raises(ValueError, match="surrogate"):
        ijson.digest("\ud800")


def test_the_limit_on_values_is_exact_for_an_object_of_strings():
    def members(count):
        return ijson.dump({str(number): '"' for number in range(count)})

    assert len(ijson.parse(members(limits.ARGUMENT_VALUES), limits.ARGUMENTS_BYTES)) == limits.ARGUMENT_VALUES
    with pytest.raises(Denial, match="values"):
        ijson.parse(members(limits.ARGUMENT_VALUES + 1), limits.ARGUMENTS_BYTES)
