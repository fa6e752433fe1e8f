"""The span of a check."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from authz.v1 import decision_pb2 as pb

_tracer = trace.get_tracer("capgate.tool_server")
_TRACE_CONTEXT = TraceContextTextMapPropagator()


@contextmanager
def check_span(request: pb.CheckRequest) -> Iterator[trace.Span]:
    """The request takes the span's context to authz."""
    with _tracer.start_as_current_span("capgate check", kind=trace.SpanKind.CLIENT) as span:
        carrier: dict[str, str] = {}
        _TRACE_CONTEXT.inject(carrier)
        request.traceparent = carrier.get("traceparent", "")
        yield span
