"""Putting the service together from a config."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from authz.client.settings import authz_settings
from authz.config.file import Config
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.server.admission import Admission, Context
from authz.server.cleanup import clean_up_periodically
from authz.server.notifier import Notifier
from authz.server.service import AuthzService
from authz.store import open_store

if TYPE_CHECKING:
    from authz.server.webhook import Webhook


@asynccontextmanager
async def assembled(config: Config, identify: Callable[[Context], Caller]) -> AsyncIterator[AuthzService]:
    """A service that is yet to be given a port, and started."""
    admission, webhook = Admission(config, identify), _webhook_of(config)
    notifier = Notifier(config) if config.data.get("notify") is not None else None
    engine = Engine(open_store(config), authz_settings(config).audience)
    if notifier:
        notifier.listen_to(engine)
    announcer = None
    if webhook:
        from authz.server.announcer import Announcer

        announcer = Announcer(engine, webhook)
    service = AuthzService(engine, admission)
    cleanup = asyncio.create_task(clean_up_periodically(engine))
    try:
        yield service
    finally:
        cleanup.cancel()
        if announcer:
            await announcer.close()
        await service.close()
        if notifier:
            await notifier.close()


def _webhook_of(config: Config) -> "Webhook | None":
    """Its HTTP client is slow to import, so that happens only if there is one."""
    if config.data.get("webhook") is None:
        return None
    from authz.server.webhook import Webhook, webhook_settings

    return Webhook(webhook_settings(config))
