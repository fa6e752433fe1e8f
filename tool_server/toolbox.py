"""One session's tools: which it sees, and where each call goes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from authz.client import Decision
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.tools import server_of
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, ConfigError
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Denial, Reason
from tool_server.call import AgentClient, CallResult, IncomingCall, TargetServer, freeze
from tool_server.granted_tools import GrantedTools, TokenRefused, fetch_grant
from tool_server.hooks import TokenSource
from tool_server.lockfile import pinned_tools, read_pins
from tool_server.results import with_decision
from tool_server.service import ToolService
from tool_server.settings import agent_name
from tool_server.source import Definitions, OnProgress
from tool_server.tasks import Tasks

_LISTING_SECONDS = 15
"""How long one slow server may hold up the list of everyone's tools."""


class Toolbox:
    def __init__(self, service: ToolService, granted: GrantedTools) -> None:
        self.calls = Tasks()
        self.change_listeners: set[Callable[[], None]] = set()
        self._service = service
        self._granted = granted
        self._announced_version = granted.listing.policy_version
        self._targets: dict[str, TargetServer] = {}
        self._starting = Tasks()
        service.policy_listeners.add(self._policy_is_at)

    def start_servers(self) -> None:
        """In the background, and only those that the session is granted."""
        for name in self._granted.servers:
            self._starting.start(self._live_definitions(name, fresh=False))

    async def close(self) -> None:
        self._service.policy_listeners.discard(self._policy_is_at)
        await self._starting.close()
        await self._service.release(list(self._targets.values()), self.calls)

    async def list_tools(self, tokens: TokenSource) -> list[JsonObject]:
        """Always the pinned definitions: what a server says today never reaches the agent unreviewed."""
        granted = await self._fetch_grant(tokens)
        answers = await asyncio.gather(*(self._live_definitions(name, fresh=True) for name in granted.servers))
        live = dict(zip(granted.servers, answers, strict=True))
        return [
            granted.definition(name)
            for name, tool in granted.tools.items()
            if self._is_shown(tool.name, tool.digest, live.get(server_of(tool.name)))
        ]

    async def call_tool(
        self, caller: AgentClient, name: str, arguments: Any, on_progress: OnProgress | None = None
    ) -> JsonObject:
        try:
            arguments_json = freeze(arguments)
        except Denial as refusal:
            return await self.refuse_call(caller, name, refusal)
        return await self._answer(caller, name, arguments_json, None, on_progress)

    async def refuse_call(self, caller: AgentClient, name: str, refusal: Denial) -> JsonObject:
        """For a call whose arguments could not be read. It still counts as an attempt, and is recorded."""
        return await self._answer(caller, name, b"", refusal, None)

    async def _answer(
        self,
        caller: AgentClient,
        name: str,
        arguments_json: bytes,
        unreadable: Denial | None,
        on_progress: OnProgress | None,
    ) -> JsonObject:
        try:
            tool, refusal = await self._route(caller.tokens, name)
        except CapgateError:
            answer = CallResult.refused(Decision.unavailable(new_decision_id()))
        else:
            target = None if refusal else self._target(server_of(tool))
            refusal = refusal or unreadable or self._overload()
            call = IncomingCall(tool, target, arguments_json, refusal, caller, on_progress=on_progress)
            if pinned := self._granted.tools.get(name):
                call.pinned_json = pinned.definition_json
            answer = await self._service.guard.answer(call, self.calls)
        return with_decision(answer.result, answer.decision)

    def _overload(self) -> Denial | None:
        """Each call keeps its arguments in memory, and one that is held also polls authz."""
        if len(self.calls) < limits.QUEUED_CALLS_PER_TOKEN:
            return None
        return Denial(Reason.UNAVAILABLE, f"This session already has {limits.QUEUED_CALLS_PER_TOKEN} calls under way.")

    async def _route(self, tokens: TokenSource, name: str) -> tuple[str, Denial | None]:
        """The tool's full name. One that authz does not list for this token is refused, under our best guess."""
        if name not in self._granted.tools or self._granted.listing.policy_version < self._announced_version:
            with suppress(TokenRefused):  # The check will say so, and record it.
                await self._fetch_grant(tokens)
        if tool := self._granted.tools.get(name):
            return tool.name, None
        if unpinned := await self._find_unlisted(name):
            return unpinned, Denial(Reason.TOOL_CHANGED, "This tool's definition has not been reviewed.")
        return self._name_for_the_log(name), Denial(Reason.TOOL_NOT_GRANTED, "This session has no such tool.")

    async def _find_unlisted(self, name: str) -> str | None:
        for server in self._granted.servers:
            prefix = self._service.servers[server].prefix
            own_name = name.removeprefix(prefix)
            if name.startswith(prefix) and own_name in (await self._live_definitions(server, fresh=False) or ()):
                return f"{server}/{own_name}"
        return None

    def _name_for_the_log(self, name: str) -> str:
        servers = self._service.servers
        with suppress(ConfigError):
            for tool in pinned_tools(read_pins(self._service.config)):
                if server_of(tool) in servers and agent_name(servers, tool) == name:
                    return tool
        return f"?/{visible(name[: limits.NAME_CHARACTERS])}"[: limits.NAME_CHARACTERS]

    async def _fetch_grant(self, tokens: TokenSource) -> GrantedTools:
        self._granted = await fetch_grant(self._service.connection, tokens, self._service.servers, self._granted)
        return self._granted

    async def _live_definitions(self, server: str, fresh: bool) -> Definitions | None:
        """None for a server that is slow or down, and may yet come back; no tools for one that is disabled."""
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                return await self._target(server).source.definitions(fresh)
        except ConfigError:
            return {}
        except (CapgateError, TimeoutError):
            return None

    def _is_shown(self, tool: str, pinned_digest: str, live: Definitions | None) -> bool:
        server, _, name = tool.partition("/")
        if live is None:
            return True
        return name in live and (
            live[name].digest == pinned_digest or self._service.servers[server].on_change == "keep"
        )

    def _target(self, server: str) -> TargetServer:
        if server not in self._targets:
            self._targets[server] = self._service.target(server)
            self._targets[server].source.on_change = self._announce_change
        return self._targets[server]

    def _policy_is_at(self, version: int) -> None:
        if version > self._announced_version:
            self._announced_version = version
            self._announce_change()

    def _announce_change(self) -> None:
        for listener in list(self.change_listeners):
            listener()
