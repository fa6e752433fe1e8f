"""The spans of a call. While nothing is traced they are skipped, since even one that records nothing takes time."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from authz.formats.ijson import JsonObject

_tracer = trace.get_tracer("capgate.tool_server")
_TRACE_CONTEXT = TraceContextTextMapPropagator()
_NO_SPAN = nullcontext(trace.INVALID_SPAN)


def call_span(name: str, meta: JsonObject) -> AbstractContextManager[trace.Span]:
    """Continues the agent's trace, if the call's `_meta` names one."""
    carrier = {key: meta[key] for key in ("traceparent", "tracestate") if isinstance(meta.get(key), str)}
    if not carrier and not _has_provider():
        return _NO_SPAN
    attributes = {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    parent = _TRACE_CONTEXT.extract(carrier) if carrier else None
    return _span(f"tools/call {name}", trace.SpanKind.SERVER, attributes, parent)


def client_span(name: str, attributes: dict[str, str] | None = None) -> AbstractContextManager[trace.Span]:
    return _span(name, trace.SpanKind.CLIENT, attributes)


def trace_context() -> dict[str, Any]:
    """What takes the current span to another process."""
    carrier: dict[str, Any] = {}
    if trace.get_current_span() is not trace.INVALID_SPAN:
        _TRACE_CONTEXT.inject(carrier)
    return carrier


def _has_provider() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _span(
    name: str, kind: trace.SpanKind, attributes: dict[str, str] | None, parent: Context | None = None
) -> AbstractContextManager[trace.Span]:
    if parent is None and not _has_provider():
        return _NO_SPAN
    # An error's text may quote a credential, so the span does not get it.
    return _tracer.start_as_current_span(
        name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
    )
