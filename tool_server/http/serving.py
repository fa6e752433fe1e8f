"""Running the shared tool server, and draining it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from authz.common import limits
from tool_server.deferred import Claimer
from tool_server.http.app import App
from tool_server.http.listener import Listener
from tool_server.service import Service

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75
"""Longer than that of the usual proxies, so that it is never we who close under a request."""
_LAST_SECONDS = 2


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the caller's. uvicorn would cut off the event streams, on which calls in flight are answered."""
        yield


async def serve(service: Service, listener: Listener, stop: asyncio.Event) -> None:
    """Until `stop` is set. Then it takes no new request, and gives those in flight the time of `http.drain`."""
    app, claimer = App(service, listener.settings, listener.address), Claimer(service)
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.WARNING,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        h11_max_incomplete_event_size=2 * limits.TOKEN_BYTES,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LAST_SECONDS,
    )
    config.load()
    config.ssl = listener.tls
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener.socket]))
    serving.add_done_callback(lambda _: stop.set())
    claimer.start()
    try:
        await stop.wait()
        log.info("draining", extra={"fields": {"calls": app.calls_in_flight}})
        app.draining = True
        service.guard.holds.release_all()
        await asyncio.gather(claimer.close(listener.settings.drain), _finish_calls(app, listener.settings.drain))
    finally:
        await claimer.close(0)
        await app.sessions.close()
        server.should_exit = True
        await serving


async def _finish_calls(app: App, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while app.calls_in_flight or any(session.toolbox.calls for session in app.sessions):
                await asyncio.sleep(0.02)
