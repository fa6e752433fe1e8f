"""Running the shared tool server, and draining it."""

import asyncio
import logging
from contextlib import suppress

from authz.config.listener import KEEP_ALIVE_SECONDS, Listener
from authz.vocabulary import limits
from tool_server.deferred import Claimer
from tool_server.http.app import App
from tool_server.http.resource import ProtectedResource
from tool_server.http.settings import HttpSettings
from tool_server.service import ToolService

log = logging.getLogger(__name__)

_LAST_SECONDS = 2
_HEAD_BYTES = 2 * limits.TOKEN_BYTES


async def serve(
    service: ToolService,
    settings: HttpSettings,
    listener: Listener,
    resource: ProtectedResource | None,
    stop: asyncio.Event,
) -> None:
    """Until `stop` is set. Then it takes no new request, and gives those in flight the time of `http.drain`."""
    app, claimer = App(service, settings, listener, resource), Claimer(service)
    async with listener.serving(app, _LAST_SECONDS, _HEAD_BYTES, head_seconds=KEEP_ALIVE_SECONDS, fast_parser=True):
        claimer.start()
        try:
            await stop.wait()
            log.info("draining", extra={"fields": {"calls": app.calls_in_flight}})
            app.draining = True
            service.guard.waits.release_all()
            await asyncio.gather(claimer.close(settings.drain), _finish_calls(app, settings.drain))
        finally:
            await claimer.close(0)
            await app.close()


async def _finish_calls(app: App, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while app.calls_in_flight or any(session.toolbox.calls for session in app.sessions):
                await asyncio.sleep(0.02)
