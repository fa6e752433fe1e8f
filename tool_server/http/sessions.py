"""The sessions that a shared tool server holds open.

Each has an MCP server, MCP sessions and upstreams of its own, and is found by its verified token alone. So nothing
that a request says can lead it to another session's state.
"""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from authz.v1 import decision_pb2 as pb
from authz.vocabulary.errors import Unavailable
from tool_server.front import Front
from tool_server.granted_tools import GrantedTools
from tool_server.http.bearers import Bearer
from tool_server.http.settings import HttpSettings
from tool_server.lines import MESSAGE_BYTES
from tool_server.service import ToolService
from tool_server.tasks import Tasks
from tool_server.toolbox import Toolbox

_MCP_SESSIONS = 64
"""For one session: each client that does the handshake takes one."""
_SWEEP_SECONDS = 1


class HttpSession:
    def __init__(self, service: ToolService, listing: pb.ListToolsResponse, idle_seconds: float) -> None:
        self.toolbox = Toolbox(service, GrantedTools(listing, service.servers))
        self.front = Front(self.toolbox)
        self.mcp = StreamableHTTPSessionManager(
            self.front,
            session_idle_timeout=idle_seconds,
            max_request_body_size=MESSAGE_BYTES,
            max_sessions=_MCP_SESSIONS,
        )
        self.newest = Bearer("", 0)
        self.last_used = time.monotonic()
        self.opened = asyncio.Event()
        self.closing = asyncio.Event()

    async def live(self) -> None:
        try:
            async with self.mcp.run():
                self.toolbox.start_servers()
                self.opened.set()
                await self.closing.wait()
                self.front.listeners.close()
        finally:
            self.opened.set()
            await self.toolbox.close()


@dataclass(frozen=True)
class Outlasting:
    """For a held call alone: once its token has expired, the newest that its session has shown or can get."""

    bearer: Bearer
    session: HttpSession

    async def current(self) -> str:
        if time.time() < self.bearer.expires:
            return self.bearer.token
        newest = self.session.newest
        return (newest.exchange_again and await newest.exchange_again()) or newest.token

    async def refresh(self) -> str:
        return await self.current()


class HttpSessions:
    def __init__(self, service: ToolService, settings: HttpSettings) -> None:
        self._service = service
        self._settings = settings
        self._open: dict[tuple[str, str], HttpSession] = {}
        self._lives = Tasks()
        self._sweeping = Tasks()
        self._sweeping.start(self._close_idle_ones())

    def __iter__(self) -> Iterator[HttpSession]:
        return iter(list(self._open.values()))

    async def enter(self, bearer: Bearer, listing: pb.ListToolsResponse) -> HttpSession:
        """For a token that authz has just verified. Raises Unavailable if there is no room for its session."""
        key = (listing.session, listing.principal)
        if key not in self._open:
            self._make_room()
            self._open[key] = HttpSession(self._service, listing, self._settings.idle_timeout)
            self._lives.start(self._open[key].live())
        session = self._open[key]
        session.last_used = time.monotonic()
        if bearer.expires >= session.newest.expires:
            session.newest = bearer
        await session.opened.wait()
        return session

    async def close(self) -> None:
        await self._sweeping.close()
        for key in list(self._open):
            self._open.pop(key).closing.set()
        await self._lives.wait()

    def _make_room(self) -> None:
        if len(self._open) < self._settings.max_sessions:
            return
        now = time.time()
        lapsed = [key for key, each in self._open.items() if each.newest.expires < now and not each.toolbox.calls]
        if not lapsed:
            raise Unavailable("This tool server holds as many sessions as it may (http.max_sessions). Try again soon.")
        self._open.pop(min(lapsed, key=lambda key: self._open[key].last_used)).closing.set()

    async def _close_idle_ones(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for key, session in list(self._open.items()):
                if session.toolbox.calls:
                    session.last_used = now
                elif now - session.last_used > self._settings.idle_timeout:
                    self._open.pop(key).closing.set()
