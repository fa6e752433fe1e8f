"""What all the sessions of one process share: the guard, the locks on paths, the desk and the pools."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from authz.client import Connection
from authz.config.file import Config
from authz.formats.tools import server_of
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.errors import CapgateError, ConfigError, Unavailable
from tool_server.call import TargetServer
from tool_server.files.long_work import LongWork
from tool_server.files.resolver import FileGuard, file_guards
from tool_server.files.screen import screens
from tool_server.guard import CallGuard
from tool_server.hooks import NO_HOOK, ProcessHook
from tool_server.lockfile import pinned_tools, read_pins
from tool_server.settings import agent_name, server_settings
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
        self._shared: dict[str, deque[Source]] = {}
        self._pinned_names: dict[str, str] = {}
        self._lock_file_stamp = (0, 0)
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
        await asyncio.gather(*(source.close() for pool in self._shared.values() for source in pool))

    def target(self, name: str, actor: Actor | None, long_work: LongWork | None = None) -> TargetServer:
        """An upstream is made anew for each caller, since it may keep state. Those of a pool are given out in turn."""
        settings = self.servers[name]
        if size := 1 if settings.builtin else settings.pool:
            pool = self._shared.setdefault(name, deque())
            pool.append(make_source(self.config, name, settings, self._hook) if len(pool) < size else pool.popleft())
            source = pool[-1]
        else:
            source = make_source(self.config, name, settings, self._hook, actor)
        files, screen = self._files.get(name), self._screens.get(name)
        return TargetServer(name, settings, source, files, screen, long_work or LongWork())

    def pinned_names(self) -> dict[str, str]:
        """For the name that an agent would use, the full name in the lock file. That is read again once it changes."""
        with suppress(OSError, ConfigError):
            found = self.config.lock_path.stat()
            if (stamp := (found.st_mtime_ns, found.st_size)) != self._lock_file_stamp:
                self._lock_file_stamp = stamp
                tools = (tool for tool in pinned_tools(read_pins(self.config)) if server_of(tool) in self.servers)
                self._pinned_names = {agent_name(self.servers, tool): tool for tool in tools}
        return self._pinned_names

    async def current_policy_version(self) -> int:
        response: pb.GetPolicyVersionResponse = await self.connection.decisions.GetPolicyVersion(
            pb.GetPolicyVersionRequest(), timeout=self.connection.endpoint.timeout
        )
        return response.version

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
                version = await self.current_policy_version()
            except CapgateError as error:
                if self.policy_version is not None or not isinstance(error, Unavailable):
                    log.warning("%s", error)
                self.policy_version = None
            else:
                self.policy_version = version
                for listener in list(self.policy_listeners):
                    listener(version)
            await asyncio.sleep(_POLICY_POLL_SECONDS)
