"""Running `serve console`: its health routes, what it counts, and draining it."""

import asyncio
import logging
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from opentelemetry import trace
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from authz.client import Connection
from authz.client.embedded import connect
from authz.config.file import Config
from authz.config.listener import Listener
from authz.identity.provider import IdentityProvider
from authz.identity.settings import identity_settings
from authz.system import platform
from authz.telemetry.settings import Telemetry, telemetry
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, NotPermitted
from capgate.console.settings import console_settings
from capgate.console.sign_in import SignIn

log = logging.getLogger("capgate.console")
_tracer = trace.get_tracer("capgate.console")

_HEAD_SECONDS = 30
_PROBE_SECONDS = 2


async def serve(config: Config, listen: str | None) -> None:
    """Serves until SIGTERM. Then it takes no new connection, and gives requests in flight the time of `drain`."""
    provider, settings = IdentityProvider(identity_settings(config)), console_settings(config)
    listener, stop = Listener.open(config, "console", settings, listen), platform.stop_event()
    with listener.socket, telemetry(config, "capgate-console") as observing:
        async with connect(config) as authz:
            gate = SignIn(authz, provider, settings, [listener.address.host, *listener.hosts])
            service = _ConsoleService(gate.app(), gate.prefix, observing)
            service.reaches_authz = await _answers(authz)
            async with listener.serving(service, settings.drain, 2 * limits.TOKEN_BYTES, head_seconds=_HEAD_SECONDS):
                log.info("listening", extra={"fields": {"address": listener.url, "url": settings.url}})
                while not stop.is_set():
                    with suppress(TimeoutError):
                        await asyncio.wait_for(stop.wait(), _PROBE_SECONDS)
                    service.reaches_authz = await _answers(authz)
                service.draining = True
                log.info("draining")


async def _answers(authz: Connection) -> bool:
    try:
        await authz.operator.GetCaller(pb.GetCallerRequest(), timeout=_PROBE_SECONDS)
    except CapgateError as error:
        return isinstance(error, NotPermitted)  # authz has answered, even if it refuses the console by itself.
    return True


class _ConsoleService:
    def __init__(self, pages: ASGIApp, prefix: str, observing: Telemetry) -> None:
        self._pages, self._prefix = pages, prefix
        self.reaches_authz = self.draining = False
        self._durations: Any = None
        if monitor := observing.monitor:
            meaning = "Requests to the console."
            self._durations = monitor.histogram("capgate_console_request_seconds", meaning, "page", "status")
            monitor.depend_on_authz(lambda: self.reaches_authz)
            monitor.probes["/readyz"] = lambda: self._why_not_ready() is None  # It must also not be draining.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies take the prefix off the path, and some leave it on.
        has_prefix = f"{scope['path']}/".startswith(f"{self._prefix}/")
        path = scope["path"].removeprefix(self._prefix) if has_prefix else scope["path"]
        if path in ("/healthz", "/readyz"):
            fault = self._why_not_ready() if path == "/readyz" else None
            await PlainTextResponse(f"{fault or 'ok'}\n", 503 if fault else 200)(scope, receive, send)
        else:
            await self._observe({**scope, "path": self._prefix + (path or "/")}, receive, send)

    def _why_not_ready(self) -> str | None:
        """The provider is left out, since people who are signed in can go on without it."""
        if self.draining:
            return "draining"
        return None if self.reaches_authz else "authz gives no answer"

    async def _observe(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), int(HTTPStatus.INTERNAL_SERVER_ERROR)

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        with _tracer.start_as_current_span("console", kind=trace.SpanKind.SERVER) as span:
            try:
                await self._pages(scope, receive, send_and_note)
            finally:
                # The route's name is ours, so a visitor cannot add to the values of this label.
                page = getattr(scope.get("route"), "name", None) or "other"
                span.set_attributes({"capgate.page": page, "http.response.status_code": status})
                if self._durations:
                    self._durations.labels(page, status).observe(time.monotonic() - began)
