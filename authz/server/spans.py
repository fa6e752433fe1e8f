"""A span for each check that brings a trace context. It holds no token and no argument."""

from collections.abc import Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from authz.client.wire import EFFECTS, REASONS
from authz.server.batcher import Request
from authz.v1 import decision_pb2 as pb

_tracer = trace.get_tracer("capgate.authz")
_TRACE_CONTEXT = TraceContextTextMapPropagator()


def record_spans(requests: Sequence[Request], answers: Sequence[Any], started: int, ended: int) -> None:
    for request, answer in zip(requests, answers, strict=True):
        if isinstance(request, pb.CheckRequest) and request.traceparent:
            parent = _TRACE_CONTEXT.extract({"traceparent": request.traceparent})
            attributes = {
                "capgate.tool": request.tool,
                "capgate.decision.id": answer.id,
                "capgate.decision.effect": EFFECTS.from_wire[answer.effect].value,
                "capgate.decision.reason": REASONS.from_wire[answer.reason].value,
            }
            span = _tracer.start_span("capgate decide", parent, trace.SpanKind.SERVER, attributes, start_time=started)
            if answer.reason in (pb.REASON_UNAVAILABLE, pb.REASON_POLICY_ERROR):
                span.set_status(trace.StatusCode.ERROR)
            span.end(ended)
