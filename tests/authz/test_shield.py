"""A failure that comes after its caller has gone is no error. Python 3.14 is the one that would log it."""

import asyncio
import gc
from functools import partial

from authz.client import Connection, Endpoint
from authz.v1 import operator_pb2 as pb


async def test_an_abandoned_call_that_then_fails_is_not_logged(tmp_path_factory, request):
    logged, loop = [], asyncio.get_running_loop()
    request.addfinalizer(partial(loop.set_exception_handler, loop.get_exception_handler()))
    loop.set_exception_handler(lambda _, context: logged.append(context["message"]))
    async with Connection(Endpoint((f"unix:{tmp_path_factory.mktemp('s')}/absent",))) as connection:
        call = asyncio.create_task(connection.operator.ListKeys(pb.ListKeysRequest()))
        await asyncio.sleep(0)
        call.cancel()
    gc.collect()
    assert call.cancelled() and logged == []
