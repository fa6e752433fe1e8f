"""One session's MCP sessions: those that clients of the handshake revisions open.

The SDK keeps them, but does not see the calls that take the short route. So we note from its answers which ones are
open, and we decide when one has been idle for too long.
"""

import time
from dataclasses import dataclass, field

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from tool_server.front import Front
from tool_server.http.transfer import BODY_BYTES

_MOST_SESSIONS = 64


@dataclass
class _Activity:
    last: float = field(default_factory=time.monotonic)
    open_requests: int = 0


class McpSessions:
    def __init__(self, front: Front, idle_seconds: float) -> None:
        self._sdk = StreamableHTTPSessionManager(
            front, session_idle_timeout=None, max_request_body_size=BODY_BYTES, max_sessions=_MOST_SESSIONS
        )
        self.run = self._sdk.run
        self._idle_seconds = idle_seconds
        self._open: dict[str, _Activity] = {}

    def keep_alive(self, id: str) -> bool:
        """Whether this MCP session is open. If so, its idle time starts again."""
        if (activity := self._open.get(id)) is None or self._is_idle(activity):
            return False
        activity.last = time.monotonic()
        return True

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        for idle in [id for id, activity in self._open.items() if self._is_idle(activity)]:
            await self._end(idle)
        id = Headers(scope=scope).get(MCP_SESSION_ID_HEADER)

        async def note_and_send(answer: Message) -> None:
            if answer.get("status") == 200:
                if id is None and (opened := Headers(raw=answer["headers"]).get(MCP_SESSION_ID_HEADER)):
                    self._open[opened] = _Activity()
                elif id and scope["method"] == "DELETE":
                    self._open.pop(id, None)
            await send(answer)

        activity = self._open.get(id or "") or _Activity()
        activity.open_requests += 1
        try:
            await self._sdk.handle_request(scope, receive, note_and_send)
        finally:
            activity.open_requests -= 1
            activity.last = time.monotonic()

    def _is_idle(self, activity: _Activity) -> bool:
        return not activity.open_requests and time.monotonic() > activity.last + self._idle_seconds

    async def _end(self, id: str) -> None:
        """As its client would, since the SDK offers no other way."""

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None:
            pass

        self._open.pop(id, None)
        headers = [(MCP_SESSION_ID_HEADER.encode(), id.encode())]
        await self._sdk.handle_request({"type": "http", "method": "DELETE", "headers": headers}, no_body, ignore)
