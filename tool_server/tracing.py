"""Spans, where someone could read them. Those that record nothing would still take time on every call."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from authz.v1 import decision_pb2 as pb

_tracer = trace.get_tracer("capgate.tool_server")
_TRACE_CONTEXT = TraceContextTextMapPropagator()


def is_tracing() -> bool:
    """Whether this process makes spans, or has a caller's trace to pass on."""
    has_provider = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return has_provider or trace.get_current_span().get_span_context().is_valid


@contextmanager
def check_span(request: pb.CheckRequest) -> Iterator[trace.Span]:
    """The request takes the span's context to authz."""
    if not is_tracing():
        yield trace.INVALID_SPAN
        return
    with _tracer.start_as_current_span("capgate check", kind=trace.SpanKind.CLIENT) as span:
        carrier: dict[str, str] = {}
        _TRACE_CONTEXT.inject(carrier)
        request.traceparent = carrier.get("traceparent", "")
        yield span
