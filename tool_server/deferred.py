"""Running deferred calls, once someone has approved them."""

import asyncio
import logging
from contextlib import suppress

from authz.client import Connection
from authz.config.file import Config
from authz.formats.text import visible
from authz.formats.tools import server_of
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError
from authz.vocabulary.reasons import Reason
from tool_server.call import CallResult, IncomingCall
from tool_server.hooks import NO_HOOK, ProcessHook
from tool_server.service import ToolService
from tool_server.source import Actor
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

_AT_ONCE = 8


async def run_deferred(
    config: Config, connection: Connection, approval: str, hook: ProcessHook = NO_HOOK
) -> CallResult | None:
    """Sees one call through, outcome included. None if no approved deferred call waits under that id."""
    async with ToolService(config, connection, hook) as service:
        for waiting in await _list_waiting(service):
            if waiting.approval == approval:
                return await _claim(service, waiting)
    return None


class Claimer:
    """Claims the approved calls of a service's servers as they come. Any number of claimers may race."""

    def __init__(self, service: ToolService) -> None:
        self._service = service
        self._taken: set[str] = set()
        self._polling = Tasks()
        self._running = Tasks()

    def start(self) -> None:
        self._polling.start(self._poll())

    async def close(self, grace_seconds: float) -> None:
        await self._polling.close()
        await self._running.close(grace_seconds)

    async def _poll(self) -> None:
        while True:
            with suppress(CapgateError):  # The service warns when authz is away.
                for waiting in await _list_waiting(self._service):
                    # A call that is held open here gets to run it itself, and so to see the result.
                    free = waiting.approval not in self._taken and waiting.approval not in self._service.guard.waits
                    if free and len(self._running) < _AT_ONCE:
                        self._taken.add(waiting.approval)
                        self._running.start(self._run(waiting))
            await asyncio.sleep(limits.DEFERRED_POLL_SECONDS)

    async def _run(self, waiting: pb.DeferredCall) -> None:
        answer = await _claim(self._service, waiting)
        reason = answer.decision.reason
        log.info("Deferred call %s to %s: %s, %s", waiting.approval, visible(waiting.tool), reason, answer.outcome)
        pause = limits.DEFERRED_RETRY_SECONDS if reason is Reason.UNAVAILABLE else limits.DEFERRED_POLL_SECONDS
        asyncio.get_running_loop().call_later(pause, self._taken.discard, waiting.approval)


async def _list_waiting(service: ToolService) -> list[pb.DeferredCall]:
    response = await service.connection.decisions.ListDeferred(pb.ListDeferredRequest(servers=list(service.servers)))
    return [call for call in response.calls if server_of(call.tool) in service.servers]


async def _claim(service: ToolService, waiting: pb.DeferredCall) -> CallResult:
    """On an upstream of its own, which holds no session's state."""
    actor = Actor(waiting.principal, tuple(waiting.tickets), waiting.session)
    target, calls = service.target(server_of(waiting.tool), actor), Tasks()
    try:
        call = IncomingCall(
            waiting.tool, target, waiting.arguments_json, claim=waiting.approval, pinned_json=waiting.definition_json
        )
        return await service.guard.answer(call, calls)
    finally:
        await service.release([target], calls)
