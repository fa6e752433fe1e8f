"""Putting the service together from a config."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from authz.client.settings import authz_settings
from authz.config.file import Config
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.server.admission import Admission, Context
from authz.server.cleanup import clean_up_periodically
from authz.server.notifier import Notifier
from authz.server.service import AuthzService
from authz.store import open_store


@asynccontextmanager
async def assembled(config: Config, identify: Callable[[Context], Caller]) -> AsyncIterator[AuthzService]:
    """A service that is yet to be given a port, and started."""
    admission, webhook = Admission(config, identify), None
    if config.data.get("webhook") is not None:
        # Their HTTP client is slow to import.
        from authz.server.announcer import Announcer
        from authz.server.webhook import Webhook

        webhook = Webhook(config)
    notifier = Notifier(config) if config.data.get("notify") is not None else None
    engine = Engine(open_store(config), authz_settings(config).audience)
    async with AsyncExitStack() as stack:
        if notifier:
            notifier.listen_to(engine)
            stack.push_async_callback(notifier.close)
        service = AuthzService(engine, admission)
        stack.push_async_callback(service.close)
        if webhook:
            stack.push_async_callback(Announcer(engine, webhook).close)
        stack.callback(asyncio.create_task(clean_up_periodically(engine)).cancel)
        yield service
