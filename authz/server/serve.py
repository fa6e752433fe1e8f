"""`serve authz`: the long-running service, with health, reflection and draining."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection

from authz.client.connection import Endpoint
from authz.client.policy import policy_sections
from authz.client.settings import authz_settings, endpoint_at
from authz.config.file import Config
from authz.policy.policy import Policy, UnsoundPolicy
from authz.server.admission import certified_caller, local_caller
from authz.server.assembly import assembled
from authz.server.listening import listen_on_socket, listen_on_tcp
from authz.server.service import SERVICES, AuthzService
from authz.server.watch import StoreWatch
from authz.system import platform
from authz.telemetry.settings import Telemetry, telemetry
from authz.vocabulary import limits
from authz.vocabulary.errors import Problem

log = logging.getLogger("capgate.authz")

_PROBE_SECONDS = 0.5
_NAMES = [service.full_name for service in SERVICES]


async def serve(config: Config, listen: str | None = None) -> None:
    """Until SIGTERM or SIGINT."""
    settings = authz_settings(config)
    if not (where := listen or settings.listen or (settings.address[0] if len(settings.address) == 1 else None)):
        raise config.error([Problem(("authz",), "Say where to listen: set `listen`, or pass --listen HOST:PORT.")])
    endpoint = endpoint_at(config, [where])
    _check_policy_in(config)
    stopping = platform.stop_event()

    with telemetry(config, "capgate-authz") as observing:
        async with assembled(config, certified_caller if endpoint.tls else local_caller) as service:
            await _run(service, endpoint, observing, stopping)


async def _run(service: AuthzService, endpoint: Endpoint, observing: Telemetry, stopping: asyncio.Event) -> None:
    _observe(service, endpoint, observing)
    address = _listen(service, endpoint)
    status, watch = health.aio.HealthServicer(), StoreWatch(service.engine)
    health_pb2_grpc.add_HealthServicer_to_server(status, service.server)
    reflection.enable_server_reflection([*_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME], service.server)
    await service.server.start()
    _expose(observing, watch, lambda: watch.is_up and not stopping.is_set())
    log.info("listening", extra={"fields": {"address": address, "policy": service.engine.authority.policy.version}})

    # A probe may wait long for a busy store, and must not hold up the drain.
    async with asyncio.TaskGroup() as tasks:
        reporting = tasks.create_task(_report_health(status, watch))
        await stopping.wait()
        reporting.cancel()

    log.info("draining", extra={"fields": {"calls": service.batcher.queue_limit.calls}})
    await status.enter_graceful_shutdown()
    await service.drain(limits.DRAIN_SECONDS)
    await watch.probe(last=True)


async def _report_health(status: health.aio.HealthServicer, watch: StoreWatch) -> None:
    while True:
        for name in ("", *_NAMES):
            await status.set(name, HealthCheckResponse.SERVING if watch.is_up else HealthCheckResponse.NOT_SERVING)
        await asyncio.sleep(_PROBE_SECONDS)
        await watch.probe()


def _listen(service: AuthzService, endpoint: Endpoint) -> str:
    """The address, with the port that it got."""
    address = endpoint.addresses[0]
    if endpoint.tls:
        return f"{address.rpartition(':')[0]}:{listen_on_tcp(service.server, address, endpoint.tls)}"
    listen_on_socket(service.server, Path(address.removeprefix("unix:")))
    return address


def _observe(service: AuthzService, endpoint: Endpoint, observing: Telemetry) -> None:
    """The packages for metrics and traces are optional, so each is imported only if it is configured."""
    if observing.monitor:
        from authz.server.metrics import CertificateExpiry, Metrics

        service.batcher.observers.append(Metrics(observing.monitor, service).answered)
        if endpoint.tls:
            service.admission.observers.append(CertificateExpiry(observing.monitor, endpoint.tls.cert).saw)
    if observing.traces:
        from authz.server.spans import record_spans

        service.batcher.observers.append(record_spans)


def _expose(observing: Telemetry, watch: StoreWatch, is_ready: Callable[[], bool]) -> None:
    if monitor := observing.monitor:
        monitor.probes = {"/healthz": watch.is_running, "/readyz": is_ready}
        monitor.gauge("capgate_store_up", "1 while the store can be read and written.", lambda: watch.is_up)
        monitor.gauge(
            "capgate_oldest_waiting_request_seconds",
            "How long the oldest pending request has waited for a person.",
            lambda: time.time() - since if (since := watch.oldest_waiting) else 0,
        )


def _check_policy_in(config: Config) -> None:
    """Only `policy apply` puts it in force. Still, a service does not start on a broken file."""
    try:
        Policy(policy_sections(config), {})
    except UnsoundPolicy as unsound:
        raise config.error(unsound.problems) from None
