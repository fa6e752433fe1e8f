"""Putting the service together from a config, and the chores that it does by itself."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from authz.client.settings import authz_settings
from authz.common import limits
from authz.common.config import Config
from authz.common.errors import Unavailable
from authz.server.authority import ADMINISTRATION
from authz.server.batcher import Batcher
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.engine import Engine
from authz.server.handlers.approvals import approval_message
from authz.server.service import Context, Service
from authz.store import approvals as approval_tables
from authz.store import authority as authority_tables
from authz.store import open_store

log = logging.getLogger("capgate.authz")

_TIDY_SECONDS = limits.MINUTE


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
    tidying = asyncio.create_task(_tidy_for_ever(engine))
    try:
        yield service
    finally:
        tidying.cancel()
        await service.close()
        close_webhook()


def tidy(books: Books) -> None:
    books.begin(None, lambda: [ADMINISTRATION])
    approval_tables.redact_settled(books.tx, books.now)
    # By then every session that an entry covers is too old to act, and every call that it deferred has expired.
    authority_tables.forget_revocations(
        books.tx, books.now - max(limits.SESSION_SECONDS, limits.APPROVAL_SECONDS) - limits.DAY
    )


async def _tidy_for_ever(engine: Engine) -> None:
    while True:
        try:
            await engine.write(tidy)
        except Unavailable as error:
            log.warning("Tidying the store was put off. %s", error)
        await asyncio.sleep(_TIDY_SECONDS)


def _add_webhook(config: Config, engine: Engine) -> Callable[[], None]:
    if config.data.get("webhook") is None:
        return lambda: None
    from authz.server.webhook import Webhook

    webhook = Webhook.from_config(config)
    assert webhook is not None

    def announce(books: Books) -> None:
        for contents in books.new_contents:
            empty = approval_tables.Contents(contents.id, "", "")
            webhook.announce(approval_message(books.requests[contents.id], books.now, empty))

    engine.listeners.append(announce)
    return webhook.close
