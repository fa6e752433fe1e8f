"""The `telemetry:` section, and what it turns on in a service. With no section, none of its packages is imported."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field

from authz.config.file import Config
from authz.config.model import Model
from authz.formats.address import Address
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError, Problem

if TYPE_CHECKING:
    from authz.telemetry.monitor import Monitor

_COLLECTOR_URL = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?/?")
_EXPORT_SECONDS = 3
"""The longest that an unreachable collector can delay the end of the process."""


class TelemetrySettings(Model):
    metrics: str | None = None
    """HOST:PORT, for /metrics, /healthz and /readyz in plain HTTP."""
    traces: str | None = None
    """The URL of a collector that takes OTLP over gRPC, such as http://localhost:4317."""
    sample: Annotated[float, Field(ge=0, le=1)] = 1
    """The share of traces that is kept."""


class Telemetry(NamedTuple):
    monitor: "Monitor | None" = None
    traces: bool = False


@contextmanager
def telemetry(config: Config, service: str) -> Iterator[Telemetry]:
    """Call it once in a process, since OpenTelemetry's provider is global."""
    settings = config.section("telemetry", TelemetrySettings)
    metrics, traces = (config.expand(value or "") for value in (settings.metrics, settings.traces))
    with ExitStack() as stack:
        try:
            monitor = stack.enter_context(_monitor(config, metrics)) if metrics else None
            if traces:
                stack.enter_context(_tracing(config, traces, settings.sample, service))
        except ImportError:
            message = "Telemetry needs extra packages. Run: pip install 'capgate[telemetry]'"
            raise config.error([Problem(("telemetry",), message)]) from None
        yield Telemetry(monitor, bool(traces))


@contextmanager
def _monitor(config: Config, address: str) -> Iterator["Monitor"]:
    from authz.telemetry.monitor import Monitor

    try:
        where = Address.parse(address)
        monitor = Monitor(*where)
    except (ConfigError, ValueError):
        message = f"{quoted(address)} is not an address. Write HOST:PORT, such as 127.0.0.1:9464."
        raise config.error([Problem(("telemetry", "metrics"), message)]) from None
    except OSError as error:
        message = f"Cannot listen on {address}: {error.strerror}. Choose another address."
        raise config.error([Problem(("telemetry", "metrics"), message)]) from None
    listening = f"{where.url_host}:{monitor.port}"
    logging.getLogger("capgate").info("metrics", extra={"fields": {"address": listening}})
    try:
        yield monitor
    finally:
        monitor.stop()


@contextmanager
def _tracing(config: Config, url: str, sample: float, service: str) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

    if not _COLLECTOR_URL.fullmatch(url):
        message = "Write the collector's URL, such as http://localhost:4317, or https://... for TLS."
        raise config.error([Problem(("telemetry", "traces"), message)])
    provider = TracerProvider(
        # The parent span's choice is ignored, since it may be the agent's.
        # Sampling by the trace's id makes every process choose alike.
        sampler=TraceIdRatioBased(sample),
        resource=Resource.create({"service.name": service}).merge(OTELResourceDetector().detect()),
        span_limits=SpanLimits(max_attribute_length=256),
        shutdown_on_exit=False,
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=_EXPORT_SECONDS)))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
