"""`serve authz`: the long-running service, with health, reflection and draining."""

import asyncio
import logging
import signal
import time
from contextlib import suppress
from pathlib import Path

from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from authz.audit.chain import Head, read_chains
from authz.client.policy import policy_sections
from authz.client.settings import authz_settings, endpoint_at
from authz.common import limits
from authz.common.config import Config
from authz.common.errors import Problem, Unavailable
from authz.policy.policy import Policy, UnsoundPolicy
from authz.server.assembly import assembled
from authz.server.books import Books
from authz.server.callers import certified_caller, local_caller
from authz.server.engine import Engine
from authz.server.listening import listen_on_socket, listen_on_tcp
from authz.server.service import SERVICES

log = logging.getLogger("capgate.authz")

_GRACE_SECONDS = 2
_PROBE_SECONDS = 0.5
_CHECKPOINT_SECONDS = limits.MINUTE
_CHECKPOINT_VERSION = 1
_NAMES = [service.full_name for service in SERVICES]


async def serve(config: Config, listen: str | None = None) -> None:
    """Until SIGTERM or SIGINT."""
    settings = authz_settings(config)
    if not (where := listen or settings.listen or (settings.address[0] if len(settings.address) == 1 else None)):
        raise config.error([Problem(("authz",), "Say where to listen: set `listen`, or pass --listen HOST:PORT.")])
    endpoint = endpoint_at(config, [where])
    address = endpoint.addresses[0]
    _check_policy_in(config)
    stopping = _on_signals()

    async with assembled(config, certified_caller if endpoint.tls else local_caller, _GRACE_SECONDS) as service:
        if endpoint.tls:
            address = f"{address.rpartition(':')[0]}:{listen_on_tcp(service.server, address, endpoint.tls)}"
        else:
            listen_on_socket(service.server, Path(address.removeprefix("unix:")))
        status = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(status, service.server)
        reflection.enable_server_reflection([*_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME], service.server)
        await service.server.start()
        log.info("listening", extra={"fields": {"address": address, "policy": service.engine.authority.policy.version}})

        watch = _StoreWatch(service.engine)
        while not stopping.is_set():
            serving = (
                health_pb2.HealthCheckResponse.SERVING
                if await watch.probe()
                else health_pb2.HealthCheckResponse.NOT_SERVING
            )
            for name in ("", *_NAMES):
                await status.set(name, serving)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _PROBE_SECONDS)
        log.info("draining")
        await status.enter_graceful_shutdown()
        await watch.probe(last=True)


class _StoreWatch:
    """Says whether the store answers, and now and then logs the chains' heads, which puts them outside it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._was_up = True
        self._logged: list[Head] = []
        self._next_checkpoint = 0.0

    async def probe(self, last: bool = False) -> bool:
        try:
            heads = await asyncio.wait_for(self._engine.read(_heads), limits.STORE_WAIT_SECONDS)
        except (Unavailable, TimeoutError) as error:
            if self._was_up:
                log.error("store_away", extra={"fields": {"cause": str(error) or "It did not answer."}})
            self._was_up = False
            return False
        if not self._was_up:
            log.info("store_back")
        self._was_up = True
        if heads != self._logged and (last or time.monotonic() >= self._next_checkpoint):
            fields = {"version": _CHECKPOINT_VERSION, "heads": [head._asdict() for head in heads]}
            log.info("checkpoint", extra={"fields": fields})
            self._logged, self._next_checkpoint = heads, time.monotonic() + _CHECKPOINT_SECONDS
        return True


def _heads(books: Books) -> list[Head]:
    books.begin(None, lock=False)
    return [chain.head for chain in read_chains(books.tx).values()]


def _check_policy_in(config: Config) -> None:
    """Only `policy apply` puts it in force. Still, a service does not start on a broken file."""
    try:
        Policy(policy_sections(config), {})
    except UnsoundPolicy as unsound:
        raise config.error(unsound.problems) from None


def _on_signals() -> asyncio.Event:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    return stopping
