"""Removing from the store what no one needs any more."""

import asyncio
import logging

from authz.common import limits
from authz.common.errors import Unavailable
from authz.server.authority import ADMINISTRATION
from authz.server.books import Books
from authz.server.engine import Engine
from authz.store import approvals as approval_tables
from authz.store import authority as authority_tables

log = logging.getLogger("capgate.authz")

_TIDY_SECONDS = limits.MINUTE


def tidy(books: Books) -> None:
    books.begin(None, lambda: [ADMINISTRATION])
    approval_tables.redact_settled(books.tx, books.now)
    # By then every session that an entry covers is too old to act, and every call that it deferred has expired.
    authority_tables.forget_revocations(
        books.tx, books.now - max(limits.SESSION_SECONDS, limits.APPROVAL_SECONDS) - limits.DAY
    )


async def tidy_for_ever(engine: Engine) -> None:
    while True:
        try:
            await engine.write(tidy)
        except Unavailable as error:
            log.warning("Tidying the store was put off. %s", error)
        await asyncio.sleep(_TIDY_SECONDS)
