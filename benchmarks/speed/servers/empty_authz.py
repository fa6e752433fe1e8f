"""Answers every check at once, with no work. Usage: empty_authz.py SOCKET"""

import sys

import grpc

from authz.system import platform
from authz.v1 import decision_pb2 as pb


def allow(request):
    return pb.CheckResponse(id=request.id, effect=pb.EFFECT_ALLOW, reason=pb.REASON_ALLOWED)


async def check(request, context):
    return allow(request)


async def check_stream(_, context):
    while (batch := await context.read()) is not grpc.aio.EOF:
        await context.write(pb.CheckStreamResponse(decisions=map(allow, batch.checks)))


async def main():
    handlers = {
        "Check": grpc.unary_unary_rpc_method_handler(
            check, pb.CheckRequest.FromString, pb.CheckResponse.SerializeToString
        ),
        "CheckStream": grpc.stream_stream_rpc_method_handler(
            check_stream, pb.CheckStreamRequest.FromString, pb.CheckStreamResponse.SerializeToString
        ),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("authz.v1.DecisionService", handlers)])
    server.add_insecure_port(f"unix:{sys.argv[1]}")
    await server.start()
    await server.wait_for_termination()


platform.run(main())
