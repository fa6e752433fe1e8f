"""What `serve tools` counts: above all the denials that authz never saw, because it was away."""

from typing import Any

from prometheus_client import Counter, Histogram

from authz.telemetry.monitor import SECONDS_BUCKETS, Monitor
from tool_server.call import CallResult, IncomingCall
from tool_server.service import ToolService


def count_calls(monitor: Monitor, service: ToolService) -> None:
    """The label `server` is a name from the config, so an agent cannot add to its values."""
    into: dict[str, Any] = {"registry": monitor.registry}
    calls = Counter("capgate_tool_calls", "Answers to tool calls.", ("server", "effect", "reason", "outcome"), **into)
    durations = Histogram(
        "capgate_tool_call_seconds", "A call, with its check.", ("server",), buckets=SECONDS_BUCKETS, **into
    )

    def answered(call: IncomingCall, answer: CallResult, seconds: float) -> None:
        server = call.target.name if call.target else "other"
        calls.labels(server, answer.decision.effect, answer.decision.reason, answer.outcome).inc()
        durations.labels(server).observe(seconds)

    def reaches_authz() -> bool:
        return service.policy_version is not None

    service.guard.listeners.append(answered)
    monitor.gauge("capgate_authz_up", "1 while authz answers.", reaches_authz)
    monitor.probes["/readyz"] = reaches_authz
