"""The sessions that a shared tool server holds open.

Each has an MCP server, MCP sessions and upstreams of its own, and is found by its verified token alone. So nothing
that a request says can lead it to another session's state.
"""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from authz.system.descriptors import raise_descriptor_limit
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.errors import Unavailable
from tool_server.call import AgentClient
from tool_server.front import Front
from tool_server.granted_tools import GrantedTools
from tool_server.hooks import TokenSource
from tool_server.http import budgets
from tool_server.http.bearers import Bearer
from tool_server.http.budgets import ByteBudget
from tool_server.http.mcp_sessions import McpSessions
from tool_server.http.settings import HttpSettings
from tool_server.http.transfer import Transfer
from tool_server.pace import Pace
from tool_server.service import ToolService
from tool_server.tasks import Tasks
from tool_server.toolbox import Toolbox

_KNOWN_TOKENS = 8
"""For one session. Any other is verified before its call, which costs a second round trip to authz."""
_SWEEP_SECONDS = 1
_IN_USE_SECONDS = 30
_SPARE_DESCRIPTORS = 128
_DESCRIPTORS_PER_CLIENT = 2
_DESCRIPTORS_PER_UPSTREAM = 3


class RunningCall(NamedTuple):
    """A call on the short route. The SDK does not know of it, and so cannot cancel it."""

    mcp_session: str | None
    id: int | str
    cancellation: asyncio.Timeout

    def cancel(self) -> None:
        if not self.cancellation.expired():
            self.cancellation.reschedule(0)


class HttpSession:
    def __init__(self, toolbox: Toolbox, idle_seconds: float, requests: ByteBudget, answers: ByteBudget) -> None:
        self.toolbox = toolbox
        self.front = Front(toolbox)
        self.server_info = self.front.server_info_stamp
        self.mcp = McpSessions(self.front, idle_seconds)
        self.requests = ByteBudget(budgets.SESSION_REQUEST_BYTES, requests)
        self.answers = ByteBudget(budgets.SESSION_ANSWER_BYTES, answers)
        self.pace = toolbox.pace
        self.refusing = asyncio.Lock()
        """Recording a refusal costs more than a call, and no budget bounds how many come at once."""
        self.running: set[RunningCall] = set()
        self.known_tokens: list[str] = []
        self.newest = Bearer("", 0)
        self.last_used = time.monotonic()
        self.opened = asyncio.Event()
        self.closing = asyncio.Event()

    def cancel(self, mcp_session: str, id: object) -> None:
        for call in self.running:
            if call.mcp_session == mcp_session and str(call.id) == str(id):
                call.cancel()

    def tend_running_calls(self) -> None:
        """A call keeps its MCP session open, and ends if that was closed."""
        for call in self.running:
            if call.mcp_session and not self.mcp.keep_alive(call.mcp_session):
                call.cancel()

    async def live(self) -> None:
        try:
            async with self.mcp.run():
                self.toolbox.start_servers()
                self.opened.set()
                await self.closing.wait()
                self.front.listeners.close()
        finally:
            self.opened.set()
            for call in self.running:
                call.cancel()
            await self.toolbox.close()


@dataclass(frozen=True)
class Outlasting(TokenSource):
    """For a held call alone: once its token has expired, the newest that its session has shown or can get."""

    bearer: Bearer
    session: HttpSession

    async def current(self) -> str:
        if time.time() < self.bearer.expires:
            return self.bearer.token
        newest = self.session.newest
        return (newest.exchange_again and await newest.exchange_again()) or newest.token


class Admitted(NamedTuple):
    """A token that authz has verified, and the session that it belongs to."""

    session: HttpSession
    bearer: Bearer

    def caller(self, transfer: Transfer) -> AgentClient:
        return AgentClient(self.bearer, lambda: transfer.connected, Outlasting(self.bearer, self.session))


