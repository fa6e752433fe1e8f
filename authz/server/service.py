"""The two gRPC services, built from the table of RPCs. Every call passes the check of its role here."""

import logging
from typing import Any, NoReturn

import grpc
from google.protobuf import message_factory

from authz.client.connection import ERRORS, MESSAGE_SIZE_OPTIONS
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.server.admission import Admission, Context
from authz.server.batcher import Batcher
from authz.server.messages import response_of
from authz.server.rpcs import RPCS
from authz.v1 import decision_pb2, operator_pb2
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError

log = logging.getLogger("capgate.authz")

SERVICES = (
    decision_pb2.DESCRIPTOR.services_by_name["DecisionService"],
    operator_pb2.DESCRIPTOR.services_by_name["OperatorService"],
)
_STATUS = {kind: code for code, kind in ERRORS.items()}
_OPTIONS = [
    *MESSAGE_SIZE_OPTIONS,
    ("grpc.so_reuseport", 0),  # Or a second service would share the port in silence.
    # An ID token that lists many groups is larger than the default of 8 KiB.
    ("grpc.max_metadata_size", 2 * limits.TOKEN_BYTES),
    # The client pings while idle. By default that would be answered with `too_many_pings`.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
]


class AuthzService:
    def __init__(self, engine: Engine, admission: Admission) -> None:
        self.engine = engine
        self.batcher = Batcher(engine)
        self.server = grpc.aio.server(options=_OPTIONS)
        self.is_draining = False
        self.admission = admission
        for service in SERVICES:
            handlers = {method.name: self._handler(method) for method in service.methods}
            self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])

    async def drain(self, grace_seconds: float) -> None:
        """Calls under way get that long to finish. A client sends what is left to another replica."""
        self.is_draining = True
        await self.server.stop(grace_seconds)

    async def close(self) -> None:
        await self.drain(0)
        self.batcher.close()
        self.engine.close()

    def _handler(self, method: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        name = method.name
        roles, handler = RPCS[name]

        async def unary(request: Any, context: Context) -> Any:
            try:
                caller = await self.admission.admit(context, name, roles)
                if handler:
                    return await handler(self.engine, caller, request)
                [reply] = await self.batcher.submit([request], caller, is_unary=True)
                return response_of(reply)
            except Exception as error:
                await _abort(context, name, error)

        async def stream(request: Any, context: Context) -> None:
            try:
                caller = await self.admission.admit(context, name, roles)
                if handler:
                    async for response in handler(self.engine, caller, request):
                        await context.write(response)
                else:
                    await self._check_stream(caller, context)
            except Exception as error:
                await _abort(context, name, error)

        codecs = (
            message_factory.GetMessageClass(method.input_type).FromString,
            message_factory.GetMessageClass(method.output_type).SerializeToString,
        )
        if method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, *codecs)
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)

    async def _check_stream(self, caller: Caller, context: Context) -> None:
        """One message at a time, so that each stream gets its turn and a fast sender is held back."""
        while not self.is_draining and isinstance(batch := await context.read(), decision_pb2.CheckStreamRequest):
            replies = await self.batcher.submit([*batch.outcomes, *batch.checks], caller)
            answers: list[Any] = [response_of(reply) for reply in replies]
            split = len(batch.outcomes)
            await context.write(decision_pb2.CheckStreamResponse(receipts=answers[:split], decisions=answers[split:]))


async def _abort(context: Context, name: str, error: Exception) -> NoReturn:
    if isinstance(error, CapgateError):
        await context.abort(_STATUS.get(type(error), grpc.StatusCode.UNAVAILABLE), str(error)[:2000])
    if not isinstance(error, grpc.aio.BaseError):  # Those say only that the client has gone.
        log.error("%s failed.", name, exc_info=error)
    await context.abort(grpc.StatusCode.INTERNAL, f"{name} failed inside authz, whose log says more")
