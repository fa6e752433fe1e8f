"""Removing from the store what no one needs any more."""

import asyncio
import logging

from authz.decision.engine import Engine
from authz.decision.locks import ADMINISTRATION
from authz.decision.unit_of_work import UnitOfWork
from authz.store import announcements
from authz.store import approvals as approval_tables
from authz.store import authority as authority_tables
from authz.vocabulary import limits
from authz.vocabulary.errors import Unavailable

log = logging.getLogger("capgate.authz")

_INTERVAL_SECONDS = limits.MINUTE


def clean_up(work: UnitOfWork) -> None:
    work.lock([ADMINISTRATION])
    work.refresh()
    approval_tables.redact_settled(work.tx, work.now)
    announcements.forget(work.tx, work.now - 7 * limits.DAY)  # No process with a webhook has run since they were due.
    # By then, every session that a revocation covers is too old to act, and all its deferred calls have expired.
    authority_tables.forget_revocations(
        work.tx, work.now - max(limits.SESSION_SECONDS, limits.APPROVAL_SECONDS) - limits.DAY
    )


async def clean_up_periodically(engine: Engine) -> None:
    while True:
        try:
            await engine.write(clean_up)
        except Unavailable as error:
            log.warning("Cleaning up the store was put off. %s", error)
        await asyncio.sleep(_INTERVAL_SECONDS)