class HttpSessions:
    def __init__(self, service: ToolService, settings: HttpSettings) -> None:
        self._service = service
        self._settings = settings
        self._open: dict[tuple[str, str], HttpSession] = {}
        self._known: dict[str, Admitted] = {}
        self._requests = ByteBudget(budgets.PROCESS_REQUEST_BYTES)
        self._answers = ByteBudget(budgets.PROCESS_ANSWER_BYTES)
        self._descriptor_limit = raise_descriptor_limit()
        self._lives = Tasks()
        self._sweeping = Tasks()
        self._sweeping.start(self._close_idle_ones())

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._open.values()))

    def recall(self, token: str) -> Admitted | None:
        """For a token that was good when it was last seen. It may have been revoked since: only authz can tell."""
        known = self._known.get(token)
        if known is None or time.time() >= known.bearer.expires or known.session.toolbox.is_outdated():
            return None
        known.session.last_used = time.monotonic()
        return known

    def forget(self, token: str) -> None:
        if known := self._known.pop(token, None):
            known.session.known_tokens.remove(token)

    async def enter(self, bearer: Bearer, listing: pb.ListToolsResponse) -> Admitted:
        """For a token that authz has just verified. Raises Unavailable if there is no room for its session."""
        key = (listing.session, listing.principal)
        if key not in self._open:
            granted = GrantedTools(listing, self._service.servers)
            self._make_room(granted)
            pace = Pace(is_shared=lambda: self._has_other_users(key))
            toolbox = Toolbox(self._service, granted, pace)
            self._open[key] = HttpSession(toolbox, self._settings.idle_timeout, self._requests, self._answers)
            self._lives.start(self._open[key].live())
        session = self._open[key]
        session.last_used = time.monotonic()
        session.toolbox.adopt(bearer.token, listing)
        if bearer.expires >= session.newest.expires:
            session.newest = bearer
        await session.opened.wait()
        return self._remember(Admitted(session, bearer))

    async def close(self) -> None:
        await self._sweeping.close()
        for key in list(self._open):
            self._close_one(key)
        await self._lives.wait()

    def _has_other_users(self, key: tuple[str, str]) -> bool:
        since = time.monotonic() - _IN_USE_SECONDS
        return any(other != key and each.last_used > since for other, each in self._open.items())

    def _remember(self, admitted: Admitted) -> Admitted:
        token, known_tokens = admitted.bearer.token, admitted.session.known_tokens
        self.forget(token)
        if not admitted.session.closing.is_set():
            self._known[token] = admitted
            known_tokens.append(token)
        if len(known_tokens) > _KNOWN_TOKENS:
            self.forget(known_tokens[0])
        return admitted

    def _close_one(self, key: tuple[str, str]) -> None:
        session = self._open.pop(key)
        for token in list(session.known_tokens):
            self.forget(token)
        session.closing.set()

    def _make_room(self, newcomer: GrantedTools) -> None:
        now = time.time()
        while shortage := self._shortage(newcomer):
            lapsed = [key for key, each in self._open.items() if each.newest.expires < now and not each.toolbox.calls]
            if not lapsed:
                raise Unavailable(f"This tool server holds as many sessions as {shortage}. Try again soon.")
            self._close_one(min(lapsed, key=lambda key: self._open[key].last_used))

    def _shortage(self, newcomer: GrantedTools) -> str:
        if len(self._open) >= self._settings.max_sessions:
            return "it may (http.max_sessions)"
        grants = [newcomer, *(session.toolbox.granted for session in self._open.values())]
        upstreams = sum(granted.own_upstreams for granted in grants)
        upstreams += sum(settings.pool or 0 for settings in self._service.servers.values())
        needed = _SPARE_DESCRIPTORS + _DESCRIPTORS_PER_CLIENT * len(grants) + _DESCRIPTORS_PER_UPSTREAM * upstreams
        if needed > self._descriptor_limit:
            return f"its limit of {self._descriptor_limit:,} open files allows (raise `ulimit -Hn`, or set `pool`)"
        return ""

    async def _close_idle_ones(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for key, session in list(self._open.items()):
                if session.toolbox.calls:
                    session.last_used = now
                    session.tend_running_calls()
                elif now - session.last_used > self._settings.idle_timeout:
                    self._close_one(key)
