"""Putting the service together from a config."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from authz.client.settings import authz_settings
from authz.common.config import Config
from authz.server.batcher import Batcher
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.engine import Engine
from authz.server.handlers.approvals import approval_message
from authz.server.service import Context, Service
from authz.server.tidying import tidy_for_ever
from authz.store import approvals as approval_tables
from authz.store import open_store


@asynccontextmanager
async def assembled(
    config: Config, identify: Callable[[Context], Caller], make_batcher: Callable[[Engine], Batcher] = Batcher
) -> AsyncIterator[Service]:
    """A service that is yet to be given a port, and started."""
    engine = Engine(open_store(config), authz_settings(config).audience)
    close_webhook = _add_webhook(config, engine)
    service = Service(engine, make_batcher(engine), identify)
    # What is loaded by now stays, and a batch makes few cycles. So spare its calls the collector's pauses.
    gc.freeze()
    gc.set_threshold(20_000)
    tidying = asyncio.create_task(tidy_for_ever(engine))
    try:
        yield service
    finally:
        tidying.cancel()
        await service.close()
        close_webhook()


def _add_webhook(config: Config, engine: Engine) -> Callable[[], None]:
    if config.data.get("webhook") is None:
        return lambda: None
    from authz.server.webhook import Webhook, webhook_settings

    webhook = Webhook(*webhook_settings(config))

    def announce(books: Books) -> None:
        for contents in books.new_contents:
            empty = approval_tables.Contents(contents.id, "", "")
            webhook.announce(approval_message(books.requests[contents.id], books.now, empty))

    engine.listeners.append(announce)
    return webhook.close
