"""A span for each check that brings a trace context. It holds no token and no argument."""

from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from authz.decision.values import Reply
from authz.server.messages import WireRequest
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.reasons import Decision, Reason

_tracer = trace.get_tracer("capgate.authz")
_TRACE_CONTEXT = TraceContextTextMapPropagator()


def record_spans(requests: Sequence[WireRequest], answers: Sequence[Reply], started: int, ended: int) -> None:
    for request, answer in zip(requests, answers, strict=True):
        if isinstance(request, pb.CheckRequest) and request.traceparent and isinstance(answer, Decision):
            parent = _TRACE_CONTEXT.extract({"traceparent": request.traceparent})
            attributes = {
                "capgate.tool": request.tool,
                "capgate.decision.id": answer.id,
                "capgate.decision.effect": answer.effect.value,
                "capgate.decision.reason": answer.reason.value,
            }
            span = _tracer.start_span("capgate decide", parent, trace.SpanKind.SERVER, attributes, start_time=started)
            if answer.reason in (Reason.UNAVAILABLE, Reason.POLICY_ERROR):
                span.set_status(trace.StatusCode.ERROR)
            span.end(ended)
