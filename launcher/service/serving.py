"""Starting the service, and draining it."""

import asyncio
import logging
from contextlib import suppress

from authz.client import Connection
from authz.client.embedded import connect
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.config.listener import Listener
from authz.identity.provider import IdentityProvider
from authz.identity.settings import console_client_id, identity_settings, is_secure_url
from authz.system import platform
from authz.telemetry.settings import Telemetry, telemetry
from authz.v1.decision_pb2 import GetPolicyVersionRequest
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Problem, Unavailable
from launcher.host import apply_config
from launcher.keyring import KeyRing
from launcher.service.app import LauncherApp, PublicUrl
from launcher.service.clients import Client, configured_clients
from launcher.service.grants import Grants
from launcher.service.oauth import OAuthError
from launcher.service.sessions import ClientSessions
from launcher.service.settings import LauncherSettings
from tool_server.lockfile import read_pins
from tool_server.tasks import Tasks

log = logging.getLogger("capgate.launcher")

_POLL_SECONDS = 1
_HEAD_SECONDS = 10


async def serve(config: Config, listen: str | None) -> None:
    """Serves until SIGTERM. Then it takes no new connection, and gives requests in flight the time of `drain`."""
    stop = platform.stop_event()
    settings = config.section("launcher", LauncherSettings)
    provider = IdentityProvider(identity_settings(config)) if config.data.get("identity") is not None else None
    listener = Listener.open(config, "launcher", settings, listen)
    with listener.socket, telemetry(config, "capgate-launcher") as observing:
        clients = configured_clients(config, settings, settings.behind_proxy or not listener.address.is_loopback)
        url = _public_url(config, settings, listener)
        async with connect(config) as connection:
            sessions = ClientSessions(connection, KeyRing(config, connection))
            app = LauncherApp(clients, sessions, Grants(sessions, settings, provider, console_client_id(config)), url)
            app.reaches_authz = await _prepare(config, sessions, list(clients.values()))
            _count_requests(observing, app)
            watching = Tasks()
            async with listener.serving(app.asgi, settings.drain, limits.TOKEN_BYTES, head_seconds=_HEAD_SECONDS):
                watching.start(_watch_authz(connection, app))
                log.info("listening", extra={"fields": {"address": listener.url}})
                try:
                    await stop.wait()
                    log.info("draining")
                finally:
                    await watching.close()
                    app.reaches_authz = False


def _count_requests(observing: Telemetry, app: LauncherApp) -> None:
    if (monitor := observing.monitor) is None:
        return
    requests = monitor.counter("capgate_launcher_requests", "Answers, by OAuth error.", "route", "result")
    durations = monitor.histogram("capgate_launcher_request_seconds", "A request.", "route")

    def answered(route: str, result: str, seconds: float) -> None:
        requests.labels(route, result).inc()
        durations.labels(route).observe(seconds)

    app.listeners.append(answered)
    monitor.depend_on_authz(lambda: app.reaches_authz)


def _public_url(config: Config, settings: LauncherSettings, listener: Listener) -> PublicUrl:
    url = settings.url and config.expand(settings.url)
    if url and not is_secure_url(url):
        raise config.error([Problem(("launcher", "url"), "Write an https URL, or an http URL on loopback.")])
    return PublicUrl(url, "https" if listener.tls or settings.behind_proxy else "http", listener.allowed_hosts)


async def _prepare(config: Config, sessions: ClientSessions, clients: list[Client]) -> bool:
    """Raises for a fault that would fail every request. Gives False if authz or the signer is only away for now."""
    # If we lack the store's active key, the store is another config's, and its policy must not be replaced.
    with suppress(Unavailable):
        await sessions.keys.require_active_held()
    if configured_endpoint(config) is None:
        await apply_config(sessions.connection, config, read_pins(config))
    try:
        await sessions.keys.signing_key()
        for client in clients:
            for profile in client.profiles:
                try:
                    await sessions.terms(client, profile)
                except OAuthError as error:
                    log.warning('Client "%s" will be refused one of its profiles. %s', client.name, error)
    except Unavailable as error:
        log.warning("%s", error)
        return False
    return True


async def _watch_authz(connection: Connection, app: LauncherApp) -> None:
    while True:
        try:
            await connection.decisions.GetPolicyVersion(GetPolicyVersionRequest(), timeout=connection.endpoint.timeout)
        except CapgateError as error:
            if app.reaches_authz:
                log.warning("%s", error)
            app.reaches_authz = False
        else:
            app.reaches_authz = True
        await asyncio.sleep(_POLL_SECONDS)
