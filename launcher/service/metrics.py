"""What `serve launcher` counts."""

from authz.telemetry.monitor import Monitor
from launcher.service.app import LauncherApp


def count_requests(monitor: Monitor, app: LauncherApp) -> None:
    requests = monitor.counter("capgate_launcher_requests", "Answers, by OAuth error.", "route", "result")
    durations = monitor.histogram("capgate_launcher_request_seconds", "A request.", "route")

    def answered(route: str, result: str, seconds: float) -> None:
        requests.labels(route, result).inc()
        durations.labels(route).observe(seconds)

    app.listeners.append(answered)
    monitor.depend_on_authz(lambda: app.reaches_authz)
