"""What `serve launcher` counts."""

from prometheus_client import Counter, Histogram

from authz.telemetry.monitor import SECONDS_BUCKETS, Monitor
from launcher.service.app import LauncherApp


def count_requests(monitor: Monitor, app: LauncherApp) -> None:
    registry = monitor.registry
    requests = Counter("capgate_launcher_requests", "Answers, by OAuth error.", ("route", "result"), registry=registry)
    durations = Histogram(
        "capgate_launcher_request_seconds", "A request.", ("route",), buckets=SECONDS_BUCKETS, registry=registry
    )

    def answered(route: str, result: str, seconds: float) -> None:
        requests.labels(route, result).inc()
        durations.labels(route).observe(seconds)

    app.listeners.append(answered)
    monitor.gauge("capgate_authz_up", "1 while authz answers.", lambda: app.reaches_authz)
    monitor.probes["/readyz"] = lambda: app.reaches_authz
