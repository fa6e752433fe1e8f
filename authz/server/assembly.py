"""Putting the service together from a config."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from authz.client.settings import authz_settings
from authz.config.file import Config
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.server.admission import Admission, Context
from authz.server.cleanup import clean_up_periodically
from authz.server.handlers.approvals import approval_summary
from authz.server.service import AuthzService
from authz.store import open_store


@asynccontextmanager
async def assembled(config: Config, identify: Callable[[Context], Caller]) -> AsyncIterator[AuthzService]:
    """A service that is yet to be given a port, and started."""
    admission = Admission(config, identify)
    engine = Engine(open_store(config), authz_settings(config).audience)
    close_webhook = _add_webhook(config, engine)
    service = AuthzService(engine, admission)
    cleanup = asyncio.create_task(clean_up_periodically(engine))
    try:
        yield service
    finally:
        cleanup.cancel()
        await service.close()
        close_webhook()


def _add_webhook(config: Config, engine: Engine) -> Callable[[], None]:
    if config.data.get("webhook") is None:
        return lambda: None
    from authz.server.webhook import Webhook, webhook_settings

    webhook = Webhook(*webhook_settings(config))

    def announce(work: UnitOfWork) -> None:
        for contents in work.new_contents:
            webhook.announce(approval_summary(work.requests[contents.id], work.now))

    engine.listeners.append(announce)
    return webhook.close
