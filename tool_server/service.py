"""What all the sessions of one process share: the guard, the locks on paths, and the desk."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from authz.client import Connection
from authz.config.file import Config
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.errors import CapgateError, Unavailable
from tool_server.call import TargetServer
from tool_server.files.resolver import FileGuard, file_guards
from tool_server.files.screen import screens
from tool_server.guard import CallGuard
from tool_server.hooks import NO_HOOK, ProcessHook
from tool_server.settings import server_settings
from tool_server.source import Actor, Source
from tool_server.sources import make_source
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

_POLICY_POLL_SECONDS = 1
_FINISH_SECONDS = 5


class ToolService:
    def __init__(self, config: Config, connection: Connection, hook: ProcessHook = NO_HOOK) -> None:
        self.config = config
        self.connection = connection
        self.servers = server_settings(config)
        self.guard = CallGuard(connection)
        self.policy_version: int | None = None
        """As of the last poll. None while authz gives no answer."""
        self.policy_listeners: set[Callable[[int], None]] = set()
        self._hook = hook
        self._files: dict[str, FileGuard] = file_guards(config, self.servers)
        self._screens = screens(config, self.servers)
        self._shared: dict[str, Source] = {}
        self._watching = Tasks()
        self._recovering = Tasks()

    async def __aenter__(self) -> Self:
        self._watching.start(self._watch_policy())
        for name, settings in self.servers.items():
            if settings.builtin:
                self._recovering.start(self._send_unreported(self.target(name, None).source))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._watching.close()
        await self._recovering.wait()
        await self.guard.close()
        for source in self._shared.values():
            await source.close()

    def target(self, name: str, actor: Actor | None) -> TargetServer:
        """An upstream is made anew for each caller, since it may keep state."""
        settings = self.servers[name]
        source = self._shared.get(name) or make_source(self.config, name, settings, self._hook, actor)
        if settings.builtin:
            self._shared[name] = source
        return TargetServer(name, settings, source, self._files.get(name), self._screens.get(name))

    async def release(self, targets: list[TargetServer], calls: Tasks) -> None:
        """Gives the calls a moment to finish, then stops the upstreams under whatever still runs."""
        await calls.wait(_FINISH_SECONDS)
        await asyncio.gather(*(target.source.close() for target in targets if target.name not in self._shared))
        await calls.close(_FINISH_SECONDS)

    async def _send_unreported(self, source: Source) -> None:
        with suppress(CapgateError):  # A call to the source will say why it does not open.
            for decision, ran in (await source.unreported()).items():
                self.guard.outcomes.send(decision, ran)

    async def _watch_policy(self) -> None:
        while True:
            try:
                response = await self.connection.decisions.GetPolicyVersion(
                    pb.GetPolicyVersionRequest(), timeout=self.connection.endpoint.timeout
                )
            except CapgateError as error:
                if self.policy_version is not None or not isinstance(error, Unavailable):
                    log.warning("%s", error)
                self.policy_version = None
            else:
                self.policy_version = response.version
                for listener in list(self.policy_listeners):
                    listener(response.version)
            await asyncio.sleep(_POLICY_POLL_SECONDS)
