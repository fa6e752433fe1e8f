"""Takes the events that are due from the store, and gives them to the webhook. No decision waits for it."""

import asyncio
import logging
from contextlib import suppress

import httpx2

from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.formats.ijson import JsonObject
from authz.server.handlers.approvals import approval_summary, outcomes_of
from authz.server.webhook import NotTaken, Webhook
from authz.store import announcements as outbox
from authz.store.announcements import REQUESTED, Announcement
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Unavailable
from authz.vocabulary.reasons import Outcome

log = logging.getLogger("capgate.webhook")

_RETRY_PAUSES = (0.5, 5, limits.MINUTE, 5 * limits.MINUTE, 30 * limits.MINUTE, *[4 * limits.HOUR] * 6)
_POLL_SECONDS = 1
_CLAIM_MARGIN_SECONDS = 30
_CLOSE_SECONDS = 2


class Announcer:
    def __init__(self, engine: Engine, webhook: Webhook) -> None:
        self._engine, self._webhook = engine, webhook
        self._loop, self._wake = asyncio.get_running_loop(), asyncio.Event()
        self._is_closing = False
        # It follows no redirect, so an event goes to the configured URL or nowhere.
        self._client = httpx2.AsyncClient(timeout=webhook.timeout)
        engine.announced_events = webhook.events
        engine.listeners.append(self._committed)
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        """Gives what is due a moment to leave. The rest stays in the store."""
        self._is_closing = True
        self._wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, _CLOSE_SECONDS)
        await self._client.aclose()

    def _committed(self, work: UnitOfWork) -> None:
        if work.changed_requests:
            self._loop.call_soon_threadsafe(self._wake.set)

    async def _run(self) -> None:
        while True:
            is_last_round = self._is_closing
            self._wake.clear()
            try:
                while found := await self._engine.read(None, lambda work: outbox.next_due(work.tx, work.now)):
                    await self._announce(found)
            except Unavailable:
                pass  # The events wait in the store, and the service logs the outage itself.
            except Exception:
                log.exception("Announcing failed.")
            if is_last_round:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _POLL_SECONDS)

    async def _announce(self, found: Announcement) -> None:
        if not (event := await self._engine.write(lambda work: self._claim(work, found))):
            return
        try:
            await self._webhook.send(event, self._client)
        except NotTaken as failure:
            will_retry = failure.may_pass and found.attempts < len(_RETRY_PAUSES)
            then = "It will be sent again." if will_retry else "It is dropped."
            log.warning("The webhook did not take %s of %s: %s. %s", found.event, found.approval, failure, then)
            if will_retry:
                pause = _RETRY_PAUSES[found.attempts]
                await self._engine.write(lambda work: outbox.put_off(work.tx, found, work.now + pause))
                return
        await self._engine.write(lambda work: outbox.remove(work.tx, found))

    def _claim(self, work: UnitOfWork, found: Announcement) -> JsonObject | None:
        """The event to send. None if another replica has claimed it, or if it is no longer worth sending."""
        if not outbox.claim(work.tx, found, work.now + self._webhook.timeout + _CLAIM_MARGIN_SECONDS):
            return None
        work.load_requests([found.approval])
        request = work.requests.get(found.approval)
        is_retried_request = found.event == REQUESTED and found.attempts > 0
        if request is None or (is_retried_request and request.state_at(work.now) is not ApprovalState.PENDING):
            outbox.remove(work.tx, found)
            return None
        outcome = outcomes_of(work, [request]).get(request.id, Outcome.UNKNOWN) if request.decision else Outcome.NOT_RUN
        approvers = dict.fromkeys(name for each in request.ask.requirements for name in each.approvers)
        return self._webhook.event(found.event, approval_summary(request, work.now, outcome), list(approvers))
