"""One session's tools: which it sees, and where each call goes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from authz.client import Decision
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.tools import server_of
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, ConfigError
from authz.vocabulary.reasons import Denial, Reason
from tool_server.call import AgentClient, CallResult, IncomingCall, NotServed, TargetServer, freeze
from tool_server.files.long_work import LongWork
from tool_server.granted_tools import GrantedTools, TokenRefused, fetch_granted
from tool_server.hooks import TokenSource
from tool_server.pace import Pace
from tool_server.results import error_result, with_decision
from tool_server.service import ToolService
from tool_server.source import Definitions, OnProgress
from tool_server.tasks import Tasks
from tool_server.withheld import notice_of, withheld_among

log = logging.getLogger(__name__)

LISTING_SECONDS = 15
"""How long one slow server may hold up an answer that needs its list."""
_COMPARING_SECONDS = 2
"""How long the list of tools waits to compare a server with its pins. A call is compared in any case."""
_RELIST_SECONDS = 5
"""A session can also gain tools with no new token or policy, when the parent's token is renewed."""


class ToolList(NamedTuple):
    tools: list[JsonObject]
    notice: str
    """For the user: which tools are withheld, and what to do."""


class Toolbox:
    def __init__(self, service: ToolService, granted: GrantedTools, pace: Pace | None = None) -> None:
        self.calls = Tasks()
        self.pace = pace or Pace()
        self.change_listeners: set[Callable[[], None]] = set()
        self._service = service
        self.granted = granted
        self._long_work = LongWork(self.pace.count_work)
        self._listed_for, self._listed_at = "", 0.0
        self._announced_version = granted.listing.policy_version
        self._targets: dict[str, TargetServer] = {}
        self._starting = Tasks()
        self._notice = ""
        service.policy_listeners.add(self._policy_is_at)

    def is_outdated(self) -> bool:
        return self.granted.listing.policy_version < self._announced_version

    def adopt(self, token: str, listing: pb.ListToolsResponse) -> None:
        """Takes what authz has just listed for a token of this session."""
        if (token, listing.policy_version) != (self._listed_for, self.granted.listing.policy_version):
            self.granted = GrantedTools(listing, self._service.servers)
            self._listed_for, self._listed_at = token, time.monotonic()

    def start_servers(self) -> None:
        """In the background, and only those that the session is granted."""
        for name in self.granted.servers:
            self._starting.start(self._live_definitions(name, fresh=False))

    async def close(self) -> None:
        self._service.policy_listeners.discard(self._policy_is_at)
        await self._starting.close()
        for target in self._targets.values():
            target.source.change_listeners.discard(self._announce_change)
        await self._service.release(list(self._targets.values()), self.calls)

    async def list_tools(self, tokens: TokenSource) -> ToolList:
        """Always the pinned definitions: what a server says today never reaches the agent unreviewed."""
        granted = await self._fetch_granted(tokens)
        asking = {name: self._starting.start(self._live_definitions(name, fresh=True)) for name in granted.servers}
        if asking:
            await asyncio.wait(asking.values(), timeout=_COMPARING_SECONDS)
        withheld: dict[str, str] = {}
        for server, answer in asking.items():
            if answer.done() and not answer.cancelled():
                withheld |= self._withheld(granted, server, answer.result())
            else:
                self._starting.start(self._announce_if_withheld(granted, server, answer))
        if (notice := notice_of(withheld)) and notice != self._notice:
            log.warning("%s", notice)
        self._notice = notice
        shown = [granted.definition(name) for name, tool in granted.tools.items() if tool.name not in withheld]
        return ToolList(shown, notice)

    async def call_tool(
        self, caller: AgentClient, name: str, arguments: Any, on_progress: OnProgress | None = None
    ) -> JsonObject:
        answer = await self.answer(caller, name, arguments, on_progress)
        return with_decision(answer.result, answer.decision)

    async def answer(
        self, caller: AgentClient, name: str, arguments: Any, on_progress: OnProgress | None
    ) -> CallResult:
        """Arguments that are bytes are taken as JSON, which the guard will parse."""
        try:
            arguments_json = arguments if isinstance(arguments, bytes) else freeze(arguments)
        except Denial as refusal:
            return await self._answer(caller, name, b"", refusal, None)
        return await self._answer(caller, name, arguments_json, None, on_progress)

    async def refuse_call(self, caller: AgentClient, name: str, refusal: Denial) -> JsonObject:
        """For a call whose arguments could not be read. It still counts as an attempt, and is recorded."""
        answer = await self._answer(caller, name, b"", refusal, None)
        return with_decision(answer.result, answer.decision)

    async def servers_granting(self, caller: AgentClient, reserved_name: str) -> list[str]:
        """Raises NotServed if authz cannot say."""
        if not self.granted.servers_with(reserved_name) or self.is_outdated():
            try:
                with suppress(TokenRefused):  # The check will say so, and record it.
                    await self._fetch_granted(caller.tokens)
            except CapgateError:
                raise NotServed(CallResult.refused(Decision.unavailable())) from None
        return self.granted.servers_with(reserved_name)

    async def call_reserved(
        self, caller: AgentClient, server: str, name: str, arguments: JsonObject, on_progress: OnProgress | None = None
    ) -> JsonObject:
        """The server's answer to a read, a prompt or a list, by way of the guard. Raises NotServed."""
        answer = await self._answer_reserved(caller, f"{server}/{name}", arguments, None, on_progress)
        if answer.result.get("isError"):
            raise NotServed(answer)
        return with_decision(answer.result["structuredContent"], answer.decision)

    async def refuse_reserved(self, caller: AgentClient, name: str, arguments: JsonObject, why: Denial) -> NotServed:
        """Records a request that reaches no server, and gives the exception to raise.

        It is recorded under a server that grants the name, if any does. Otherwise authz would overrule the reason.
        """
        servers = self.granted.servers
        server = next(iter(self.granted.servers_with(name)), servers[0] if len(servers) == 1 else "?")
        answer = await self._answer_reserved(caller, f"{server}/{name}", arguments, why, None)
        if answer.decision.reason is why.reason:  # The usual advice speaks of tools.
            answer = answer._replace(result=error_result(f"Denied ({why.reason}): nothing was done. {why.cause}"))
        return NotServed(answer)

    async def call_each(self, caller: AgentClient, servers: list[str], name: str) -> dict[str, JsonObject]:
        """The lists of those servers that grant one and give it. Raises NotServed only if all that were asked fail."""
        lists: dict[str, JsonObject] = {}
        failures: list[NotServed] = []

        async def ask(server: str) -> None:
            try:
                async with asyncio.timeout(LISTING_SECONDS if len(asked) > 1 else None):
                    lists[server] = await self.call_reserved(caller, server, name, {})
            except NotServed as failure:
                failures.append(failure)
            except TimeoutError:
                log.warning('Server "%s" is slow, and is left out of %s.', server, name)

        asked = [server for server in self.granted.servers_with(name) if server in servers]
        await asyncio.gather(*map(ask, asked))
        if failures and not lists:
            raise failures[0]
        return dict(sorted(lists.items()))

    def target(self, server: str) -> TargetServer:
        if server not in self._targets:
            target = self._targets[server] = self._service.target(server, self.granted.actor, self._long_work)
            target.source.change_listeners.add(self._announce_change)
        return self._targets[server]

    async def _answer(
        self,
        caller: AgentClient,
        name: str,
        arguments_json: bytes,
        unreadable: Denial | None,
        on_progress: OnProgress | None,
    ) -> CallResult:
        try:
            tool, refusal = await self._route(caller.tokens, name)
        except CapgateError:
            return CallResult.refused(Decision.unavailable())
        call = IncomingCall(tool, None, arguments_json, refusal or unreadable, caller, on_progress=on_progress)
        return await self._guarded(call, self.granted.tools.get(name))

    async def _answer_reserved(
        self,
        caller: AgentClient,
        tool: str,
        arguments: JsonObject,
        refusal: Denial | None,
        on_progress: OnProgress | None,
    ) -> CallResult:
        call = IncomingCall(tool, None, b"", refusal, caller, on_progress=on_progress)
        try:
            call.arguments_json = freeze(arguments)
        except Denial as unreadable:
            call.refusal = unreadable
        return await self._guarded(call, self.granted.reserved.get(tool))

    async def _guarded(self, call: IncomingCall, pinned: pb.PinnedTool | None) -> CallResult:
        if pinned:
            call.target, call.pinned_json = self.target(server_of(call.tool)), pinned.definition_json
        call.refusal = call.refusal or self._overload()
        return await self._service.guard.answer(call, self.calls)

    def _overload(self) -> Denial | None:
        """Each call keeps its arguments in memory, and one that is held also polls authz."""
        if len(self.calls) < limits.QUEUED_CALLS_PER_TOKEN:
            return None
        return Denial(Reason.UNAVAILABLE, f"This session already has {limits.QUEUED_CALLS_PER_TOKEN} calls under way.")

    async def _route(self, tokens: TokenSource, name: str) -> tuple[str, Denial | None]:
        """The tool's full name. One that authz does not list for this token is refused, under our best guess."""
        if self.is_outdated() or (name not in self.granted.tools and await self._may_have_grown(tokens)):
            with suppress(TokenRefused):  # The check will say so, and record it.
                await self._fetch_granted(tokens)
        if tool := self.granted.tools.get(name):
            return tool.name, None
        if unpinned := await self._find_unlisted(name):
            return unpinned, Denial(Reason.TOOL_CHANGED, "This tool's definition has not been reviewed.")
        return self._name_for_the_log(name), Denial(Reason.TOOL_NOT_GRANTED, "This session has no such tool.")

    async def _find_unlisted(self, name: str) -> str | None:
        for server in self.granted.servers:
            prefix = self._service.servers[server].prefix
            own_name, live = name.removeprefix(prefix), None
            if name.startswith(prefix):
                with suppress(TimeoutError):
                    live = await asyncio.wait_for(self._live_definitions(server, fresh=False), _COMPARING_SECONDS)
            if live and own_name in live and not live[own_name].reserved:
                return f"{server}/{own_name}"
        return None

    def _name_for_the_log(self, name: str) -> str:
        unknown = f"?/{visible(name[: limits.NAME_CHARACTERS])}"[: limits.NAME_CHARACTERS]
        return self._service.pinned_names().get(name, unknown)

    async def _fetch_granted(self, tokens: TokenSource) -> GrantedTools:
        token = await tokens.current()
        self.granted = await fetch_granted(self._service.connection, tokens, self._service.servers, self.granted)
        self._listed_for, self._listed_at = token, time.monotonic()
        return self.granted

    async def _may_have_grown(self, tokens: TokenSource) -> bool:
        """Whether the listing is worth fetching again for an unknown name. It may hold a thousand definitions."""
        if await tokens.current() != self._listed_for or time.monotonic() > self._listed_at + _RELIST_SECONDS:
            return True
        return await self._service.current_policy_version() != self.granted.listing.policy_version

    async def _live_definitions(self, server: str, fresh: bool) -> Definitions | None:
        """None for a server that is down, and may yet come back; no tools for one that is disabled."""
        try:
            return await self.target(server).source.definitions(fresh)
        except ConfigError:
            return {}
        except CapgateError:
            return None

    def _withheld(self, granted: GrantedTools, server: str, live: Definitions | None) -> dict[str, str]:
        tools = (tool for tool in granted.tools.values() if server_of(tool.name) == server)
        return withheld_among(tools, self._service.servers[server], live)

    async def _announce_if_withheld(
        self, granted: GrantedTools, server: str, answer: Awaitable[Definitions | None]
    ) -> None:
        """The list went out before this server had answered. If it showed too much, clients must fetch it again."""
        live = await answer
        if self._withheld(granted, server, live).keys() - self._withheld(granted, server, None).keys():
            self._announce_change()

    def _policy_is_at(self, version: int) -> None:
        if version > self._announced_version:
            self._announced_version = version
            self._announce_change()

    def _announce_change(self) -> None:
        for listener in list(self.change_listeners):
            listener()
