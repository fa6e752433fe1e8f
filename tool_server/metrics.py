"""What `serve tools` counts: above all the denials that authz never saw, because it was away."""

from authz.telemetry.monitor import Monitor
from tool_server.call import CallResult, IncomingCall
from tool_server.service import ToolService


def count_calls(monitor: Monitor, service: ToolService) -> None:
    """The label `server` is a name from the config, so an agent cannot add to its values."""
    calls = monitor.counter("capgate_tool_calls", "Answers to tool calls.", "server", "effect", "reason", "outcome")
    durations = monitor.histogram("capgate_tool_call_seconds", "A call, with its check.", "server")

    def answered(call: IncomingCall, answer: CallResult, seconds: float) -> None:
        server = call.target.name if call.target else "other"
        calls.labels(server, answer.decision.effect, answer.decision.reason, answer.outcome).inc()
        durations.labels(server).observe(seconds)

    service.guard.listeners.append(answered)
    monitor.depend_on_authz(lambda: service.policy_version is not None)
